//! Tells a task's caller or the person when the agent's state is news for them. The [`Minder`]
//! decides, from the mailbox and from what the driver sees, and `chores` does it.

mod chores;
mod minder;

use std::convert::Infallible;
use std::time::Instant;

use amp_mesh_mailbox::store::Transaction;
use amp_mesh_mailbox::{Mailbox, Occupation, sleep_until};
use amp_mesh_patterns::task::Side;
use tokio::sync::watch;

pub(crate) use self::chores::alert;
pub(crate) use self::minder::Doing;
use self::minder::Minder;

/// What the driver saw at its latest look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Observation {
    pub doing: Doing,
    pub rule: String,
}

/// The driver must keep looking while `owed_tasks` is above zero.
pub(crate) async fn run(
    mailbox: Mailbox,
    mut seen: watch::Receiver<Option<Observation>>,
    owed_tasks: watch::Sender<u64>,
) -> Infallible {
    let mut minder = Minder::new(mailbox.config().tasks.remind_after, Instant::now());
    let (mut pulse, mut read_at) = (mailbox.pulse(), None);
    loop {
        let commits = Some(pulse.borrow_and_update().entry_commits);
        if commits != read_at {
            let open = |store: &mut Transaction| {
                Ok([Side::Worker.all_open(store)?, Side::Caller.all_open(store)?])
            };
            if let Ok([owed, given]) = mailbox.transact(open).await {
                owed_tasks.send_replace(owed.len() as u64);
                let current = owed.iter().min_by_key(|task| (!task.begun, task.opened_at));
                let current = current.map(|it| Occupation { id: it.id, gist: it.gist.clone() });
                mailbox.beacon().show_task(current);
                minder.on_tasks(owed, given, Instant::now());
                minder.remind_after = mailbox.config().tasks.remind_after;
                read_at = commits;
            }
        }
        let observation = seen.borrow_and_update().clone();
        if let Some(Observation { doing, rule }) = observation {
            minder.on_doing(doing, Instant::now());
            if !matches!(doing, Doing::Asking | Doing::Limited { asking: true }) {
                chores::forget_summons(&mailbox);
            }
            if let Some(chore) = minder.poll(Instant::now()) {
                if let Err(error) = chores::perform(&mailbox, &minder, chore, &rule).await {
                    tracing::warn!(%error, ?chore, "trying again");
                    minder.on_failed(chore, Instant::now());
                }
                continue;
            }
        }
        tokio::select! {
            () = sleep_until(minder.poll_timeout()) => {}
            Ok(_) = pulse.wait_for(|pulse| Some(pulse.entry_commits) != commits) => {}
            Ok(()) = seen.changed() => {}
        }
    }
}

//! Feeds the [`Minder`] from the mailbox and from what the driver sees, and obeys it.

mod minder;

use std::convert::Infallible;
use std::time::Instant;

use amp_mesh_mailbox::host::Directory;
use amp_mesh_mailbox::host::{daemon, files};
use amp_mesh_mailbox::store::Transaction;
use amp_mesh_mailbox::{Draft, Mailbox, Occupation, sleep_until};
use amp_mesh_patterns::task::{Cause, Side, Task, worker};
use amp_mesh_protocol::{Content, Kind, Name, Priority, Result};
use tokio::sync::watch;

pub(crate) use self::minder::Doing;
use self::minder::{Chore, Minder};
use crate::agent::{Agent, last_words};
use crate::compose;
use crate::hook::journal;

/// What the driver saw at its latest look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Observation {
    pub doing: Doing,
    pub rule: String,
}

/// `attend` counts the tasks that are owed, for which the driver must keep looking.
pub(crate) async fn run(
    mailbox: Mailbox,
    mut seen: watch::Receiver<Option<Observation>>,
    attend: watch::Sender<u64>,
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
                attend.send_replace(owed.len() as u64);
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
                let _ = files::remove(&summoned_marker(&mailbox));
            }
            if let Some(chore) = minder.poll(Instant::now()) {
                if let Err(error) = perform(&mailbox, &minder, chore, &rule).await {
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

async fn perform(mailbox: &Mailbox, minder: &Minder, chore: Chore, rule: &str) -> Result<()> {
    tracing::info!(?chore);
    let (home, name) = (mailbox.home(), mailbox.name());
    match chore {
        Chore::Summon => summon(mailbox, rule).await,
        Chore::Prod(id) => match minder.owed(id) {
            Some(task) => prod(mailbox, task).await,
            None => Ok(()),
        },
        Chore::Bury(_) | Chore::Postpone(_) if home.mailbox(name).stopped_marker().exists() => {
            Ok(())
        }
        Chore::Bury(id) => {
            let Some(task) = minder.owed(id) else { return Ok(()) };
            let (card, words) =
                (Directory(home).card(name)?, last_words::of_agent(home, name).await);
            let text = last_words::fit_for(&task.caller, &card, words);
            mailbox.transact(move |store| worker::conclude(store, id, Cause::Exited, text)).await
        }
        Chore::Excuse(id) => {
            let cause = format!("is limited ({rule}). It goes on when the limit is lifted");
            excuse(mailbox, minder.owed(id), "limited", &cause).await
        }
        Chore::Postpone(id) => {
            let cause = format!("is not running. It begins after `amp resume {name}`");
            excuse(mailbox, minder.owed(id), "offline", &cause).await
        }
    }
}

async fn excuse(
    mailbox: &Mailbox,
    task: Option<&Task>,
    occasion: &'static str,
    cause: &str,
) -> Result<()> {
    let Some(task) = task.cloned() else { return Ok(()) };
    let (id, name) = (task.id.short(), mailbox.name());
    let text = format!("Task {id} is held up: {name} {cause}, so do not give it again.");
    mailbox.transact(move |store| worker::tell_caller(store, &task, occasion, text)).await
}

/// Reminds a worker that has stopped, or makes do with its answer.
async fn prod(mailbox: &Mailbox, task: &Task) -> Result<()> {
    let (home, name, id) = (mailbox.home(), mailbox.name(), task.id);
    let provider = Agent::load(home, name)?.provider(home)?;
    let (answer, in_place) = (journal::last_answer(home, name), provider.answers_in_place());
    let reminder = (!task.reminded && !in_place)
        .then(|| compose::reminder(&provider, daemon::executable(), task));
    mailbox
        .transact(move |store| {
            answer.as_ref().map(|it| worker::on_answer(store, it, in_place)).transpose()?;
            match reminder {
                Some(text) => worker::remind(store, id, text),
                None => worker::give_up(store, id, answer),
            }
        })
        .await
}

/// Exists while the person knows of the dialog, so that a new sidecar does not tell them again.
fn summoned_marker(mailbox: &Mailbox) -> std::path::PathBuf {
    mailbox.home().mailbox(mailbox.name()).path().join("summoned")
}

async fn summon(mailbox: &Mailbox, rule: &str) -> Result<()> {
    let (name, marker) = (mailbox.name(), summoned_marker(mailbox));
    if marker.exists() {
        return Ok(());
    }
    alert(mailbox, format!("{name} is blocked and needs you: {rule}. `amp attach {name}`")).await?;
    files::touch(&marker)
}

/// Tells the person, in amp's own words.
pub(crate) async fn alert(mailbox: &Mailbox, text: String) -> Result<()> {
    let draft =
        Draft::new(Name::me().into(), Content { kind: Kind::alert(), ..Content::text(text) });
    let draft = Draft { priority: Priority::High, from_amp: true, ..draft };
    mailbox.send(vec![draft]).await?.into_iter().try_for_each(|sent| sent.map(drop))
}

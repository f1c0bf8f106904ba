//! Gets the code ready before the agent is shown a task, and saves it before the report is sent.
//!
//! `tasks/src/task/checkout.rs` holds the order and the report meanwhile. [`choice`] decides where a
//! task is done, and each step here is harmless when it is repeated.

mod choice;
mod finishing;
mod note;
mod preparing;
mod worktrees;

use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_host::Home;
use amp_mesh_mailbox::{Draft, Mailbox};
use amp_mesh_protocol::{Content, Kind, MessageId, Name, Result};
use amp_mesh_tasks::task::checkout::{self, Checkout, Saved};
use amp_mesh_tasks::task::{Cause, Task, books, worker};
use tokio::sync::watch;

pub(crate) use self::worktrees::check_out_own;
pub use self::worktrees::{all_of, clear_all, for_task, has_worktree, surroundings};
use crate::agent::Agent;
use crate::oversight::{Doing, Observation};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A task, and the agent that has it.
struct Job<'a> {
    mailbox: &'a Mailbox,
    agent: Agent,
    task: Task,
}

/// `progress` tells the driver that an order which it had to hold may be ready.
pub(crate) async fn run(
    mailbox: &Mailbox,
    seen: watch::Receiver<Option<Observation>>,
    progress: watch::Sender<()>,
) -> Infallible {
    let mut pulse = mailbox.pulse();
    loop {
        let commits = pulse.borrow_and_update().entry_commits;
        let is_busy = seen.borrow().as_ref().is_some_and(|it| it.doing == Doing::Working);
        match step(mailbox, is_busy).await {
            Ok(true) => progress.send_replace(()),
            Ok(false) if pulse.wait_for(|it| it.entry_commits != commits).await.is_ok() => {}
            Ok(false) => std::future::pending().await,
            Err(error) => {
                tracing::warn!(code = ?error.code, "cannot see to a task's checkout");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Returns whether there was anything to do.
async fn step(mailbox: &Mailbox, is_busy: bool) -> Result<bool> {
    let due = mailbox.transact(|store| {
        let Some(due) = checkout::next_due(store)? else { return Ok(None) };
        Ok(Some((books::find(store, due.task)?, due)))
    });
    let Some((task, Checkout { task: id, ready, has_ended, .. })) = due.await? else {
        return Ok(false);
    };
    let agent = Agent::load(mailbox.home(), mailbox.name());
    let Some(task) = task else {
        return mailbox
            .transact(move |store| checkout::on_saved(store, id, Saved::default()))
            .await
            .map(|()| true);
    };
    let job = Job { mailbox, agent: agent?, task };
    if has_ended {
        let saved = job.finish(ready.unwrap_or_default()).await;
        mailbox.transact(move |store| checkout::on_saved(store, id, saved)).await?;
        return Ok(true);
    }
    let prepared = job.prepare(is_busy).await;
    let recording = mailbox.transact(move |store| match prepared {
        Ok((ready, long_diff)) => {
            if let Some(diff) = long_diff {
                let content = Content { kind: Kind::system(), ..Content::text(diff) };
                let draft = Draft::new(store.party().address.clone(), content);
                store.tell_reader(Draft { id: diff_id(id), quiet: true, ..draft })?;
                store.fetched(diff_id(id))?;
            }
            checkout::on_ready(store, id, ready)
        }
        Err(error) => {
            let text =
                format!("The code for this task could not be made ready: {}", error.with_hint());
            worker::conclude(store, id, Cause::GaveUp, text)
        }
    });
    recording.await.map(|()| true)
}

/// The id of the message that has a task's diff, if that is too long to go with the order.
fn diff_id(task: MessageId) -> MessageId {
    MessageId::derived(&("diff", task))
}

impl Job<'_> {
    fn home(&self) -> &Home {
        self.mailbox.home()
    }

    fn name(&self) -> &Name {
        self.mailbox.name()
    }
}

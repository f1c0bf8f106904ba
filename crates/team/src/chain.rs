//! Gives an agent's chain brake two facts that only tasks reveal: whether an order is a new job or
//! a worker's question, and whether a message is a result.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::MessageId;
use amp_mesh_tasks::task::{Side, Task, books};

/// Runs after the mailbox has continued its chain from the deepest task among the `shown` mail.
pub(super) fn on_shown(store: &mut Transaction, shown: &[MessageId]) -> Outcome<()> {
    let mut tasks = Vec::new();
    for &id in shown {
        tasks.extend(Side::Worker.open(store, id)?);
    }
    // The board may give an agent its own task. The agent is then a caller, but this is no
    // question.
    let has_own = tasks.iter().any(|task| *task.from() == store.party().address);
    if has_own || (!tasks.is_empty() && Side::Caller.all_open(store)?.is_empty()) {
        store.note_new_job();
        return Ok(());
    }
    for &id in shown {
        let task = store.summary(id)?.reply_to.map(|it| books::find(store, it)).transpose()?;
        let is_its_result = |task: &Task| {
            task.caller.key == store.party().key
                && task.ending.as_ref().is_some_and(|ending| ending.report == Some(id))
        };
        let Some(task) = task.flatten().filter(is_its_result) else { continue };
        let owed = Side::Worker.all_open(store)?.into_iter().filter(|it| it.from() == task.to());
        store.note_result(id, task.to(), &Vec::from_iter(owed.map(|it| it.id)))?;
    }
    Ok(())
}

//! Tells an agent's chain brake what only its tasks show: a new job from a worker's question, and
//! a result from other mail.

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::MessageId;
use amp_mesh_tasks::task::{Side, books};

/// The mailbox has already gone on from the deepest task among these.
pub(super) fn on_shown(store: &mut Transaction, shown: &[MessageId]) -> Outcome<()> {
    let mut tasks = Vec::new();
    for &id in shown {
        tasks.extend(Side::Worker.open(store, id)?);
    }
    // The board may feed an agent its own task, which is open and yet no question.
    let has_own = tasks.iter().any(|task| *task.from() == store.party().address);
    if has_own || (!tasks.is_empty() && Side::Caller.all_open(store)?.is_empty()) {
        store.note_new_job();
        return Ok(());
    }
    for &id in shown {
        let task = store.summary(id)?.reply_to.map(|it| books::find(store, it)).transpose()?;
        let Some(task) = task.flatten().filter(|task| {
            task.caller.key == store.party().key
                && task.ending.as_ref().is_some_and(|ending| ending.report == Some(id))
        }) else {
            continue;
        };
        let owed = Side::Worker.all_open(store)?.into_iter().filter(|it| it.from() == task.to());
        store.note_result(id, task.to(), &Vec::from_iter(owed.map(|it| it.id)))?;
    }
    Ok(())
}

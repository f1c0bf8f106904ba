//! What the steps of an agent's life do to its mailbox. Each is harmless when it is repeated.

use amp_mesh_host::Lifecycle;
use amp_mesh_host::lifecycle::Approval;
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, Kind, MessageId, Name, Priority};
use amp_mesh_tasks::book::Book;
use amp_mesh_tasks::reply::Conversation;
use amp_mesh_tasks::task::{self, Deadline, Purpose, Side, Task, Terms, books, stall};

/// Whether the screen of an agent without hooks last showed a turn. It has one entry.
const IN_A_TURN: Book<bool> = Book::named("lifecycle/turn");
const ONLY: MessageId = MessageId([0; 16]);

/// Keeps what [`tell_resumed`] needs to know of an agent whose turns no hook reports.
pub(crate) fn note_turn(store: &mut Transaction, is_running: bool) -> Outcome<()> {
    let is_news = IN_A_TURN.get(store, ONLY)?.unwrap_or_default() != is_running;
    if is_news && Conversation::load(store)?.is_none() {
        IN_A_TURN.put(store, ONLY, &is_running)?;
    }
    Ok(())
}

/// The task for the person by which they approve the agent.
pub fn request(approval: &Approval, deadline: Deadline) -> Draft {
    let terms = Terms { purpose: Purpose::Approval, ..Terms::default() };
    let mut request = task::order(Name::me().into(), approval.text.clone(), terms, deadline);
    request.content.subject = Some(approval.subject.clone());
    Draft { id: approval.id, priority: Priority::High, ..request }
}

/// Returns the person's answer to the [`request`], and keeps it from being typed to the agent.
pub fn take_answer(store: &mut Transaction, life: &Lifecycle) -> Outcome<Option<String>> {
    let request = life.approval.as_ref().map(|it| books::find(store, it.id)).transpose()?;
    let Some(answer) = request.flatten().and_then(|it| it.ending?.report) else { return Ok(None) };
    store.fetched(answer)?;
    Ok(Some(store.envelope(answer)?.content.body))
}

/// Tells a new program what the last one was in the middle of, if anything. `about` words that for
/// a task which it has begun, and `otherwise` for the tasks that it has given.
pub fn tell_resumed(
    store: &mut Transaction,
    life: &Lifecycle,
    about: impl Fn(&Task, &[Task]) -> String,
    otherwise: impl Fn(&[Task]) -> String,
) -> Outcome<()> {
    if !life.has_run {
        return Ok(());
    }
    let (occasion, given) = (format!("resumed/{}", life.launch.id), Side::Caller.all_open(store)?);
    let mut begun = Side::Worker.all_open(store)?;
    begun.retain(|task| task.begun);
    // A reminder that the last program had must not count against this one.
    stall::forget_reminders(store)?;
    for task in &begun {
        stall::tell_worker(store, task, &occasion, about(task, &given))?;
    }
    let was_in_a_turn = match Conversation::load(store)? {
        Some(conversation) => conversation.is_in_a_turn(),
        // A busy screen is weaker proof than a hook, so it counts only where work was lost unasked.
        None => life.launch.follows_loss && IN_A_TURN.get(store, ONLY)? == Some(true),
    };
    if !begun.is_empty() || (given.is_empty() && !was_in_a_turn) {
        return Ok(());
    }
    let content = Content { kind: Kind::system(), ..Content::text(otherwise(&given)) };
    let draft = Draft::new(store.party().address.clone(), content);
    store.tell_reader(Draft { priority: Priority::High, key: Some(occasion), ..draft })
}

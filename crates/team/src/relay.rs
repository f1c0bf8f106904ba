//! Passes ordinary mail for the team's mailbox on to the author whose words the team had relayed.

use amp_mesh_mailbox::{Draft, Outcome, Relayed, Transaction};
use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{Envelope, Kind, MessageId};
use amp_mesh_tasks::reply;
use amp_mesh_tasks::task::{self, Meaning, Side, Task, WaitingFor};

use crate::Context;
use crate::job::{Job, Target, queue};

/// A reply to a relayed message goes to that message's author, and a worker's message goes to
/// whoever gave its task. Any other mail fails, and its sender is told.
pub(super) fn mail(cx: &mut Context, message: &Envelope) -> Outcome<()> {
    let about = match message.reply_to {
        Some(id) => Some(id),
        None => {
            let given = Side::Caller.all_open(cx.store)?;
            given.iter().rfind(|task| task.worker.key == message.from.key).map(|task| task.id)
        }
    };
    match relay_of(cx.store, message, about) {
        // The message stays in the inbox for a later step.
        Some(relay) if cx.world.is_unreadable(&relay.author) => Ok(()),
        relay => match pass_on(cx, message, relay)? {
            true => cx.store.fetched(message.id).map(drop),
            false => cx.store.refuse(message.id),
        },
    }
}

/// Passes on a late result, and a notice that a task is held up if no other worker will take it.
pub(super) fn remark(cx: &mut Context, message: &Envelope) -> Outcome<()> {
    let is_about = |job: &Job| message.reply_to.is_some() && job.attempt_id() == message.reply_to;
    let attempt = message.reply_to.map(|id| Side::Caller.open(cx.store, id)).transpose()?.flatten();
    let waiting_for = attempt.as_ref().and_then(Task::waiting_for);
    let stays = |job: &Job| {
        matches!(job.target, Target::Agent(_))
            || matches!(waiting_for, Some(WaitingFor::Background | WaitingFor::Answer))
    };
    if message.content.kind == Kind::response()
        || queue::active(cx.store)?.iter().any(|job| is_about(job) && stays(job))
    {
        let relay = relay_of(cx.store, message, message.reply_to);
        if relay.as_ref().is_some_and(|relay| cx.world.is_unreadable(&relay.author)) {
            return Ok(());
        }
        pass_on(cx, message, relay)?;
    }
    cx.store.fetched(message.id).map(drop)
}

/// The author whose words we relayed to the sender of `message`, in our message `about`.
fn relay_of(store: &Transaction, message: &Envelope, about: Option<MessageId>) -> Option<Relay> {
    store.envelope(about?).ok().filter(|ours| ours.to.key == message.from.key)?.relay()
}

/// Returns whether there is an author to pass it on to.
fn pass_on(cx: &mut Context, message: &Envelope, relay: Option<Relay>) -> Outcome<bool> {
    let Some(Relay { author, original }) = relay else { return Ok(false) };
    let author = cx.world.at(&author).filter(|card| !card.name.is_team());
    let Some(author) = author.map(|card| card.party()) else { return Ok(false) };
    // Without its mark, a remark or an automatic reply would be answered like any message.
    let mut extensions = message.extensions.clone();
    let is_remark = task::meaning(message) == Some(Meaning::Remark);
    extensions.retain(|name, _| name == reply::NAME || (name == task::NAME && is_remark));
    let draft = Draft {
        id: passed_on_as(message.id),
        extensions,
        priority: message.priority,
        reply_to: original,
        thread: original,
        quiet: message.quiet,
        relayed: Some(Relayed::of(message)),
        ..Draft::new(author.address.clone(), message.content.clone())
    };
    cx.store.post(draft, &author).map(|()| true)
}

/// The id under which the author gets message `id`.
pub(super) fn passed_on_as(id: MessageId) -> MessageId {
    MessageId::derived(&("passed on", id))
}

//! Ordinary mail for the team's mailbox is meant for whoever it has spoken for.

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_mailbox::{Draft, Relayed};
use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{Envelope, MessageId};

use super::World;
use super::job::{Job, Target, queue};
use crate::task::Side;

/// An answer to what we passed on goes to its author, as does a worker's word to whoever gave it
/// its task. Anything else fails, which its sender is told.
pub(super) fn mail(store: &mut Transaction, world: &World, message: &Envelope) -> Outcome<()> {
    let about = match message.reply_to {
        Some(id) => Some(id),
        None => {
            let given = Side::Caller.all_open(store)?;
            given.iter().rfind(|task| task.worker.key == message.from.key).map(|task| task.id)
        }
    };
    match pass_on(store, world, message, about)? {
        true => store.fetched(message.id).map(drop),
        false => store.refuse(message.id),
    }
}

/// That a task is held up is news only if no other worker can take it.
pub(super) fn remark(store: &mut Transaction, world: &World, message: &Envelope) -> Outcome<()> {
    let is_about = |job: &Job| message.reply_to.is_some() && job.attempt_id() == message.reply_to;
    if queue::active(store)?
        .iter()
        .any(|job| is_about(job) && matches!(job.target, Target::Agent(_)))
    {
        pass_on(store, world, message, message.reply_to)?;
    }
    store.fetched(message.id).map(drop)
}

/// Returns whether `about` is something of ours that had an author.
fn pass_on(
    store: &mut Transaction,
    world: &World,
    message: &Envelope,
    about: Option<MessageId>,
) -> Outcome<bool> {
    let ours =
        about.and_then(|id| store.envelope(id).ok()).filter(|it| it.to.key == message.from.key);
    let Some(Relay { author, original }) = ours.and_then(|ours| ours.relay()) else {
        return Ok(false);
    };
    let Some(author) =
        world.at(&author).filter(|card| !card.name.is_team()).map(|card| card.party())
    else {
        return Ok(false);
    };
    let draft = Draft {
        priority: message.priority,
        reply_to: original,
        thread: original,
        quiet: message.quiet,
        relayed: Some(Relayed::of(message)),
        ..Draft::new(author.address.clone(), message.content.clone())
    };
    store.post(draft, &author).map(|()| true)
}

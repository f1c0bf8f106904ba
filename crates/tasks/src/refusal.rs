//! What follows when an agent's CLI refuses mail as a prompt, as it does when a hook of the user's
//! blocks it. Giving it again, or pointing to it, would get around that hook.

use amp_mesh_mailbox::store::Claim;
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, Kind, MessageId, Origin, Status, excerpt};

use crate::reply::Conversation;
use crate::task::{Cause, Side, worker};

const REASON_CHARS: usize = 500;

/// Ends `claim`. The CLI does not say which message of a batch it refused, so a batch is put back
/// to be tried one message at a time. Returns how many messages were put back.
pub fn close(store: &mut Transaction, claim: &Claim, reason: &str) -> Outcome<usize> {
    Conversation::forget(store, &claim.messages)?;
    let count = claim.messages.len() + claim.pointers.len();
    if count == 1 {
        store.pointed_out(&claim.pointers)?;
        claim.messages.iter().try_for_each(|id| fail(store, *id, reason))?;
    }
    store.close_claim(claim, Status::Stored)?;
    Ok(if count > 1 { count } else { 0 })
}

/// Ends the claim of a prompt whose turn was stopped but whose text stays in the conversation. The
/// model will read the text later, so it is not offered again. Any task in it ends.
pub fn abandon(store: &mut Transaction, claim: &Claim, reason: &str) -> Outcome<()> {
    Conversation::forget(store, &claim.messages)?;
    store.close_claim(claim, Status::Uncertain)?;
    store.pointed_out(&claim.messages)?;
    claim.messages.iter().try_for_each(|&id| {
        let text = format!(
            "{} has not acted on {}: a hook in its user's settings stopped the turn. The text \
             stays in its conversation, where it may read it later.{}",
            store.party().address,
            id.short(),
            sentence_of(reason),
        );
        tell_sender(store, id, Status::Uncertain, text)
    })
}

fn fail(store: &mut Transaction, id: MessageId, reason: &str) -> Outcome<()> {
    let text = format!(
        "{} never saw {}: its CLI, or a hook or plugin of its user's, blocked it.{}",
        store.party().address,
        id.short(),
        sentence_of(reason),
    );
    tell_sender(store, id, Status::Stored, text)
}

fn sentence_of(reason: &str) -> String {
    let reason = Some(excerpt(reason, REASON_CHARS)).filter(|it| !it.is_empty());
    reason.map(|reason| format!(" The reason: {reason}")).unwrap_or_default()
}

/// Does nothing unless the message still has this `status`. A `Stored` message is marked failed.
fn tell_sender(
    store: &mut Transaction,
    id: MessageId,
    status: Status,
    text: String,
) -> Outcome<()> {
    // A failed order could reach the caller first, and end the task without the reason.
    if Side::Worker.open(store, id)?.is_some() {
        return worker::conclude(store, id, Cause::Undelivered, text);
    }
    let Some(mail) = store.summary(id).ok().filter(|it| it.status == status) else {
        return Ok(());
    };
    if status == Status::Stored {
        store.refuse(id)?;
    }
    // This notice may be blocked too, so amp's own mail gets none. Otherwise it would never end.
    if mail.origin == Origin::System || mail.from.key == store.party().key {
        return Ok(());
    }
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let draft = Draft::new(mail.from.address.clone(), content);
    store.post(Draft { reply_to: Some(id), from_amp: true, ..draft }, &mail.from)
}

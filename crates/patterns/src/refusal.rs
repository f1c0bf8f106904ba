//! What follows when an agent's CLI refuses mail as a prompt, as it does when a hook of the user's
//! blocks it. Giving it again, or pointing to it, would get around that hook.

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::{Claim, Outcome, Transaction};
use amp_mesh_protocol::{Content, Kind, MessageId, Origin, Status, excerpt};

use crate::task::{Cause, Side, worker};

const REASON_CHARS: usize = 500;

/// Ends `claim`. Nothing tells which part of a batch was to blame, so a batch is put back, to be
/// tried a message at a time. Returns how many that are.
pub fn close(store: &mut Transaction, claim: &Claim, reason: &str) -> Outcome<usize> {
    let count = claim.messages.len() + claim.pointers.len();
    if count == 1 {
        store.pointed_out(&claim.pointers)?;
        claim.messages.iter().try_for_each(|id| fail(store, *id, reason))?;
    }
    store.close_claim(claim, Status::Stored)?;
    Ok(if count > 1 { count } else { 0 })
}

fn fail(store: &mut Transaction, id: MessageId, reason: &str) -> Outcome<()> {
    let name = &store.party().address;
    let reason = Some(excerpt(reason, REASON_CHARS)).filter(|it| !it.is_empty());
    let text = format!(
        "{name} never saw {}: a prompt hook or plugin in its user's settings blocked it{}",
        id.short(),
        reason.map_or(".".into(), |reason| format!(". The reason: {reason}")),
    );
    // A failed order could reach the caller first, and end the task without the reason.
    if Side::Worker.open(store, id)?.is_some() {
        return worker::conclude(store, id, Cause::Undelivered, text);
    }
    // Whatever has become of it meanwhile stands.
    let Some(mail) = store.summary(id).ok().filter(|it| it.status == Status::Stored) else {
        return Ok(());
    };
    store.refuse(id)?;
    // This note may be blocked in its turn, and there it must end.
    if mail.origin == Origin::System || mail.from.key == store.party().key {
        return Ok(());
    }
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let draft = Draft::new(mail.from.address.clone(), content);
    store.post(Draft { reply_to: Some(id), from_amp: true, ..draft }, &mail.from)
}

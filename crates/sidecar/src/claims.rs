//! Turns the front of the inbox into the text of one claim.

use amp_mesh_mailbox::attachments;
use amp_mesh_mailbox::host::Home;
use amp_mesh_mailbox::store::{Claim, Outcome, Transaction, Waiting};
use amp_mesh_patterns::task::{Meaning, meaning};
use amp_mesh_protocol::{Envelope, MessageId, Nonce, Origin, Status, Timestamp, limits};

use crate::compose::{Composed, Item, Style, can_type_raw, compose};

/// Claims as much waiting mail as fits one turn. Call only while no attempt is under way.
pub fn claim(
    store: &mut Transaction,
    home: &Home,
    style: &Style,
    (id, target): (Nonce, Nonce),
    now: Timestamp,
) -> Outcome<Option<Claim>> {
    // A commit that was reported as failed may be durable. Nothing was typed for it.
    if let Some(unused) = store.latest_claim()?.filter(|claim| claim.open) {
        store.close_claim(&unused, Status::Stored)?;
    }
    let raw = style.provider.is_raw();
    let room = match (raw, style.bracketed) {
        (true, _) => 0,
        (false, true) => style.turn_bytes,
        (false, false) => limits::LINE_BYTES,
    };
    // A raw agent would execute a note or a pointer.
    let waiting = loop {
        let waiting = store.waiting(room, !raw)?;
        match &waiting[..] {
            [] => return Ok(None),
            [first, ..] if raw && first.uncertain => store.pointed_out(&[first.envelope.id])?,
            [first, ..] if raw && !is_a_command(&first.envelope) => {
                store.set_quiet(first.envelope.id, true)?;
            }
            [first, ..] if raw && !can_type_raw(&first.envelope.content.body, style) => {
                store.refuse(first.envelope.id)?;
            }
            _ => break waiting,
        }
    };

    let items: Vec<Item> = waiting.iter().map(|waiting| item(home, waiting)).collect();
    let Composed { text, count } = compose(&items, style, id, now);
    let ids = |uncertain: bool| -> Vec<MessageId> {
        let included = waiting.iter().take(count);
        included.filter(|it| it.uncertain == uncertain).map(|it| it.envelope.id).collect()
    };
    let claim = Claim { id, target, text, messages: ids(false), pointers: ids(true), open: true };
    store.open_claim(&claim)?;
    Ok(Some(claim))
}

/// Results and amp's own words are not meant to be executed.
fn is_a_command(envelope: &Envelope) -> bool {
    envelope.origin != Origin::System && matches!(meaning(envelope), None | Some(Meaning::Order(_)))
}

fn item<'a>(home: &Home, waiting: &'a Waiting) -> Item<'a> {
    let attached = waiting.envelope.content.attachments.iter();
    Item {
        envelope: &waiting.envelope,
        pointer_only: waiting.uncertain,
        attachment_paths: attached.map(|it| attachments::path(home, it)).collect(),
    }
}

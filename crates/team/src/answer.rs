//! The message in which a team answers a request.

use std::time::Duration;

use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, Envelope, Error, Kind, MessageId, Status, err, limits};
use serde_json::{Value, json};

use crate::mark::Mark;

pub(super) const DUE_WITHIN: Duration = Duration::from_secs(30);

/// An answer's id follows from its request's, so that the asker can find it without a record.
fn id_for(request: MessageId) -> MessageId {
    MessageId::derived(&("answer", request))
}

pub(super) fn send(
    store: &mut Transaction,
    message: &Envelope,
    result: &Result<Value, Error>,
) -> Outcome<()> {
    let mut body = json!(result).to_string();
    if body.len() > limits::BODY_BYTES {
        let error = err!(TooLarge, "the answer is too long for a message");
        body = json!(Err::<(), _>(error.hint("ask on the team's own host"))).to_string();
    }
    let content = Content { kind: Kind::housekeeping(), ..Content::text(body) };
    let answer = Draft {
        id: id_for(message.id),
        priority: message.priority,
        ttl: Some(2 * DUE_WITHIN),
        reply_to: Some(message.id),
        thread: Some(message.thread),
        quiet: true,
        from_amp: true,
        ..Draft::new(message.from.address.clone(), content)
    };
    store.post(Mark::Answer.put_on(answer), &message.from)
}

/// Finds the answer to request `id` in the asker's mailbox. Returns `None` while it may yet come.
pub(super) fn to(store: &Transaction, id: MessageId) -> Outcome<Option<Value>> {
    let request = store.summary(id)?;
    if let Ok(answer) = store.envelope(id_for(id))
        && answer.from.key == request.to.key
    {
        let result: Result<Value, Error> = serde_json::from_str(&answer.content.body)
            .map_err(|_| err!(Malformed, "the team's answer cannot be parsed"))?;
        return Ok(Some(json!(result?)));
    }
    match request.status {
        Status::Queued | Status::Stored | Status::Delivered(_) => Ok(None),
        end => Err(err!(HostAbsent, "the request to {} is {end}", request.to.address)
            .hint("`amp doctor` looks for the cause")
            .into()),
    }
}

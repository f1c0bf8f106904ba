//! When mail begins a turn and the agent ends it without replying, its last answer is the reply.
//!
//! Such a reply is never answered in the same way, so every exchange comes to rest unless a model
//! goes on calling its tools. `conversation` follows the agent's turns, and `asks` says which mail
//! is owed an answer.

mod asks;
mod conversation;
mod follow_up;
#[cfg(test)]
mod tests;

use std::time::Duration;

use amp_mesh_mailbox::store::{Event, Pattern};
use amp_mesh_mailbox::{Client, Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Origin, Result, Status, err};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::asks::{Audience, answers, expects_answer, has_more, insist, is_automatic};
pub use self::conversation::{Conversation, TurnEnd, TurnEvent, task_of};
use crate::task::{Meaning, meaning};

/// The extension of a reply that was made from an agent's last answer.
pub const NAME: &str = "reply";

/// A quick reply can overtake the proof that the question was delivered.
const PROOF_LAG: Duration = Duration::from_secs(2);

/// Asks for the reply to message `id`, among the changes after number `since`.
#[derive(Serialize, Deserialize)]
struct Request {
    id: MessageId,
    since: u64,
}

#[derive(Serialize, Deserialize)]
enum Progress {
    Found(Reply),
    /// No reply has arrived up to the change with this number.
    Searched(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub id: MessageId,
    /// The author still waits for a colleague or a background job, and will send another reply.
    pub more: bool,
}

/// Waits for the reply to a message that `mailbox` sent after its change number `since`. The reply
/// may be amp's own notice that no answer will come.
pub async fn wait(mailbox: &mut Client, id: MessageId, mut since: u64) -> Result<Reply> {
    loop {
        match mailbox.pattern(NAME, &Request { id, since }, true).await? {
            Progress::Found(reply) => return Ok(reply),
            Progress::Searched(cursor) => since = cursor,
        }
    }
}

fn search(store: &Transaction, Request { id, since }: Request) -> Outcome<Option<Progress>> {
    let (asked, changes) = (store.summary(id)?, store.changes(since)?);
    let was_seen = matches!(asked.status, Status::Delivered(_) | Status::Uncertain);
    for mail in &changes.summaries {
        let is_theirs = mail.from.key == asked.to.key && mail.id != id;
        if !is_theirs || (mail.origin == Origin::System && mail.reply_to != Some(id)) {
            continue;
        }
        let Ok(envelope) = store.envelope(mail.id) else { continue };
        // A model may write back without naming what it answers.
        let is_plain = mail.reply_to.is_none() && !envelope.quiet && meaning(&envelope).is_none();
        let is_unnamed = is_plain && was_seen && asked.updated_at <= mail.updated_at + PROOF_LAG;
        if answers(&envelope, id) || is_unnamed {
            return Ok(Some(Progress::Found(Reply { id: mail.id, more: has_more(&envelope) })));
        }
    }
    Ok((changes.cursor > since).then_some(Progress::Searched(changes.cursor)))
}

pub struct Rules;

impl Pattern for Rules {
    fn name(&self) -> &'static str {
        NAME
    }

    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()> {
        match event {
            Event::Shown(ids, claim) => Conversation::on_shown(store, ids, *claim),
            &Event::Wrote(id) => Conversation::on_wrote(store, id),
            Event::Sent(sent) => match meaning(sent) {
                Some(Meaning::Order(_) | Meaning::Report(_)) => {
                    Conversation::on_wrote(store, sent.id)
                }
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn answer(&self, store: &mut Transaction, request: &Value) -> Outcome<Option<Value>> {
        let request = Request::deserialize(request)
            .map_err(|cause| err!(Unsupported, "not a request about a reply: {cause}"))?;
        Ok(search(store, request)?.map(|progress| json!(progress)))
    }
}

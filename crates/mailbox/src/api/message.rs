//! What a mailbox tells of one message.

use amp_mesh_protocol::{
    Address, Content, Envelope, Error, Kind, MessageId, Origin, Party, Priority, Result, Source,
    Status, Timestamp, err, one_line,
};
use serde::{Deserialize, Serialize};

use crate::brakes::Brake;
use crate::holdups::Holdup;

/// A message without its bulk. The broker's index keeps it as postcard, which can skip no field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: MessageId,
    pub from: Party,
    pub to: Party,
    /// Not the sender, if that is a team's mailbox which passes it on.
    pub author: Address,
    pub origin: Origin,
    pub source: Option<Box<Source>>,
    pub priority: Priority,
    pub sequence: u64,
    pub kind: Kind,
    pub subject: Option<String>,
    /// The start of the body.
    pub preview: String,
    pub body_bytes: usize,
    pub thread: MessageId,
    pub reply_to: Option<MessageId>,
    /// The message whose words a team passes on in this one.
    pub original: Option<MessageId>,
    pub sent_at: Timestamp,
    pub due_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    pub status: Status,
    pub updated_at: Timestamp,
}

impl Summary {
    const PREVIEW_CHARS: usize = 100;

    /// Whether it may give a task, whose id is then its own.
    pub fn may_be_an_order(&self) -> bool {
        self.id == self.thread
            && [Kind::task(), Kind::handoff(), Kind::request()].contains(&self.kind)
    }

    /// The subject, or else the start of the body, on one line.
    pub fn gist(&self) -> String {
        let mark = if self.source.is_some() { "(external)" } else { "" };
        let first_line = self.preview.trim_start().lines().next().unwrap_or_default();
        let (text, is_cut) = match self.subject.as_deref() {
            // The subject of a task's result says only how the task ended.
            Some(ending)
                if self.kind == Kind::response()
                    && ending.starts_with("task ")
                    && !first_line.is_empty() =>
            {
                let text = if ending == "task done" {
                    first_line.into()
                } else {
                    format!("{ending}: {first_line}")
                };
                (
                    text,
                    self.preview.trim() != first_line.trim()
                        || self.preview.len() < self.body_bytes,
                )
            }
            Some(subject) => (subject.into(), false),
            None => (self.preview.clone(), self.preview.len() < self.body_bytes),
        };
        one_line(&format!("{mark} {text}")) + if is_cut { "…" } else { "" }
    }

    /// Whom to show as its writer. What amp tells a mailbox's own reader is sent by that mailbox.
    pub fn writer(&self) -> String {
        let is_amps = self.origin == Origin::System && self.from.key == self.to.key;
        if is_amps { "amp".into() } else { self.author.by_way_of(&self.from.address) }
    }

    pub(crate) fn of(envelope: &Envelope, status: Status, updated_at: Timestamp) -> Self {
        let content = &envelope.content;
        Self {
            id: envelope.id,
            from: envelope.from.clone(),
            to: envelope.to.clone(),
            author: envelope.author(),
            origin: envelope.origin,
            source: envelope.source().map(Box::new),
            priority: envelope.priority,
            sequence: envelope.sequence,
            kind: content.kind.clone(),
            subject: content.subject.clone(),
            preview: content.body.chars().take(Self::PREVIEW_CHARS).collect(),
            body_bytes: content.body.len(),
            thread: envelope.thread,
            reply_to: envelope.reply_to,
            original: envelope.relay().and_then(|relay| relay.original),
            sent_at: envelope.sent_at,
            due_at: envelope.due(),
            expires_at: envelope.expires_at,
            status,
            updated_at,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub summary: Summary,
    pub content: Content,
    /// The signature was checked again for this read.
    pub verified: bool,
    /// What keeps it from this mailbox's reader.
    #[serde(default)]
    pub brake: Option<Brake>,
    /// What an external author signed in another protocol, as JSON.
    #[serde(default)]
    pub proof: Option<String>,
}

impl Message {
    /// `text`, which is this message's, as a model may be shown it.
    pub fn shown(&self, text: &str) -> String {
        self.summary.source.as_ref().map_or_else(|| text.into(), |source| source.wrap(text, '\n'))
    }

    /// As a model may be shown it, with `body` for its text. An outsider's subject and context move
    /// into the wrapper.
    pub fn presented(&self, body: &str) -> Content {
        let Content { subject, context, .. } = &self.content;
        let Some(source) = &self.summary.source else {
            return Content { body: body.into(), ..self.content.clone() };
        };
        let body = source.wrap_all([subject.as_deref(), context.as_deref()], body, '\n');
        Content { body, subject: None, context: None, ..self.content.clone() }
    }

    /// For its recipient, who would otherwise get past a brake by fetching its mail.
    pub fn unheld(self) -> Result<Self> {
        let Some(brake) = self.brake else { return Ok(self) };
        Err(brake.refusal(&self.summary.to.address))
    }

    /// For an agent, which must get no word that its sender did not sign.
    pub fn authentic(self) -> Result<Self> {
        if self.verified { Ok(self) } else { Err(damaged(self.summary.id)) }
    }
}

pub(crate) fn damaged(id: MessageId) -> Error {
    err!(Damaged, "the stored copy of {id} is damaged").hint("ask its sender to send it again")
}

/// What one of its two mailboxes knows of a message's way, by that host's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passage {
    pub status: Status,
    pub updated_at: Timestamp,
    /// For the sender, when it heard so.
    pub stored_at: Option<Timestamp>,
    /// When an outlet last began to show it.
    pub claimed_at: Option<Timestamp>,
    pub quiet: bool,
    pub brake: Option<Brake>,
    pub holdups: Vec<Holdup>,
}

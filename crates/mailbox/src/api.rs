//! What a local client may ask of a mailbox, as JSON. Every request is safe to repeat.

use std::collections::BTreeMap;
use std::time::Duration;

use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{
    Address, AgentState, Content, Envelope, Error, ErrorCode, IdPrefix, Kind, MessageId, Name,
    Origin, Party, Priority, Result, Source, Status, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::brakes::{Adjustment, Brake};
use crate::{Holdup, Standing};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Info,
    Send {
        drafts: Vec<Draft>,
    },
    Withdraw {
        id: MessageId,
    },
    Await {
        ids: Vec<MessageId>,
        goal: Goal,
    },
    Find {
        prefix: IdPrefix,
    },
    Summary {
        id: MessageId,
    },
    Read {
        id: MessageId,
    },
    Fetched {
        id: MessageId,
    },
    Counts,
    Position {
        id: MessageId,
    },
    Inbox {
        after: Option<InboxCursor>,
        limit: usize,
        #[serde(default)]
        unheld: bool,
    },
    History {
        after: u64,
    },
    Search {
        text: String,
        after: u64,
    },
    AwaitChange {
        since: u64,
    },
    Changes {
        since: u64,
    },
    AwaitMail,
    FailPending,
    MeshChanged {
        reachable: Vec<Name>,
    },
    Dropped,
    Transit {
        id: MessageId,
    },
    LastDeadline,
    Brakes {
        adjustments: Vec<Adjustment>,
    },
    Presence {
        until: Vec<AgentState>,
        with_screen: bool,
    },
    Standing {
        known: Option<Standing>,
    },
    Screen {
        known: Option<u32>,
    },
    Passage {
        id: MessageId,
    },
    Pattern {
        name: String,
        request: serde_json::Value,
    },
}

/// A message before its mailbox numbers and signs it. It cannot name a sender.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draft {
    /// Chosen by the client, so that repeating a request whose answer was lost sends nothing new.
    pub id: MessageId,
    pub to: Address,
    pub priority: Priority,
    pub content: Content,
    pub ttl: Option<Duration>,
    /// A second draft with the same key and recipient is answered with the first message.
    pub key: Option<String>,
    pub reply_to: Option<MessageId>,
    /// The thread of `reply_to`. Without it the message starts one.
    pub thread: Option<MessageId>,
    /// An earlier message of ours, withdrawn in the same commit.
    pub replaces: Option<MessageId>,
    /// Starts no turn: it rides along with the next delivery.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quiet: bool,
    /// Its recipient keeps it from the reader for this long, and the time to live counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Duration>,
    /// It gives a new task, which no chain of messages runs through.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_chain: bool,
    /// What it means to a [pattern](crate::store::Pattern), under that pattern's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extensions: BTreeMap<String, Vec<u8>>,
    /// Who has written it. Only a door's mailbox heeds this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// amp's own words. It never crosses a socket, so no client can claim it.
    #[serde(skip)]
    pub from_amp: bool,
    /// Nor can a client claim this.
    #[serde(skip)]
    pub relayed: Option<Relayed>,
}

/// What a team's mailbox keeps of a message whose words it passes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relayed {
    pub relay: Relay,
    pub origin: Origin,
    pub depth: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<Source>>,
}

impl Relayed {
    pub fn of(message: &Envelope) -> Self {
        let relay = Relay { author: message.author(), original: Some(message.id) };
        let source = message.source().map(Box::new);
        Self { relay, origin: message.origin, depth: message.depth(), source }
    }
}

impl Draft {
    pub fn new(to: Address, content: Content) -> Self {
        Self {
            id: MessageId::random(),
            to,
            priority: Priority::default(),
            content,
            ttl: None,
            key: None,
            reply_to: None,
            thread: None,
            replaces: None,
            quiet: false,
            delay: None,
            starts_chain: false,
            extensions: BTreeMap::new(),
            source: None,
            from_amp: false,
            relayed: None,
        }
    }

    #[must_use]
    pub fn in_reply_to(self, original: &Summary) -> Self {
        Self { reply_to: Some(original.id), thread: Some(original.thread), ..self }
    }
}

/// What a wait on sent mail is for. Each is also met when the message ends some other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Stored,
    Delivered,
    /// The recipient has answered our withdrawal, one way or the other.
    Withdrawn,
}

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
        let text = self.subject.as_ref().unwrap_or(&self.preview);
        let cut = self.subject.is_none() && self.preview.len() < self.body_bytes;
        let words = self.source.iter().map(|_| "(external)").chain(text.split_whitespace());
        Vec::from_iter(words).join(" ") + if cut { "…" } else { "" }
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
        let message = format!("{} {}", self.summary.to.address, brake.phrase());
        Err(Error::new(ErrorCode::NotAllowed, message)
            .hint("end your turn; the person has been told"))
    }

    /// For an agent, which must get no word that its sender did not sign.
    pub fn authentic(self) -> Result<Self> {
        if self.verified { Ok(self) } else { Err(damaged(self.summary.id)) }
    }
}

pub(crate) fn damaged(id: MessageId) -> Error {
    Error::new(ErrorCode::Damaged, format!("the stored copy of {id} is damaged"))
        .hint("ask its sender to send it again")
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T, Cursor> {
    pub items: Vec<T>,
    /// Where to go on, if there may be more.
    pub next: Option<Cursor>,
}

/// A place in the order of delivery.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct InboxCursor(pub(crate) u8, pub(crate) u64);

/// The messages that changed after some point, each in its latest state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changes {
    pub summaries: Vec<Summary>,
    /// The point that this answer reaches.
    pub cursor: u64,
    pub more: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Received, and waiting to start a turn.
    pub pending: u64,
    pub pending_bytes: u64,
    /// How many of the pending are urgent.
    pub urgent: u64,
    /// Received, and starting no turn for now: quiet, not yet due, or `chained`.
    pub resting: u64,
    pub resting_bytes: u64,
    /// Held for being too far down a chain.
    pub chained: u64,
    /// Sent, and not yet stored by the recipient.
    pub queued: u64,
    pub queued_bytes: u64,
    /// How many of the queued wait for the rate.
    pub throttled: u64,
    /// Tasks and requests that it has put to a person, and that are still open.
    pub asking: u64,
}

/// The process behind a socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    pub pid: u32,
    pub version: String,
}

impl Info {
    pub fn of_this_process() -> Self {
        Self { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").into() }
    }
}

/// What the reader behind a mailbox is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub state: AgentState,
    /// The rule that decided the state.
    pub rule: String,
    /// What would let mail through.
    pub advice: String,
    /// Urgent mail gets into a running turn, between two tool calls.
    pub safe_points: bool,
    pub screen: Option<String>,
    /// What holds mail for it, whatever its state.
    #[serde(default)]
    pub brake: Option<Brake>,
    /// The tasks that it owes or, if that is more, the mail that waits for it.
    #[serde(default)]
    pub load: u64,
}

impl Presence {
    pub fn new(state: AgentState, rule: String, advice: String) -> Self {
        Self { state, rule, advice, safe_points: false, screen: None, brake: None, load: 0 }
    }

    /// Whether a brake keeps even new mail from it.
    pub fn holds_all(&self) -> bool {
        matches!(self.brake, Some(Brake::Paused | Brake::Turns))
    }
}

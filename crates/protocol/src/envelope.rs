//! A message as its sender signs it.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::words::checked_string;
use crate::{
    Digest, Error, MessageId, Party, PublicKey, Result, Signable, Timestamp, err, limits, word_enum,
};

word_enum! {
    /// Sorts most urgent first.
    #[derive(Default)]
    Priority, "a priority" {
        Urgent = "urgent",
        High = "high",
        #[default]
        Normal = "normal",
        Low = "low",
    }
}

word_enum! {
    /// Whose words a message is. The mailbox sets it; no caller does.
    Origin, "an origin" {
        Person = "person",
        Agent = "agent",
        /// amp itself, reporting on other mail.
        System = "system",
        /// Somebody outside the bus, who writes through a gateway or the HTTP server.
        External = "external",
    }
}

/// The type of a message: a well-known word, or `namespace:name`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Kind(String);

macro_rules! constructors {
    ($($(#[$meta:meta])* $name:ident = $word:literal,)+) => {$(
        $(#[$meta])*
        pub fn $name() -> Self {
            Self($word.into())
        }
    )+};
}

impl Kind {
    /// The vocabulary of the public Agent Messaging Protocol.
    const WELL_KNOWN: [&str; 10] = [
        "request",
        "response",
        "notification",
        "alert",
        "task",
        "status",
        "handoff",
        "ack",
        "update",
        "system",
    ];

    constructors! {
        response = "response",
        task = "task",
        handoff = "handoff",
        request = "request",
        status = "status",
        alert = "alert",
        system = "system",
        /// A request to a team's mailbox, or its answer. No model is shown one.
        housekeeping = "amp:team",
        /// A worker's report of what its task waits for. No model is shown one.
        waiting = "amp:waiting",
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self("notification".into())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name = |part: &str| part.parse::<crate::Name>().is_ok();
        let custom = text.split_once(':').is_some_and(|(a, b)| is_name(a) && is_name(b));
        let text = text.to_ascii_lowercase();
        if custom || Self::WELL_KNOWN.contains(&text.as_str()) {
            return Ok(Self(text));
        }
        let known = Self::WELL_KNOWN.join(", ");
        Err(err!(
            InvalidInput,
            "{text:?} is not a message type (one of {known}, or NAMESPACE:NAME)"
        ))
    }
}

checked_string!(Kind);

/// A file that travels beside a message and is found by its digest.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attachment {
    /// A file name without a directory.
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
}

/// The part of a message that its author writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub kind: Kind,
    pub subject: Option<String>,
    pub body: String,
    /// The text of a JSON object, kept untouched.
    pub context: Option<String>,
    pub attachments: Vec<Attachment>,
}

impl Content {
    pub fn text(body: impl Into<String>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// The size in bytes of the body, the subject and the context together.
    pub fn size(&self) -> usize {
        self.body.len() + self.subject.iter().chain(&self.context).map(String::len).sum::<usize>()
    }

    /// Whether the subject or the body holds `text`, in any letter case.
    pub fn mentions(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.subject.iter().chain([&self.body]).any(|field| field.to_lowercase().contains(&text))
    }

    /// Checks the content against the limits. Both the sender and the recipient call this.
    pub fn validate(&self) -> Result<()> {
        if self.body.len() > limits::BODY_BYTES {
            return Err(Self::body_too_large());
        }
        if self.body.trim().is_empty() && self.attachments.is_empty() {
            return Err(err!(InvalidInput, "the message is empty").hint("give some text"));
        }
        let subject = self.subject.as_deref().unwrap_or_default();
        at_most(subject.chars().count(), limits::SUBJECT_CHARS, "characters in the subject")?;
        if let Some(context) = &self.context {
            at_most(context.len(), limits::CONTEXT_BYTES, "bytes of context")?;
            serde_json::from_str::<serde_json::Map<_, _>>(context).map_err(|_| {
                err!(InvalidInput, "the context is not a JSON object")
                    .hint(r#"write it like {"branch": "main"}"#)
            })?;
        }
        at_most(self.attachments.len(), limits::ATTACHMENTS, "attachments")?;
        self.attachments.iter().try_for_each(Attachment::validate)
    }

    pub fn body_too_large() -> Error {
        err!(TooLarge, "the body is over the limit of {} MiB", limits::BODY_BYTES >> 20)
            .hint("send it as several messages, or send a path or a link to the text")
    }
}

impl Attachment {
    pub fn validate(&self) -> Result<()> {
        let name = self.name.as_str();
        if self.size > limits::ATTACHMENT_BYTES {
            let limit = limits::ATTACHMENT_BYTES >> 20;
            return Err(err!(TooLarge, "the attachment {name:?} is over the limit of {limit} MiB")
                .hint("send its path instead"));
        }
        let plain = name.len() <= 255 && !name.contains(|c: char| c == '/' || c.is_control());
        if !plain || matches!(name, "" | "." | "..") {
            return Err(err!(InvalidInput, "{name:?} cannot be the name of an attachment")
                .hint("rename the file"));
        }
        Ok(())
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    Err(err!(TooLarge, "{count} {what} is over the limit of {limit}")
        .hint("move the rest into the body or a file"))
}

/// The fields are positional on the wire. Anything new goes into `extensions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub id: MessageId,
    pub from: Party,
    pub to: Party,
    pub origin: Origin,
    pub sent_at: Timestamp,
    pub expires_at: Timestamp,
    pub priority: Priority,
    /// Counts up by one per sender, recipient and priority.
    pub sequence: u64,
    /// The id of the first message of the conversation.
    pub thread: MessageId,
    pub reply_to: Option<MessageId>,
    /// The message starts no turn, and is shown along with the next delivery.
    pub quiet: bool,
    pub content: Content,
    /// Signed like the rest. A reader ignores keys that it does not know.
    pub extensions: BTreeMap<String, Vec<u8>>,
}

impl Signable for Envelope {
    const TAG: &'static [u8] = b"amp-mesh/1/envelope\0";

    fn signer(&self) -> PublicKey {
        self.from.key
    }
}

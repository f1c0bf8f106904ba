//! All that a service has to supply. Retries, pacing, threads and dedup are not its business.

use std::time::Duration;

use amp_mesh_mailbox::Message;
use amp_mesh_protocol::{Error, Result, Timestamp, excerpt};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[async_trait]
pub(crate) trait Adapter: Send + Sync {
    fn manner(&self) -> Manner;

    /// One attempt. The text must arrive as text.
    async fn post(&self, post: &Post<'_>) -> Result<Posted, Trouble>;

    /// One connection's life. It is called again when it returns, after a pause.
    async fn listen(&self, intake: &dyn Intake) -> Result<(), Trouble> {
        intake.connected();
        std::future::pending().await
    }
}

/// Where an adapter leaves what it hears. That is durable once a call returns, and only then may the
/// service be told so. An arrival whose id has been seen is dropped.
#[async_trait]
pub(crate) trait Intake: Sync {
    fn connected(&self);

    /// For an adapter whose library reconnects by itself.
    fn disconnected(&self, cause: &str);

    async fn admit(&self, arrivals: Vec<Arrival>) -> Result<()>;

    /// Saves in the same commit where the adapter has got to.
    async fn advance(&self, arrivals: Vec<Arrival>, cursor: Value) -> Result<()>;

    /// What was last saved, perhaps by an adapter of another service; or null.
    async fn cursor(&self) -> Result<Value>;
}

#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// The most that one post holds.
    pub limit: usize,
    /// How much of that a character takes, once it is escaped.
    pub width: fn(char) -> usize,
    /// A person may only be written to for this long after their last message.
    pub window: Option<Duration>,
}

impl Manner {
    pub(crate) fn up_to(limit: usize) -> Self {
        Self { limit, width: char::len_utf16, window: None }
    }
}

/// Where an answer goes, in the service's own terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub chat: String,
    pub thread: Option<String>,
    pub reply_to: Option<String>,
    pub subject: Option<String>,
}

/// One part of a message.
pub(crate) struct Post<'a> {
    /// The same for each attempt, for a service that can tell a repeat by it.
    pub id: String,
    pub place: &'a Place,
    pub text: &'a str,
    pub message: &'a Message,
}

#[derive(Default)]
pub(crate) struct Posted {
    /// As an [`Arrival`] would name it.
    pub id: Option<String>,
    /// Where the rest of the conversation goes, if not to the same place.
    pub place: Option<Place>,
    /// How long this chat must be left alone.
    pub rest: Duration,
}

/// What somebody has written. Ids are unique within the gateway.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arrival {
    pub id: String,
    pub sender: String,
    pub text: String,
    /// The messages and threads that it follows, nearest first.
    pub follows: Vec<String>,
    /// The one of those that further messages will follow too.
    pub thread: Option<String>,
    pub place: Place,
    /// It is surely for us: the chat is direct, or it mentions the bot.
    pub direct: bool,
    /// It came with files, which are not fetched.
    pub has_files: bool,
    /// For a service with a [window](Manner::window), which a late delivery does not open again.
    pub written_at: Option<Timestamp>,
    /// Why it may not be from its `sender`. Then no agent gets it.
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// The receiving server has checked the sender, and does not confirm them.
    Failed,
    /// Nothing shows that it has checked.
    Unchecked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// A 429, with the pause that it asks for.
    Limited(Option<Duration>),
    Outage(String),
    /// This chat takes nothing for now, though others may.
    Closed(String),
    /// This message will never be taken.
    Rejected(String),
    /// The credentials are void, and trying on could get them banned.
    Revoked(String),
}

impl Trouble {
    pub(crate) fn outage(cause: impl std::fmt::Display) -> Self {
        Self::Outage(cause.to_string())
    }

    pub(crate) fn cause(&self) -> &str {
        match self {
            Self::Limited(_) => "the service asks for a pause",
            Self::Outage(it) | Self::Closed(it) | Self::Rejected(it) | Self::Revoked(it) => it,
        }
    }

    pub(crate) fn reworded(&self, reword: impl Fn(&str) -> String) -> Self {
        let mut trouble = self.clone();
        if let Self::Outage(it) | Self::Closed(it) | Self::Rejected(it) | Self::Revoked(it) =
            &mut trouble
        {
            *it = excerpt(&reword(it), 300);
        }
        trouble
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Outage(error.message)
    }
}

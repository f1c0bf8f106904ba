//! What a local client may ask of the broker, as JSON.

use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::{IdPrefix, MessageId, Name, Party, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Info,
    Register { name: Name, raw: bool, parent: Option<Name> },
    Tend { name: Name },
    Start { name: Name },
    Stop { name: Name },
    Remove { name: Name },
    Down,
    Find { prefix: IdPrefix },
    Log { filter: Filter, last: Option<usize>, after: Option<Place> },
    LatestChange,
    Follow { filter: Filter, after: u64 },
}

/// Which messages to list. Every field that is set must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub from: Option<Name>,
    pub to: Option<Name>,
    /// The sender or the recipient.
    pub agent: Option<Name>,
    pub state: Option<String>,
    pub thread: Option<MessageId>,
    pub since: Option<Timestamp>,
    /// The index holds no bodies, so this is asked of the mailboxes.
    pub search: Option<String>,
}

impl Filter {
    /// Everything but `search`.
    pub(crate) fn admits(&self, message: &Summary) -> bool {
        let is = |party: &Party, name: &Name| party.address.name == *name;
        self.from.as_ref().is_none_or(|name| is(&message.from, name))
            && self.to.as_ref().is_none_or(|name| is(&message.to, name))
            && self.agent.as_ref().is_none_or(|it| is(&message.from, it) || is(&message.to, it))
            && self.state.as_ref().is_none_or(|state| state == message.status.as_str())
            && self.thread.is_none_or(|thread| thread == message.thread)
            && self.since.is_none_or(|since| since <= message.sent_at)
    }
}

/// A message's place in the log: by time, then by its number, which orders one millisecond's mail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place(pub(crate) (u64, u64, [u8; 16]));

impl Place {
    pub(crate) fn of(message: &Summary) -> Self {
        Self((message.sent_at.0, message.sequence, message.id.0))
    }
}

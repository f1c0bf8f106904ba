//! What a mailbox tells of its mail as a whole.

use serde::{Deserialize, Serialize};

use super::Summary;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T, Cursor> {
    pub items: Vec<T>,
    /// Where the next page starts, if there may be one.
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
    /// Open tasks and requests that this mailbox has put to a person.
    pub asking: u64,
}

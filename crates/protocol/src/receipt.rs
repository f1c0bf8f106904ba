//! How far a message has come, and the recipient's signed word for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{MessageId, PublicKey, Signable, Timestamp, word_enum};

word_enum! {
    /// Why we believe that the recipient took a message.
    Evidence, "a kind of evidence" {
        /// The pane showed the text leave the input box.
        Screen = "screen",
        /// The CLI reported the prompt.
        Hook = "hook",
        /// The recipient read it by id.
        Fetch = "fetch",
    }
}

word_enum! {
    /// Why a message will never be delivered.
    Failure, "a failure" {
        /// The recipient was removed. Its name may be another's by now.
        Removed = "removed",
        /// The message's sequence number is used up, and the recipient does not have the message.
        Replayed = "replayed",
        /// The message breaks one of the recipient's limits.
        Unacceptable = "unacceptable",
        /// The stored copy no longer verifies.
        Damaged = "damaged",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Committed in the sender's outbox.
    Queued,
    /// Verified and committed in the recipient's inbox.
    Stored,
    Delivered(Evidence),
    /// Typed, without proof that the agent took it. It is not typed again.
    Uncertain,
    Expired,
    Withdrawn,
    Failed(Failure),
}

impl Status {
    /// Every value of [`as_str`](Self::as_str).
    pub const NAMES: [&str; 7] =
        ["queued", "stored", "delivered", "uncertain", "expired", "withdrawn", "failed"];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Stored => "stored",
            Self::Delivered(_) => "delivered",
            Self::Uncertain => "uncertain",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
            Self::Failed(_) => "failed",
        }
    }

    /// Whether nobody is still trying to deliver the message.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Queued | Self::Stored)
    }

    /// Whether this is later news than `known`. Receipts overtake each other and are replayed, so
    /// a status only ever moves up; and only the recipient knows for sure, so what it reports
    /// ranks above an end that the sender had to assume.
    pub fn supersedes(self, known: Self) -> bool {
        self.rank() > known.rank()
    }

    fn rank(self) -> u8 {
        match self {
            Self::Queued => 0,
            Self::Stored => 1,
            Self::Expired => 2,
            Self::Failed(_) => 3,
            Self::Withdrawn => 4,
            Self::Uncertain => 5,
            Self::Delivered(evidence) => 6 + evidence as u8,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivered(evidence) => f.pad(&format!("delivered ({evidence})")),
            Self::Failed(failure) => f.pad(&format!("failed ({failure})")),
            other => f.pad(other.as_str()),
        }
    }
}

/// The recipient's report on a run of messages from one sender, under one signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub recipient: PublicKey,
    pub sender: PublicKey,
    pub at: Timestamp,
    pub entries: Vec<(MessageId, Status)>,
    /// The recipient left messages out because its inbox is full.
    pub full: bool,
}

impl Signable for Receipt {
    const TAG: &'static [u8] = b"amp-mesh/1/receipt\0";

    fn signer(&self) -> PublicKey {
        self.recipient
    }
}

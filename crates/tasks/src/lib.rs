//! Tasks and replies, as rules over the messages and the ledger of one mailbox.
//!
//! Each is a *pattern*: it adds an extension to envelopes and entries to the ledger, and has no
//! socket, clock or transport of its own.

pub mod book;
pub mod occasion;
pub mod refusal;
pub mod reply;
pub mod task;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

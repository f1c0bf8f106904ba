//! A mailbox: an address, a key and one redb file, owned by one process.
//!
//! The path of a message, from `amp send` to its reader, reads in this order:
//!
//! | File | Step |
//! | --- | --- |
//! | `client.rs` | [`Client::send`] gives a [`Draft`] to the sender's mailbox, where `service.rs` answers |
//! | `sending.rs` | The recipient is found, and the draft vetted |
//! | `store/outbox.rs` | It is numbered, signed and committed: `queued` |
//! | `sender.rs` | It is posted until answered. `retry_schedule.rs` says when, and `store/dispatch.rs` what |
//! | `receiving.rs` | The recipient's mailbox verifies the post |
//! | `store/inbox.rs` | It is committed, once and in order, and a receipt is signed: `stored` |
//! | `store/outlet.rs` | An outlet claims it, or the reader fetches it: `delivered` |
//!
//! Every step in `store` runs on the thread of `writer.rs`, and counts once that has committed it.

mod abroad;
mod api;
pub mod attachments;
pub mod brakes;
mod client;
mod clock;
mod connection;
mod holdups;
mod mailbox;
mod panics;
mod receiving;
pub mod retry_schedule;
mod sender;
mod sending;
mod service;
mod status_cell;
pub mod status_feed;
pub mod store;
mod transfer;
mod upkeep;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use abroad::{Answer, Carrier, Forward, Transit};
pub use api::{
    Capture, Changes, Counts, Draft, Goal, InboxCursor, Info, Message, Occupation, Overview, Page,
    Passage, Presence, Relayed, Summary,
};
pub use client::Client;
pub use connection::Connection;
pub use holdups::{Holdup, Lane};
pub use mailbox::Mailbox;
pub use panics::catch_panic;
pub use status_cell::{Audience, Outlet, StatusCell};
pub use store::{Outcome, Transaction};
pub use writer::Pulse;

/// Sleeps until a state machine's timeout, or for ever if it has none.
pub async fn sleep_until(timeout: Option<std::time::Instant>) {
    match timeout {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}

/// Locks `mutex`, even if a thread has panicked while it held the lock.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

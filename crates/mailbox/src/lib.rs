//! A mailbox: an address, a key and one redb file, owned by one process.
//!
//! The path of a message, from `amp send` to its reader, reads in this order:
//!
//! | File | Step |
//! | --- | --- |
//! | `client.rs` | [`Client::send`] gives a [`Draft`] to the sender's mailbox, where `service.rs` answers |
//! | `sending.rs` | The recipient is found, and the draft vetted |
//! | `store/outbox.rs` | It is numbered, signed and committed: `queued` |
//! | `postman.rs` | It is posted until answered. `courier.rs` says when, and `store/dispatch.rs` what |
//! | `receiving.rs` | The recipient's mailbox verifies the post |
//! | `store/inbox.rs` | It is committed, once and in order, and a receipt is signed: `stored` |
//! | `store/outlet.rs` | An outlet claims it, or the reader fetches it: `delivered` |
//!
//! Every step in `store` runs on the thread of `writer.rs`, and counts once that has committed it.

mod abroad;
mod api;
pub mod attachments;
mod beacon;
pub mod brakes;
pub mod census;
mod client;
mod clock;
mod connection;
pub mod courier;
mod desk;
mod freight;
mod holdups;
mod mailbox;
mod panics;
mod postman;
mod receiving;
mod sending;
mod service;
pub mod store;
mod upkeep;
mod writer;

pub use abroad::{Answer, Carrier, Forward, Transit};
pub use api::{
    Capture, Changes, Counts, Draft, Goal, InboxCursor, Info, Message, Occupation, Page, Passage,
    Presence, Relayed, Standing, Summary,
};
pub use beacon::{Audience, Beacon, Outlet};
pub use client::Client;
pub use connection::Connection;
pub use holdups::{Holdup, Lane};
pub use mailbox::Mailbox;
pub use panics::catch_panic;
pub use writer::Pulse;

/// Sleeps until a state machine's timeout, or for ever if it has none.
pub async fn sleep_until(timeout: Option<std::time::Instant>) {
    match timeout {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}

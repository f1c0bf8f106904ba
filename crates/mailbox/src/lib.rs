//! A mailbox: an address, a key and one redb file, owned by one process.
//!
//! A message's path reads in this order: [`Client`] hands a [`Draft`] to the sender's [`Mailbox`];
//! `store::outbox` signs and commits it; [`courier`] decides when to post; `store::inbox` commits
//! it at the recipient; `store::outlet` hands it to whatever shows it to the agent.

mod abroad;
mod api;
pub mod attachments;
mod beacon;
pub mod brakes;
pub mod census;
mod client;
pub mod courier;
mod freight;
mod holdups;
pub use amp_mesh_host as host;
mod mailbox;
mod postman;
mod service;
pub mod store;
mod writer;

pub use abroad::{Answer, Carrier, Forward, Transit};
pub use api::{
    Changes, Counts, Draft, Goal, InboxCursor, Info, Message, Page, Passage, Presence, Relayed,
    Summary,
};
pub use beacon::{Audience, Beacon, Capture, Occupation, Standing};
pub use client::{Client, Connection};
pub use holdups::{Holdup, Lane};
pub use mailbox::{Mailbox, Outlet};
pub use writer::Pulse;

/// Sleeps until a state machine's timeout, or for ever if it has none.
pub async fn sleep_until(timeout: Option<std::time::Instant>) {
    match timeout {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}

//! One process per user and host, off the hot path: it keeps the directory, sees that every
//! mailbox has an owner, and indexes their mail.

mod api;
mod broker;
mod changes;
mod client;
mod feed;
mod index;
mod keeper;
mod kin;
pub mod offline;
mod population;
pub mod standby;
mod supervision;
mod tally;
mod upgrade;
mod web;

pub use api::{Filter, Place};
pub use broker::{Broker, Successor};
pub use client::BrokerClient;
pub use tally::Tally;

//! Doors to the outside. Each is a mailbox, in a process that nothing else waits for.
//!
//! Each of these uses only those before it:
//!
//! - `catalog`, `settings` and `gateway` are a gateway as it is set up.
//! - `services` has a thin `adapter` for each chat and notifier, and `hooks` reads the webhooks of
//!   code hosts and trackers.
//! - [`door`] runs one gateway: it has all the retrying, threading, dedup and routing.
//! - [`web`] is the HTTP server: the API, the dashboard, the public AMP provider, and where webhooks arrive.

mod adapter;
mod amendment;
mod bus;
mod catalog;
mod crypto;
pub mod door;
mod event;
mod fields;
mod gateway;
mod hooks;
mod incoming;
mod loopback;
mod pace;
mod rule;
mod secrets;
mod services;
mod settings;
pub mod views;
pub mod web;

pub use bus::{Bus, Order};
pub use catalog::Service;
pub use gateway::Gateway;
#[cfg(feature = "fuzzing")]
pub use hooks::read_webhook;
pub use secrets::Secrets;
pub use settings::{Occasion, Settings};

//! Doors to the outside. Each is a mailbox, in a process that nothing else waits for.
//!
//! - [`door`] runs one gateway: it has all the retrying, pacing, threading and dedup, and
//!   `services` has a thin adapter for each chat and notifier.
//! - `hooks` reads the webhooks of code hosts and trackers, and routes them by rule.
//! - [`web`] is the HTTP server: the API, the dashboard, the public AMP provider, and where webhooks arrive.

mod bus;
mod catalog;
mod crypto;
pub mod door;
mod fields;
mod hooks;
mod secrets;
mod services;
mod settings;
pub mod views;
pub mod web;

pub use bus::{Bus, Order};
pub use catalog::Service;
#[cfg(feature = "fuzzing")]
pub use hooks::read_webhook;
pub use secrets::Secrets;
pub use settings::{Gateway, Occasion, Settings};

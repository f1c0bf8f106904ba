//! One process per agent: a mailbox whose outlet is a tmux pane.
//!
//! A message's path reads in this order: [`delivery`] decides, `driver` obeys, `lookout` looks,
//! [`claims`] and [`compose`] make the text, and [`tmux`] types it. Beside that, `minder` decides
//! when a task's caller or the person must hear of the agent's state, and `chores` tells them.

pub mod adoption;
pub mod agent;
mod billboard;
mod chores;
pub mod claims;
pub mod compose;
mod conversation;
pub mod delivery;
mod driver;
mod environment;
pub mod handshake;
pub mod hook;
pub mod identity;
pub mod inlet;
pub mod interrupt;
pub mod journal;
pub mod last_words;
pub mod launch;
mod lookout;
mod minder;
mod output;
pub mod programs;
pub mod provider;
mod reset_time;
pub mod sandbox;
pub mod screen;
mod sidecar;
mod terminal;
pub mod tmux;
mod view;

#[cfg(feature = "fuzzing")]
pub use reset_time::read_reset_time;
pub use sidecar::run;

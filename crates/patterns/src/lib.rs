//! Ways of working that are made of ordinary messages. A pattern adds an extension to envelopes and
//! entries to a mailbox's ledger, and has no socket, clock or transport of its own.

mod book;
mod occasion;
pub mod refusal;
pub mod reply;
pub mod task;
pub mod team;
#[cfg(test)]
mod testing;

use amp_mesh_mailbox::store::Patterns;

/// What every mailbox follows.
pub const ALL: Patterns = &[&task::Rules, &team::Rules, &reply::Rules, &occasion::Rules];

//! What takes more than one mailbox or process, done once for the commands, the MCP tools and the
//! doors: starting agents, hiring workers, giving tasks, finding mail and asking a team.
//!
//! The two processes that hire on their own, the [`foreman`] and the [`team_service`], are here too.

pub mod agents;
pub mod bearings;
pub mod brakes;
pub mod context;
pub mod delegate;
pub mod down;
pub mod for_host;
pub mod foreman;
pub mod format;
pub mod hire;
pub mod hired;
pub mod listing;
pub mod lookup;
pub mod mail;
pub mod moving;
pub mod parse;
pub mod presence;
pub mod recruit;
pub mod remote;
pub mod rights;
pub mod routing;
pub mod spec;
pub mod tasks;
pub mod team;
pub mod views;

use std::time::Duration;

use amp_mesh_protocol::Result;

/// `None` if the wait runs out.
pub async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    tokio::time::timeout(timeout, work).await.ok().transpose()
}

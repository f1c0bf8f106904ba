//! What takes more than one mailbox or process, done once for the commands, the MCP tools and the
//! doors: starting agents, hiring workers, giving tasks, finding mail and asking a team.
//!
//! The two processes that hire on their own, the [`foreman`] and the [`steward`], are here too.

pub mod agents;
pub mod arguments;
pub mod bearings;
pub mod brakes;
pub mod context;
pub mod delegate;
pub mod down;
pub mod errand;
pub mod foreman;
pub mod hired;
pub mod listing;
pub mod lookup;
pub mod mail;
pub mod moving;
pub mod presence;
pub mod print;
pub mod recruit;
pub mod remote;
pub mod rights;
pub mod routing;
pub mod setup;
pub mod steward;
mod surroundings;
pub mod tasks;
pub mod team;
pub mod wish;

use std::time::Duration;

use amp_mesh_protocol::Result;

/// `None` if the wait runs out.
pub async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    tokio::time::timeout(timeout, work).await.ok().transpose()
}

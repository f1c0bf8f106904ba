//! Clearing away the checkout of an agent that is being removed.

use amp_mesh_host::{Directory, Home};
use amp_mesh_protocol::{ErrorCode, Name, Result};
use amp_mesh_workspace::{Cleared, Worktree};

use super::Agent;

impl Agent {
    /// Call only after the agent's program has ended. `None` if the agent has no worktree.
    pub async fn clear_checkout(home: &Home, name: &Name) -> Option<(Worktree, Cleared)> {
        let worktree = Worktree::of(home, name).ok()??;
        let cleared = match other_in(home, name, &worktree) {
            Ok(Some(other)) => Cleared::Kept(format!("{other} works in it")),
            Ok(None) => worktree.clear_away().await,
            Err(error) => Cleared::Kept(format!("another agent may work in it, and {error}")),
        };
        Some((worktree, cleared))
    }
}

/// An agent other than `owner` that works in this checkout.
fn other_in(home: &Home, owner: &Name, worktree: &Worktree) -> Result<Option<Name>> {
    for other in Directory(home).list()?.into_iter().filter(|it| it != owner && it.is_agent()) {
        let directory = match Agent::load(home, &other) {
            // The other agent has no program, or has just been removed.
            Err(it) if matches!(it.code, ErrorCode::Conflict | ErrorCode::UnknownAddress) => None,
            agent => agent?.directory(),
        };
        if directory.is_some_and(|it| it.starts_with(&worktree.path)) {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

use amp_mesh_protocol::{Address, Name, Result, err, limits};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_workspace::{Worktree, cut_diff, uncommitted};
use serde::{Deserialize, Serialize};

use super::{Caller, Verb};
use crate::Context;

/// What an agent has changed: since its branch began, or without a worktree since the last commit.
#[derive(Serialize, Deserialize)]
pub struct Diff {}

#[derive(Serialize, Deserialize)]
pub struct Changes {
    name: Name,
    branch: Option<String>,
    directory: String,
    diff: String,
}

impl Verb for Diff {
    const NAME: &str = "diff";
    type Outcome = Changes;

    async fn perform(self, context: &Context, caller: &Caller, name: &Name) -> Result<Changes> {
        let (mut diff, directory, branch) = match Worktree::of(&context.home, name)? {
            Some(worktree) => (worktree.changes().await?, worktree.path, Some(worktree.branch)),
            None => {
                let directory = Agent::load(&context.home, name)?.directory().ok_or_else(|| {
                    err!(Conflict, "\"{name}\" works in no directory")
                        .hint("it was adopted, and its program has ended")
                })?;
                (uncommitted(&directory).await?, directory, None)
            }
        };
        if matches!(caller, Caller::Host { .. }) {
            // JSON may take six bytes for one.
            diff = cut_diff(diff, limits::REMOTE_FRAME_BYTES / 8, &directory);
        }
        Ok(Changes { name: name.clone(), branch, directory: directory.display().to_string(), diff })
    }

    fn describe(Changes { branch, directory, diff, .. }: &Changes, _: &Address) -> String {
        match branch {
            _ if !diff.is_empty() => diff.clone(),
            Some(branch) => format!("No changes since {branch} began."),
            None => format!("No uncommitted changes in {directory}."),
        }
    }
}

//! What has changed in a checkout.

use std::path::Path;

use amp_mesh_protocol::Result;

use crate::git::{git, git_allowing};

/// Further ones are only named.
const NEW_FILES: usize = 100;

/// Looking takes no lock from the agent's own git, and runs no viewer that the checkout sets up.
const LOOK: [&str; 5] =
    ["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"];
const DIFF: [&str; 4] = ["diff", "--no-color", "--no-ext-diff", "--no-textconv"];

/// All that differs from the commit `base`, be it committed, staged or not even tracked.
pub async fn changes(directory: &Path, base: &str) -> Result<String> {
    let top = git(directory, ["rev-parse", "--show-toplevel"]).await;
    let top = top.map_err(|error| error.hint("a diff needs a git repository that has a commit"))?;
    let top = Path::new(top.trim_end_matches('\n'));
    let mut diff = git(top, [&LOOK[..], &DIFF, &[base, "--"]].concat()).await?;
    let new = git(top, [&LOOK[..], &["ls-files", "--others", "--exclude-standard", "-z"]].concat())
        .await?;
    for (index, file) in new.split_terminator('\0').enumerate() {
        let against_nothing = [&LOOK[..], &DIFF, &["--no-index", "--", "/dev/null", file]].concat();
        let shown = match index < NEW_FILES {
            // It exits with 1 for a difference.
            true => git_allowing(1, top, against_nothing).await.unwrap_or_default(),
            false => String::new(),
        };
        diff += &if shown.is_empty() { format!("new, and not shown: {file}\n") } else { shown };
    }
    Ok(diff)
}

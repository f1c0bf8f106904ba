//! What has changed in a checkout.

use std::path::Path;

use amp_mesh_protocol::{Error, ErrorCode, Result};

use crate::git::{git, git_allowing};

/// Further ones are only named.
const NEW_FILES: usize = 100;

/// More than a person reads.
const BYTES: usize = 4 << 20;

/// Looking takes no lock from the agent's own git, and runs no viewer that the checkout sets up.
const LOOK: [&str; 5] =
    ["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"];
const DIFF: [&str; 4] = ["diff", "--no-color", "--no-ext-diff", "--no-textconv"];

const NEEDS_A_REPOSITORY: &str = "a diff needs a git repository";

/// All that differs from the last commit, or everything if there is none yet.
pub async fn uncommitted(directory: &Path) -> Result<String> {
    let head = git_allowing(1, directory, ["rev-parse", "--quiet", "--verify", "HEAD"]).await;
    let base = match head.map_err(|error| error.hint(NEEDS_A_REPOSITORY))?.trim() {
        "" => git(directory, ["hash-object", "-t", "tree", "/dev/null"]).await?,
        _ => "HEAD".into(),
    };
    changes(directory, base.trim()).await
}

/// All that differs from `base`, be it committed, staged or not even tracked.
pub(crate) async fn changes(directory: &Path, base: &str) -> Result<String> {
    let top = git(directory, ["rev-parse", "--show-toplevel"]).await;
    let top = top.map_err(|error| error.hint(NEEDS_A_REPOSITORY))?;
    let top = Path::new(top.trim_end_matches('\n'));
    let unfiltered = without_own_filters(top).await?;
    let look = Vec::from_iter(LOOK.into_iter().chain(unfiltered.iter().flat_map(|it| ["-c", it])));
    let mut diff = git(top, [&look[..], &DIFF, &[base, "--"]].concat()).await?;
    let new = git(top, [&look[..], &["ls-files", "--others", "--exclude-standard", "-z"]].concat())
        .await?;
    for (index, file) in new.split_terminator('\0').enumerate() {
        let against_nothing = [&look[..], &DIFF, &["--no-index", "--", "/dev/null", file]].concat();
        let shown = match index < NEW_FILES && diff.len() < BYTES {
            // It exits with 1 for a difference.
            true => git_allowing(1, top, against_nothing).await.unwrap_or_default(),
            false => String::new(),
        };
        diff += &if shown.is_empty() { format!("new, and not shown: {file}\n") } else { shown };
    }
    if diff.len() > BYTES {
        diff.truncate(diff.floor_char_boundary(BYTES));
        diff += &format!("\n… cut here; `git diff {base}` in {} has the rest\n", top.display());
    }
    Ok(diff)
}

/// Settings that turn off the filters which the checkout itself sets up. Each is a command, and an
/// agent may have written it.
async fn without_own_filters(top: &Path) -> Result<Vec<String>> {
    let list = ["config", "-z", "--show-scope", "--name-only", "--get-regexp", r"^filter\."];
    let listed = git_allowing(1, top, list).await?;
    let words = Vec::from_iter(listed.split_terminator('\0'));
    let own = words.chunks_exact(2).filter(|pair| ["local", "worktree"].contains(&pair[0]));
    // `-c` would end such a name early.
    if let Some(odd) = own.clone().find(|pair| pair[1].contains('=')) {
        let cause = format!("the checkout sets up {:?}, which cannot be turned off", odd[1]);
        return Err(Error::new(ErrorCode::NotAllowed, cause).hint("read its .git/config"));
    }
    Ok(own.map(|pair| format!("{}=", pair[1])).collect())
}

//! Fills the submodules of a new checkout from the copies that this machine has.
//!
//! Each becomes a clone of its own. `git submodule update` would need the network and its logins,
//! would miss commits that are not pushed, and would write to the settings that all checkouts share.

use std::fs;
use std::path::{Path, PathBuf};

use amp_mesh_protocol::{IoContext, Result};

use crate::git::git;
use crate::repository::Repository;

/// Fills each empty submodule of `checkout` from the first checkout in `sources` that has its
/// commit. `scratch` is an unused path on the same disk. Returns the paths of the submodules that
/// stay empty because no source is up to date.
pub(super) async fn fill(
    checkout: &Path,
    sources: &[&Path],
    scratch: &Path,
) -> Result<Vec<PathBuf>> {
    let (mut folders, mut stale) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = folders.pop() {
        let Some(repository) = Repository::at(&checkout.join(&folder)).await? else { continue };
        for (path, commit) in repository.index().await?.submodules {
            let path = folder.join(path);
            let target = checkout.join(&path);
            if fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none()) {
                let (mut is_initialised, mut is_filled) = (false, false);
                for source in sources {
                    let Ok(Some(source)) = Repository::at(&source.join(&path)).await else {
                        continue;
                    };
                    is_initialised = true;
                    if source.has_commit(&commit).await? {
                        copy(&source, &commit, &target, scratch).await?;
                        is_filled = true;
                        break;
                    }
                }
                stale.extend((is_initialised && !is_filled).then(|| path.clone()));
            }
            folders.push(path);
        }
    }
    Ok(stale)
}

/// Clones into `scratch` and then renames it, so that `target` never holds a partial clone.
async fn copy(source: &Repository, commit: &str, target: &Path, scratch: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(scratch);
    let clone = ["-c", "protocol.file.allow=always", "clone", "--no-checkout", "--origin=origin"];
    git(&source.top, clone.map(Path::new).into_iter().chain([&*source.top, scratch])).await?;
    git(scratch, ["checkout", "--no-recurse-submodules", "--detach", commit]).await?;
    // So that a push goes where it would from the source.
    if let Ok(url) = git(&source.top, ["config", "remote.origin.url"]).await {
        git(scratch, ["remote", "set-url", "--", "origin", url.trim()]).await?;
    }
    fs::rename(scratch, target).cannot("create", target)
}

//! Fills the submodules of a new checkout from the copies that this machine has.
//!
//! Each becomes a clone of its own. `git submodule update` would need the network and its logins,
//! would miss commits that are not pushed, and would write to the settings that all checkouts share.

use std::fs;
use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Commit, IoContext, Result};

use crate::Repository;
use crate::git::git;
use crate::inspector::{GITLINK, Inspector};

/// Fills each empty submodule of `checkout` from the first checkout in `sources` that has its
/// commit. With `moves`, a filled one that has no changes is moved to that commit too. `scratch` is
/// an unused path on the same disk. Returns the paths of those for which no source is up to date.
pub(super) async fn fill(
    checkout: &Path,
    sources: &[PathBuf],
    scratch: &Path,
    moves: bool,
) -> Result<Vec<PathBuf>> {
    let (mut folders, mut stale) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = folders.pop() {
        let Some(repository) = Inspector::at(&checkout.join(&folder)).await? else { continue };
        for (path, commit) in repository.index().await?.submodules {
            let path = folder.join(path);
            let target = checkout.join(&path);
            let is_empty = fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none());
            let filled = if moves { Inspector::at(&target).await? } else { None };
            if is_empty || filled.is_some() {
                match (source_of(&path, &commit, sources).await?, filled) {
                    (Ok(source), None) => copy(&source, &commit, &target, scratch).await?,
                    (Ok(source), Some(filled)) => update(&source, &commit, &filled).await?,
                    (Err(is_initialised), _) => stale.extend(is_initialised.then(|| path.clone())),
                }
            }
            folders.push(path);
        }
    }
    Ok(stale)
}

/// A submodule that a land takes to another commit.
pub struct MovedSubmodule {
    pub path: PathBuf,
    from: String,
    to: String,
    /// The branch that its new commit was put on, if only a worker had that.
    pub kept_on: Option<String>,
}

impl Repository {
    /// Gives the person's submodules the commits that `to` names and `from` does not.
    pub(crate) async fn bring_submodule_commits(
        &self,
        from: &Commit,
        to: &Commit,
    ) -> Result<Vec<MovedSubmodule>> {
        let (sources, mut moved) = (self.submodule_sources()?, Vec::new());
        let mut waiting = vec![(PathBuf::new(), from.to_string(), to.to_string())];
        while let Some((folder, from, to)) = waiting.pop() {
            let changes =
                git(&self.path.join(&folder), ["diff-tree", "-r", "-z", &from, &to]).await;
            let changes = changes.unwrap_or_default();
            for change in Vec::from_iter(changes.split('\0')).chunks_exact(2) {
                let [_, GITLINK, from, to, _] = Vec::from_iter(change[0].split(' '))[..] else {
                    continue;
                };
                let (path, mut kept_on) = (folder.join(change[1]), None);
                let Some(own) = Inspector::at(&self.path.join(&path)).await? else { continue };
                if let Ok(source) = source_of(&path, to, &sources).await?
                    && source.top != own.top
                {
                    let branch = kept_on.insert(format!("amp-{to:.10}"));
                    fetch(&source, &format!("{to}:refs/heads/{branch}"), &own).await?;
                }
                waiting.push((path.clone(), from.into(), to.into()));
                moved.push(MovedSubmodule { path, from: from.into(), to: to.into(), kept_on });
            }
        }
        Ok(moved)
    }
}

impl MovedSubmodule {
    /// Checks the new commit out, if the submodule is at the old one and git finds nothing in the way.
    pub(crate) async fn follow_in(&self, checkout: &Path) -> Result<()> {
        let Some(submodule) = Inspector::at(&checkout.join(&self.path)).await? else {
            return Ok(());
        };
        match submodule.resolve("HEAD").await?.as_ref() == Some(&self.from) {
            true => check_out(&self.to, &submodule).await,
            false => Ok(()),
        }
    }
}

/// The first copy of the submodule at `path` that has `commit`, or else whether there is any copy.
async fn source_of(
    path: &Path,
    commit: &str,
    sources: &[PathBuf],
) -> Result<Result<Inspector, bool>> {
    let mut is_initialised = false;
    for source in sources {
        let Ok(Some(source)) = Inspector::at(&source.join(path)).await else { continue };
        if source.has_commit(commit).await? {
            return Ok(Ok(source));
        }
        is_initialised = true;
    }
    Ok(Err(is_initialised))
}

async fn update(source: &Inspector, commit: &str, submodule: &Inspector) -> Result<()> {
    if submodule.resolve("HEAD").await?.as_deref() == Some(commit) {
        return Ok(());
    }
    fetch(source, commit, submodule).await?;
    check_out(commit, submodule).await
}

async fn fetch(source: &Inspector, refspec: &str, submodule: &Inspector) -> Result<()> {
    let fetch =
        ["-c", "protocol.file.allow=always", "fetch", "--no-recurse-submodules", "--no-tags"];
    submodule.git(&[&fetch[..], &[&source.top.to_string_lossy(), refspec]].concat()).await.map(drop)
}

async fn check_out(commit: &str, submodule: &Inspector) -> Result<()> {
    let checkout =
        ["checkout", "--no-overwrite-ignore", "--no-recurse-submodules", "--detach", commit];
    submodule.git(&checkout).await.map(drop)
}

/// Clones into `scratch` and then renames it, so that `target` never holds a partial clone.
async fn copy(source: &Inspector, commit: &str, target: &Path, scratch: &Path) -> Result<()> {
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

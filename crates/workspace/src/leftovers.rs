//! The branches and checkouts of amp's that no agent has any more.

use std::path::{Path, PathBuf};

use amp_mesh_protocol::Result;
use serde::Serialize;

use crate::branches::Holder;
use crate::{Cleared, Ignored, Repository, Worktree};

/// What a sweep has removed, or would remove, and what it has left.
#[derive(Default, Serialize)]
pub struct Swept {
    pub branches: Vec<String>,
    pub checkouts: Vec<PathBuf>,
    pub kept: Vec<Kept>,
}

#[derive(Serialize)]
pub struct Kept {
    pub branch: Option<String>,
    pub checkout: Option<PathBuf>,
    pub because: String,
}

/// What agents work in, or are about to.
#[derive(Default)]
pub struct InUse {
    pub directories: Vec<PathBuf>,
    pub branches: Vec<String>,
}

impl Repository {
    /// Removes each checkout that has nothing which its branch lacks, and then each branch that has
    /// landed. `in_use` is asked only once the leftovers are listed, so that a new agent's are not.
    pub async fn sweep(
        &self,
        in_use: impl FnOnce() -> Result<InUse>,
        ignored: Ignored,
        is_dry_run: bool,
    ) -> Result<Swept> {
        let (mut swept, mut branches) = (Swept::default(), self.own_branches().await?);
        let (checkouts, in_use) = (self.all_checkouts().await?, in_use()?);
        branches.retain(|branch, _| !in_use.branches.contains(branch));
        if !is_dry_run {
            self.discard_stale_scratch().await?;
        }
        for (path, branch) in checkouts.into_iter().filter(|it| it.0 != self.scratch()) {
            let is_ours = path.parent() == Some(&self.checkouts());
            if !is_ours || in_use.directories.iter().any(|it| it.starts_with(&path)) {
                branch.map(|it| branches.remove(&it));
                continue;
            }
            let because = match self.sweep_checkout(&path, &branch, ignored, is_dry_run).await {
                Ok(Cleared::Removed) => {
                    swept.checkouts.push(path);
                    continue;
                }
                Ok(Cleared::Kept(reason)) => reason,
                Err(error) => error.message,
            };
            branch.as_ref().map(|it| branches.remove(it));
            swept.kept.push(Kept { branch, checkout: Some(path), because });
        }
        for (branch, tip) in branches {
            let is_gone = match is_dry_run {
                true => self.is_held(&branch, &tip, Holder::Landed).await?,
                false => {
                    let _turn = self.take_turn().await?;
                    self.delete_if_held(&branch, Holder::Landed).await?
                }
            };
            if is_gone {
                swept.branches.push(branch);
            } else {
                let because = "it has commits that have not landed".into();
                swept.kept.push(Kept { branch: Some(branch), checkout: None, because });
            }
        }
        Ok(swept)
    }

    async fn sweep_checkout(
        &self,
        path: &Path,
        branch: &Option<String>,
        ignored: Ignored,
        is_dry_run: bool,
    ) -> Result<Cleared> {
        let tip = match branch {
            Some(branch) => self.tip(branch).await?,
            None => None,
        };
        let Some((branch, tip)) = branch.clone().zip(tip) else {
            return Ok(Cleared::Kept("its commits may be on no branch".into()));
        };
        let worktree = Worktree::found(self.clone(), path.into(), branch, tip);
        if is_dry_run {
            return Ok(worktree.unsaved(ignored).await?.map_or(Cleared::Removed, Cleared::Kept));
        }
        let _turn = self.take_turn().await?;
        worktree.remove_checkout(ignored).await
    }
}

//! The branches and checkouts of amp's that no agent has any more.

use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Commit, Result};
use serde::Serialize;

use crate::branches::Holder;
use crate::{Cleared, Ignored, Repository, Worktree, current_branch};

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
        for (path, branch) in checkouts {
            if self.discard_if_stale_scratch(&path, is_dry_run).await? {
                continue;
            }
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
            let _turn = if is_dry_run { None } else { Some(self.take_turn().await?) };
            let tip = self.tip(&branch).await?.unwrap_or(tip);
            let is_gone = self.has_landed(&branch, &tip).await?
                && (is_dry_run || self.tip(&branch).await?.is_none() || self.delete(&branch).await);
            if is_gone {
                swept.branches.push(branch);
            } else {
                let because = "it has commits that have not landed".into();
                swept.kept.push(Kept { branch: Some(branch), checkout: None, because });
            }
        }
        Ok(swept)
    }

    async fn has_landed(&self, branch: &str, tip: &Commit) -> Result<bool> {
        if self.is_held(branch, tip, Holder::Landed).await? {
            return Ok(true);
        }
        // The person may have checked out one of amp's own branches, to look at it.
        let own = self.own_branches().await?;
        let target = current_branch(&self.path).await.filter(|it| !own.contains_key(it));
        let Some(target) = target else { return Ok(false) };
        match self.tip(&target).await? {
            Some(target) => self.has_changes_of(&target, tip).await,
            None => Ok(false),
        }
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

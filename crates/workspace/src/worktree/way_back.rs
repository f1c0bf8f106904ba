//! Takes a task's code out of a worktree again, and keeps the work from before and after it.

use amp_mesh_protocol::{Commit, Result};
use serde::{Deserialize, Serialize};

use super::Worktree;
use crate::Credit;
use crate::repository::committer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WayBack {
    /// All that was in the checkout before the task, committed or not.
    pub head: Commit,
    pub base: Commit,
    /// What the task came to. `None` if its worker had not stopped, so that all since counts as the task's.
    pub left_at: Option<Commit>,
}

pub enum Return {
    NotNeeded,
    /// With the branch that now has what was taken out, unless another had it before.
    Back(Option<String>),
    /// Later work builds on the task's code.
    Entangled,
}

impl Worktree {
    /// The way back to how it stands now.
    pub async fn way_back(&self, credit: Credit<'_>) -> Result<Option<WayBack>> {
        let head = self.snapshot(credit, false).await?;
        Ok(head.map(|head| WayBack { head, base: self.base.clone(), left_at: None }))
    }

    /// The caller makes sure that nobody works in it, and records it afterwards.
    pub async fn go_back(&mut self, credit: Credit<'_>) -> Result<Return> {
        let Some(WayBack { head, base, left_at }) = self.returns_to.take() else {
            return Ok(Return::NotNeeded);
        };
        let Some(now) = self.snapshot(credit, false).await? else { return Ok(Return::NotNeeded) };
        let (repository, left_at) = (&self.repository, left_at.unwrap_or(now.clone()));
        if repository.changed_paths(&head, &left_at).await?.is_empty()
            || !repository.contains(&now, &left_at).await?
        {
            return Ok(Return::NotNeeded);
        }
        let mut wanted = head.clone();
        if now != left_at {
            let undone = self.commit_of(&head, &left_at, "Take the code of a task out").await?;
            let merged = repository.merge(&undone, std::slice::from_ref(&now)).await?;
            if !merged.conflicts.is_empty() {
                return Ok(Return::Entangled);
            }
            let subjects = repository.subjects(&left_at, &now).await?.join("\n\n");
            wanted = self.commit_of(&merged.commit, &head, &subjects).await?;
        }
        if !self.adopt(&now).await? {
            return Ok(Return::Entangled);
        }
        let kept = self.move_to(&wanted, credit.worker).await?;
        self.base = base;
        Ok(Return::Back(kept))
    }

    /// A commit on top of `parent` that has the files of `content`.
    async fn commit_of(&self, content: &Commit, parent: &Commit, message: &str) -> Result<Commit> {
        let (repository, tree) = (&self.repository, format!("{content}^{{tree}}"));
        let committing = repository.git(committer(&repository.path).await.iter().copied());
        committing
            .args(["commit-tree", &tree, "-p", parent.as_str()])
            .input(format!("{message}\n"))
            .commit()
            .await
    }
}

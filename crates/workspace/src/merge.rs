//! Merges commits without a checkout.
//!
//! A conflict does not stop a merge. Its markers are committed, so that the result can be handed on
//! like any other commit, and the commit's message lists the files, so that nothing can hide them.

use amp_mesh_protocol::{Commit, Result, err};

use crate::Repository;
use crate::conflicts::message;
use crate::git::Git;
use crate::repository::committer;

pub struct Merged {
    pub commit: Commit,
    /// git's own sentence about each conflict.
    pub conflicts: Vec<String>,
}

impl Repository {
    /// One commit that has all of these. The same commits always give the same result.
    pub async fn merge(&self, first: &Commit, others: &[Commit]) -> Result<Merged> {
        let mut merged = Merged { commit: first.clone(), conflicts: Vec::new() };
        for other in others {
            if self.contains(other, &merged.commit).await? {
                merged.commit = other.clone();
            } else if !self.contains(&merged.commit, other).await? {
                let Merged { commit, conflicts } = self.merge_two(&merged.commit, other).await?;
                merged.commit = commit;
                merged.conflicts.extend(conflicts);
            }
        }
        Ok(merged)
    }

    async fn merge_two(&self, ours: &Commit, theirs: &Commit) -> Result<Merged> {
        let (ours, theirs) = (ours.as_str(), theirs.as_str());
        let merging = self.git(["merge-tree", "--write-tree", "--name-only", "-z", ours, theirs]);
        let output = merging.allowing(1).text().await.map_err(|error| {
            error.hint("merging needs git 2.38 or later, and commits with a common history")
        })?;
        // The tree, the files in conflict, an empty field, and then git's messages among other fields.
        let mut fields = output.split('\0');
        let tree = fields.next().filter(|it| !it.is_empty());
        let tree = tree.ok_or_else(|| err!(Other, "git cannot merge {theirs} into {ours}"))?;
        let files = Vec::from_iter(fields.by_ref().take_while(|it| !it.is_empty()));
        let conflicts = fields.filter(|it| it.starts_with("CONFLICT") && it.ends_with('\n'));
        let conflicts = conflicts.map(|it| it.trim().to_owned()).collect();

        let subject = match files.is_empty() {
            true => format!("Merge {theirs:.10} into {ours:.10}"),
            false => format!("Merge {theirs:.10} into {ours:.10}, with conflicts to be resolved"),
        };
        let dates =
            self.git(["log", "--no-walk", "--no-show-signature", "--format=%ct", ours, theirs]);
        let latest = dates.text().await?.lines().filter_map(|it| it.parse::<u64>().ok()).max();
        let date = format!("@{} +0000", latest.unwrap_or_default());
        let committing = Git::new(&self.path)
            .args(committer(&self.path).await)
            .args(["commit-tree", tree, "-p", ours, "-p", theirs])
            .env("GIT_AUTHOR_DATE", &date)
            .env("GIT_COMMITTER_DATE", &date)
            .input(message(&subject, &files));
        Ok(Merged { commit: committing.commit().await?, conflicts })
    }

    /// Whether `commit` changes something, and `target` has all those changes, as after a squash merge.
    pub(crate) async fn has_changes_of(&self, target: &Commit, commit: &Commit) -> Result<bool> {
        let Some(since) = self.fork_point(target, commit).await? else { return Ok(false) };
        if self.changed_paths(&since, commit).await?.is_empty() {
            return Ok(false);
        }
        let merged = self.merge(target, std::slice::from_ref(commit)).await?;
        Ok(merged.conflicts.is_empty()
            && self.changed_paths(target, &merged.commit).await?.is_empty())
    }
}

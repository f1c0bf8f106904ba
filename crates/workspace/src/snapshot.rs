//! Makes a commit of what has not been committed, without moving a branch or touching the index.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use amp_mesh_protocol::{Commit, IoContext, Result, err};

use crate::Place;
use crate::conflicts::message;
use crate::git::Git;
use crate::inspector::{Change, Inspector};
use crate::repository::{committer, resolve};

/// Whose work a commit of amp's has.
#[derive(Clone, Copy)]
pub struct Credit<'a> {
    pub worker: &'a str,
    /// The start of the task's text, on one line.
    pub task: Option<&'a str>,
}

impl<'a> Credit<'a> {
    pub fn of(worker: &'a str) -> Self {
        Self { worker, task: None }
    }

    fn message(self) -> String {
        let (worker, body) = (self.worker, "amp made this commit, and ran no hook.");
        match self.task.filter(|it| !it.is_empty()) {
            Some(task) => format!("{task}\n\n{worker} left this uncommitted. {body}"),
            None => format!("Save what {worker} left uncommitted\n\n{body}"),
        }
    }
}

/// A commit on top of `HEAD` that has these `changes` of a checkout, or `HEAD` if they come to nothing.
///
/// No hook runs, since the worker may have written it, or may have been stopped by it. `git` makes a
/// command with the filters that are to apply.
pub(crate) async fn commit(
    top: &Path,
    git: impl Fn() -> Git,
    changes: &[Change],
    credit: Credit<'_>,
) -> Result<Commit> {
    let head = resolve(top, "HEAD").await?;
    let head = head.ok_or_else(|| err!(InvalidInput, "{} has no commit", top.display()))?;
    let merging = resolve(top, "MERGE_HEAD").await?;
    if changes.is_empty() && merging.is_none() {
        return Ok(head);
    }
    let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
    let whole = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"];
    let indexing = || git().args(whole).env("GIT_INDEX_FILE", scratch.path().join("index"));
    indexing().args(["read-tree", head.as_str()]).text().await?;
    // A file that was taken out of the index is deleted, unless git lists it again as a new one.
    let removed = changes.iter().filter(|it| it.is_removed_from_index()).map(|it| &it.path);
    let removing = indexing().args(["update-index", "--force-remove", "-z", "--stdin"]);
    removing.paths(removed).text().await?;
    let others = changes.iter().filter(|it| !it.is_removed_from_index()).map(|it| &it.path);
    let adding =
        indexing().args(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
    adding.paths(others).text().await?;
    let tree = indexing().args(["write-tree"]).text().await?;
    if merging.is_none()
        && tree == git().args(["rev-parse", &format!("{head}^{{tree}}")]).text().await?
    {
        return Ok(head);
    }

    let conflicts = Vec::from_iter(changes.iter().filter(|it| it.is_conflict()).map(|it| &it.path));
    let parents = [&head].into_iter().chain(&merging).flat_map(|it| ["-p", it.as_str()]);
    let committing = git().args(committer(top).await).args(["commit-tree", tree.trim()]);
    committing.args(parents).input(message(&credit.message(), &conflicts)).commit().await
}

impl Place {
    /// A commit of what a worker has done in a checkout that is not its own. That is taken to be the
    /// files changed `since` it began, and those that `earlier` commits of this kind have.
    pub async fn snapshot(
        &self,
        credit: Credit<'_>,
        since: SystemTime,
        earlier: &[Commit],
    ) -> Result<Commit> {
        let (head, mut known) = (self.commit("HEAD").await?, Vec::<PathBuf>::new());
        for commit in earlier {
            known.extend(self.repository.changed_paths(&head, commit).await?);
        }
        let is_recent = |path: &Path| {
            // A deletion shows in the nearest folder that is left.
            let found = self.top.join(path).ancestors().find_map(|it| it.symlink_metadata().ok());
            let since_1970 = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            let began = (since_1970.as_secs() as i64, i64::from(since_1970.subsec_nanos()));
            found.is_some_and(|it| (it.ctime(), it.ctime_nsec()) >= began)
        };
        let mut changes = Inspector::around(&self.top).await?.status(false).await?;
        changes.retain(|it| !it.is_folder && (known.contains(&it.path) || is_recent(&it.path)));
        commit(&self.top, || Git::new(&self.top), &changes, credit).await
    }
}

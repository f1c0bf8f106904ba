//! Merges a commit into a branch, if the merged result passes the project's check.
//!
//! All is done in a scratch checkout. The one step that changes the target comes last, and is a
//! single git command that outlives us, so a land that is killed has either happened or not.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_host::Lock;
use amp_mesh_protocol::{Commit, Result, err};

use crate::git::{Git, git};
use crate::inspector::Inspector;
use crate::repository::{committer, resolve};
use crate::worktree::fill_submodules;
use crate::{ProjectCommand, Provisions, Repository};

/// How often a land begins anew because its target has moved during the check.
const ATTEMPTS: usize = 3;

/// How many files an error names.
const NAMED_FILES: usize = 10;

pub struct Land<'a> {
    pub repository: &'a Repository,
    pub commit: &'a Commit,
    /// What the merge commit calls it.
    pub label: &'a str,
    pub target: &'a str,
    pub check: Option<&'a ProjectCommand>,
    pub provisions: &'a Provisions,
    /// Is told what takes long.
    pub on_progress: &'a (dyn Fn(&str) + Sync),
}

pub enum Verdict {
    /// The target had the commit before.
    AlreadyThere,
    /// This is the merged result.
    Passed(Commit),
    Rejected(Rejection),
}

/// A fault of the work itself, which its author could mend.
pub enum Rejection {
    /// The files in which it conflicts with the target.
    Conflict(Vec<String>),
    /// The files that still have the markers of an earlier conflict.
    Markers(Vec<String>),
    /// How the check failed.
    Check(String),
}

impl Repository {
    pub(crate) fn scratch(&self) -> PathBuf {
        self.checkouts().join(".landing")
    }

    fn try_landing_turn(&self) -> Result<Option<Lock>> {
        Lock::try_take(&self.own_file(".land-lock")?)
    }

    /// Deletes the scratch checkout of a land that was killed.
    pub(crate) async fn discard_stale_scratch(&self) -> Result<()> {
        let is_there = self.scratch().exists();
        match is_there.then(|| self.try_landing_turn()).transpose()?.flatten() {
            Some(_lock) => self.discard_scratch().await,
            None => Ok(()),
        }
    }

    async fn discard_scratch(&self) -> Result<()> {
        let _turn = self.take_turn().await?;
        self.discard_checkout(&self.scratch()).await
    }
}

impl Land<'_> {
    /// Moves the target if the verdict is `Passed`.
    pub async fn run(&self) -> Result<Verdict> {
        let _lock = self.take_turn().await?;
        for _ in 0..ATTEMPTS {
            let before = self.tip().await?;
            let verdict = self.try_on(&before, true).await?;
            let Verdict::Passed(merged) = &verdict else { return Ok(verdict) };
            if self.tip().await? == before {
                return self.move_target(&before, merged).await.map(|()| verdict);
            }
            (self.on_progress)(&format!(
                "{} has moved meanwhile, so this begins again",
                self.target
            ));
        }
        Err(err!(Conflict, "{} moved during each of {ATTEMPTS} checks", self.target)
            .hint("nothing was changed; land again once nobody else commits to it"))
    }

    /// Comes to the same verdict as [`run`](Self::run), and changes nothing.
    pub async fn rehearse(&self) -> Result<Verdict> {
        let _lock = self.take_turn().await?;
        self.try_on(&self.tip().await?, false).await
    }

    /// The wait has no bound of its own, since each land that is ahead has one.
    async fn take_turn(&self) -> Result<Lock> {
        let mut has_told = false;
        loop {
            if let Some(lock) = self.repository.try_landing_turn()? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut has_told, true) {
                (self.on_progress)("another land is under way, and this one waits for it");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn tip(&self) -> Result<Commit> {
        self.repository.tip(self.target).await?.ok_or_else(|| {
            err!(InvalidInput, "there is no branch {:?} with a commit to land on", self.target)
                .hint("name another with --into; `git branch` lists them")
        })
    }

    async fn try_on(&self, tip: &Commit, will_move: bool) -> Result<Verdict> {
        if self.repository.contains(tip, self.commit).await? {
            return Ok(Verdict::AlreadyThere);
        }
        let markers = self.repository.unresolved(self.commit, tip).await?;
        if !markers.is_empty() {
            return Ok(Verdict::Rejected(Rejection::Markers(markers)));
        }
        self.repository.discard_scratch().await?;
        let verdict = self.merge_and_check(tip, will_move).await;
        self.repository.discard_scratch().await.and(verdict)
    }

    async fn merge_and_check(&self, tip: &Commit, will_move: bool) -> Result<Verdict> {
        let (repository, scratch) = (self.repository, self.repository.scratch());
        let turn = repository.take_turn().await?;
        let adding = ["worktree", "add", "--quiet", "--force", "--force", "--detach"];
        repository.git(adding).args([&*scratch.to_string_lossy(), tip.as_str()]).text().await?;
        drop(turn);

        let subject = format!("Merge {} into {}", self.label, self.target);
        let merging = Git::with_hooks(&scratch).args(committer(&scratch).await);
        let merging =
            merging.args(["merge", "--quiet", "--no-edit", "-m", &subject, self.commit.as_str()]);
        if let Err(error) = merging.text().await {
            let asking = Git::new(&scratch).args(["diff", "--name-only", "-z", "--diff-filter=U"]);
            let files =
                Vec::from_iter(asking.listed().await?.iter().map(|it| it.display().to_string()));
            return match resolve(&scratch, "MERGE_HEAD").await? {
                _ if !files.is_empty() => Ok(Verdict::Rejected(Rejection::Conflict(files))),
                Some(_) => {
                    Err(err!(Other, "a hook or the signing refused the merge commit: {error}")
                        .hint("nothing was changed; mend what that says, and land again"))
                }
                None => Err(error.hint("nothing was changed")),
            };
        }
        let merged = Git::new(&scratch).args(["rev-parse", "HEAD"]).commit().await?;
        // The person hears of this before a long check, and not after it.
        if will_move && let Some(checkout) = self.checkout_of_target().await? {
            self.already_written(&checkout, tip, &merged).await?;
        }
        let Some(check) = self.check else { return Ok(Verdict::Passed(merged)) };

        let turn = repository.take_turn().await?;
        fill_submodules(repository, None, &scratch, false).await?;
        drop(turn);
        (self.on_progress)(&format!("running `{}` on the merged result", check.line));
        self.provisions.put_into(&scratch, &repository.path).await?;
        Ok(match check.run(&scratch, &self.provisions.surroundings).await? {
            Some(failure) => {
                Verdict::Rejected(Rejection::Check(format!("`{}` {failure}", check.line)))
            }
            None => Verdict::Passed(merged),
        })
    }

    async fn checkout_of_target(&self) -> Result<Option<PathBuf>> {
        let all = self.repository.all_checkouts().await?;
        let found =
            all.into_iter().find(|it| it.1.as_deref() == Some(self.target) && it.0.exists());
        Ok(found.map(|(path, _)| path))
    }

    /// Fails if going from `tip` to `merged` would touch the person's uncommitted work. Returns the
    /// changed files that are already as they will be, such as those of a git that lost its power.
    async fn already_written(
        &self,
        checkout: &Path,
        tip: &Commit,
        merged: &Commit,
    ) -> Result<Vec<PathBuf>> {
        let changing = self.repository.changed_paths(tip, merged).await?;
        let status = Inspector::around(checkout).await?.status(true).await?;
        let is_dirty = |path: &PathBuf| {
            let is_there = || checkout.join(path).symlink_metadata().is_ok();
            status.iter().any(|it| *path == it.path || (path.starts_with(&it.path) && is_there()))
        };
        let (mut written, mut in_the_way) = (Vec::new(), Vec::new());
        for path in changing.into_iter().filter(is_dirty) {
            let name = path.to_string_lossy();
            let blob = async |revision: String| {
                git(checkout, ["rev-parse", "--verify", &revision]).await.ok()
            };
            let present = git(checkout, ["hash-object", "--", &name]).await.ok();
            let (old, new) =
                (blob(format!("{tip}:{name}")).await, blob(format!("{merged}:{name}")).await);
            match present == new && [old, new].contains(&blob(format!(":0:{name}")).await) {
                true => written.push(path),
                false => in_the_way.push(name.into_owned()),
            }
        }
        if in_the_way.is_empty() {
            return Ok(written);
        }
        let (checkout, files) = (checkout.display(), named_files(&in_the_way));
        Err(err!(
            Conflict,
            "{checkout} has uncommitted changes to {files}, which this would change too"
        )
        .hint("nothing was changed; commit or stash those, and land again"))
    }

    async fn move_target(&self, tip: &Commit, merged: &Commit) -> Result<()> {
        let moving = match self.checkout_of_target().await? {
            Some(checkout) => {
                let written = self.already_written(&checkout, tip, merged).await?;
                if !written.is_empty() {
                    let staging = Git::new(&checkout).args([
                        "update-index",
                        "--add",
                        "--remove",
                        "-z",
                        "--stdin",
                    ]);
                    staging.paths(written).text().await?;
                }
                let options = ["--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore"];
                Git::with_hooks(&checkout).args(["merge"]).args(options).args([merged.as_str()])
            }
            // Unlike other ways to move a branch, this refuses one that is being rebased.
            None => Git::with_hooks(&self.repository.path)
                .args(["fetch", "--quiet", "--no-write-fetch-head", "--no-recurse-submodules", "."])
                .args([format!("{merged}:refs/heads/{}", self.target)]),
        };
        let moved = moving.uninterruptible().text().await;
        match self.repository.contains(&self.tip().await?, merged).await? {
            true => Ok(()),
            false => Err(moved
                .err()
                .unwrap_or_else(|| err!(Conflict, "git did not move {}", self.target))
                .hint(format!("{} was not changed; mend that, and land again", self.target))),
        }
    }
}

/// The first few of some files, for a sentence.
pub fn named_files(files: &[String]) -> String {
    let named = files[..files.len().min(NAMED_FILES)].join(", ");
    match files.len().saturating_sub(NAMED_FILES) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

//! A branch and a checkout of an agent's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use amp_mesh_host::{Home, Lock, files};
use amp_mesh_protocol::{Error, ErrorCode, IoContext, Name, Result};
use serde::{Deserialize, Serialize};

use crate::PROJECT_DIR;
use crate::git::{GIT_ENDS_WITHIN, git};

/// Several others may be ahead, each for as long as git takes.
const TURN_WITHIN: Duration = GIT_ENDS_WITHIN.saturating_mul(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    /// The main checkout.
    repository: PathBuf,
    /// Inside that, because CLIs trust a directory together with all that is below it.
    pub path: PathBuf,
    pub branch: String,
    /// The commit that the branch starts from.
    base: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Cleared {
    Removed,
    /// Why it was left as it is.
    Kept(String),
}

impl Worktree {
    /// Chooses a branch and a place, and creates nothing. Also returns what corresponds to
    /// `directory` there.
    pub async fn plan(directory: &Path, name: &Name) -> Result<(Self, PathBuf)> {
        let facts = ["rev-parse", "--show-toplevel", "--git-common-dir", "HEAD", "--show-prefix"];
        let facts = git(directory, facts).await.map_err(|error| {
            error.hint("a worktree needs a git repository that has a commit; or leave it out")
        })?;
        let mut lines = facts.lines();
        let [top, common, base, prefix] = [(); 4].map(|()| lines.next().unwrap_or_default());
        let common = directory.join(common).canonicalize().cannot("find", Path::new(common))?;
        let main = common.parent().filter(|_| common.ends_with(".git"));
        let repository = main.map_or_else(|| PathBuf::from(top), Path::to_owned);

        let branches =
            git(directory, ["for-each-ref", "--format=%(refname)", "refs/heads"]).await?;
        let exists = |branch: &str| branches.lines().any(|it| it == format!("refs/heads/{branch}"));
        // A branch named `amp` leaves no room for any below it.
        let family = if exists("amp") { "amp-" } else { "amp/" };
        let candidate = |number: u32| {
            let leaf = if number == 1 { name.to_string() } else { format!("{name}-{number}") };
            (format!("{family}{leaf}"), container(&repository).join(leaf))
        };
        let mut number = 1;
        let (branch, path) = loop {
            match candidate(number) {
                (branch, path) if exists(&branch) || path.exists() => number += 1,
                free => break free,
            }
        };
        let inside = path.join(prefix).components().collect();
        Ok((Self { repository, path, branch, base: base.into() }, inside))
    }

    fn record(home: &Home, name: &Name) -> PathBuf {
        home.mailbox(name).path().join("worktree.json")
    }

    pub fn of(home: &Home, name: &Name) -> Result<Option<Self>> {
        files::read_json(&Self::record(home, name))
    }

    pub fn save(&self, home: &Home, name: &Name) -> Result<()> {
        files::write_json(&Self::record(home, name), self)
    }

    /// Creates the checkout unless it exists, with `directory` in it, which git may not track.
    pub async fn check_out(&self, directory: &Path) -> Result<()> {
        let _turn = self.take_turn().await?;
        if !self.path.exists() {
            let reference = format!("refs/heads/{}", self.branch);
            let exists = git(&self.repository, ["show-ref", "--verify", &reference]).await.is_ok();
            let path = self.path.to_string_lossy();
            let add = match exists {
                // Forced, because git remembers a checkout that somebody has deleted.
                true => vec!["worktree", "add", "--force", &path, &self.branch],
                false => vec!["worktree", "add", "-b", &self.branch, &path, &self.base],
            };
            git(&self.repository, add).await?;
        }
        fs::create_dir_all(directory).cannot("create", directory)
    }

    /// Since the branch began.
    pub async fn changes(&self) -> Result<String> {
        crate::diff::changes(&self.path, &self.base).await
    }

    /// Removes the checkout if the branch, which always stays, has everything that is in it.
    pub async fn clear_away(&self) -> Cleared {
        if !self.path.exists() {
            return Cleared::Removed;
        }
        let cleared = async {
            if let Some(reason) = self.unsaved().await? {
                return Ok(Cleared::Kept(reason.into()));
            }
            let _turn = self.take_turn().await?;
            git(&self.repository, ["worktree", "remove", &self.path.to_string_lossy()]).await?;
            Result::<_>::Ok(Cleared::Removed)
        };
        cleared.await.unwrap_or_else(|error| Cleared::Kept(error.message))
    }

    /// Stricter than `git worktree remove`, which deletes all of these but the first.
    async fn unsaved(&self) -> Result<Option<&'static str>> {
        let status = ["status", "--porcelain", "--untracked-files=normal", "--ignored"];
        let status = git(&self.path, status).await?;
        let flags = git(&self.path, ["ls-files", "-v"]).await?;
        Ok(if status.lines().any(|line| !line.starts_with("!!")) {
            Some("it has uncommitted changes")
        } else if !status.is_empty() {
            Some("it has files that git ignores")
        } else if flags.lines().any(|line| !line.starts_with('H')) {
            Some("git was told to overlook some of its files")
        } else if git(&self.path, ["symbolic-ref", "--quiet", "HEAD"]).await.is_err() {
            Some("its commits may be on no branch")
        } else {
            None
        })
    }

    /// git can trip over a checkout that another git is in the middle of adding or removing.
    async fn take_turn(&self) -> Result<Lock> {
        let container = container(&self.repository);
        let ignore = container.join(".gitignore");
        fs::create_dir_all(&container).cannot("create", &container)?;
        if !ignore.exists() {
            fs::write(&ignore, "*\n").cannot("write", &ignore)?;
        }
        let start = Instant::now();
        while start.elapsed() < TURN_WITHIN {
            match Lock::try_take(&container.join(".lock"))? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        let message = format!("another amp has been at {} for too long", container.display());
        Err(Error::new(ErrorCode::Other, message).hint("look for one that is suspended"))
    }
}

fn container(repository: &Path) -> PathBuf {
    repository.join(PROJECT_DIR).join("worktrees")
}

/// What corresponds to `path` outside our worktrees.
pub(crate) fn in_main_checkout(path: &Path) -> PathBuf {
    let translate = |checkout: &Path| {
        let repository = checkout.ancestors().nth(3)?;
        let inside = path.strip_prefix(checkout).ok()?;
        (checkout.parent()? == container(repository)).then(|| repository.join(inside))
    };
    path.ancestors().find_map(translate).unwrap_or_else(|| path.into())
}

//! A branch and a checkout of an agent's own.

mod submodules;
mod unsaved;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use amp_mesh_host::{Home, Lock, files};
use amp_mesh_protocol::{IoContext, Name, Result, err};
use serde::{Deserialize, Serialize};

use crate::PROJECT_DIR;
use crate::git::{GIT_ENDS_WITHIN, git, git_with_stdin};
use crate::repository::Repository;

/// How long to wait for the lock. Several processes may be ahead, each running git.
const TURN_WITHIN: Duration = GIT_ENDS_WITHIN.saturating_mul(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    /// The main checkout.
    repository: PathBuf,
    /// The path is inside the main checkout, because CLIs trust all that is below a trusted folder.
    pub path: PathBuf,
    pub branch: String,
    /// The commit that the branch starts from.
    base: String,
    /// The checkout that it was made from, whose submodules may be ahead of the main one's.
    source: Option<PathBuf>,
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
        Ok((Self { repository, path, branch, base: base.into(), source: Some(top.into()) }, inside))
    }

    /// The name of the file in the agent's mailbox that records its worktree.
    pub const FILE: &str = "worktree.json";

    pub fn of(home: &Home, name: &Name) -> Result<Option<Self>> {
        files::read_json(&home.mailbox(name).path().join(Self::FILE))
    }

    /// Creates the checkout unless it exists, with `directory` in it, which git may not track.
    /// Returns warnings.
    pub async fn check_out(&self, directory: &Path) -> Result<Vec<String>> {
        let _turn = self.take_turn().await?;
        if !self.path.exists() || self.unfinished().exists() {
            let marker = self.discard_if_cut_short().await?;
            if !self.path.exists() {
                self.add(marker).await?;
            }
            files::remove(&self.unfinished())?;
        }
        let sources = Vec::from_iter(self.source.as_deref().into_iter().chain([&*self.repository]));
        let scratch = container(&self.repository).join(".submodule");
        let stale = submodules::fill(&self.path, &sources, &scratch).await?;
        fs::create_dir_all(directory).cannot("create", directory)?;
        let warning = |path: &PathBuf| {
            format!(
                "the submodule {} is left empty, because your checkout lacks its commit; `git \
                 submodule update` fetches that",
                path.display()
            )
        };
        Ok(stale.iter().map(warning).collect())
    }

    /// A file that exists while the checkout is being made, and so outlasts one that was cut short.
    fn unfinished(&self) -> PathBuf {
        self.path.with_added_extension("unfinished")
    }

    async fn add(&self, marker: fs::File) -> Result<()> {
        let reference = format!("refs/heads/{}", self.branch);
        let exists = git(&self.repository, ["show-ref", "--verify", &reference]).await.is_ok();
        let path = self.path.to_string_lossy();
        // Forced twice, because git remembers a deleted checkout, and locks an unfinished one.
        let add = ["worktree", "add", "--force", "--force"].into_iter().chain(match exists {
            true => vec![&*path, &self.branch],
            false => vec!["-b", &self.branch, &path, &self.base],
        });
        // git holds the marker's lock through its stdin, even if it outlives us.
        git_with_stdin(marker.into(), 0, &self.repository, add).await.map(drop)
    }

    /// Waits for the git of an earlier attempt, and deletes the checkout unless that git finished
    /// it. Returns the locked marker.
    async fn discard_if_cut_short(&self) -> Result<fs::File> {
        let path = self.unfinished();
        let marker = fs::File::create(&path).cannot("create", &path)?;
        wait_for(&path, || Ok(marker.try_lock().ok())).await?;
        // git writes the index after the files, and keeps a checkout locked until it is whole.
        let link = fs::read_to_string(self.path.join(".git")).unwrap_or_default();
        let git_dir = link.strip_prefix("gitdir: ").map(|it| self.path.join(it.trim_end()));
        let is_whole = |it: PathBuf| it.join("index").exists() && !it.join("locked").exists();
        if self.path.exists() && !git_dir.is_some_and(is_whole) {
            let remove = ["worktree", "remove", "--force", "--force", &self.path.to_string_lossy()];
            if git(&self.repository, remove).await.is_err() {
                fs::remove_dir_all(&self.path).cannot("remove", &self.path)?;
            }
        }
        Ok(marker)
    }

    async fn open(&self) -> Result<Repository> {
        Repository::at(&self.path).await?.ok_or_else(|| {
            err!(Other, "{} is not a git checkout", self.path.display())
                .hint(format!("what was committed is on the branch {}", self.branch))
        })
    }

    /// The diff since the branch began. Work that no diff can show is named at the end.
    pub async fn changes(&self) -> Result<String> {
        let mut diff = crate::diff::changes(self.open().await?, Some(self.base.clone())).await?;
        let (checkout, branch) = (self.open().await?, &self.branch);
        let elsewhere = format!("HEAD..refs/heads/{branch}");
        let ahead = checkout.git(&["rev-list", "-1", &elsewhere, "--"]).await;
        if ahead.is_ok_and(|it| !it.is_empty()) {
            diff +=
                &format!("note on the checkout: {branch} has commits that are not checked out\n");
        }
        for finding in unsaved::inspect(checkout, &self.repository).await?.hidden {
            diff += &format!("note on the checkout: {finding}\n");
        }
        Ok(diff)
    }

    /// Removes the checkout if the branch, which always stays, has everything that is in it.
    pub async fn clear_away(&self) -> Cleared {
        if !self.path.exists() && !self.unfinished().exists() {
            return Cleared::Removed;
        }
        let cleared = async {
            let _turn = self.take_turn().await?;
            if self.unfinished().exists() {
                self.discard_if_cut_short().await?;
                files::remove(&self.unfinished())?;
            }
            if !self.path.exists() {
                return Ok(Cleared::Removed);
            }
            let report = unsaved::inspect(self.open().await?, &self.repository).await?;
            if let Some(finding) = report.first() {
                return Ok(Cleared::Kept(finding.into()));
            }
            // Without `--force`, git refuses to remove any checkout that has a submodule.
            let force = report.has_submodules.then_some("--force");
            let path = self.path.to_string_lossy();
            git(&self.repository, ["worktree", "remove", &path].into_iter().chain(force)).await?;
            Result::<_>::Ok(Cleared::Removed)
        };
        cleared.await.unwrap_or_else(|error| Cleared::Kept(error.message))
    }

    /// Locks the repository, since git can fail while another git adds or removes a worktree.
    async fn take_turn(&self) -> Result<Lock> {
        let container = container(&self.repository);
        let ignore = container.join(".gitignore");
        fs::create_dir_all(&container).cannot("create", &container)?;
        if !ignore.exists() {
            fs::write(&ignore, "*\n").cannot("write", &ignore)?;
        }
        wait_for(&container, || Lock::try_take(&container.join(".lock"))).await
    }
}

/// Tries to take a lock on `path` until that works.
async fn wait_for<T>(path: &Path, mut try_lock: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < TURN_WITHIN {
        match try_lock()? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    Err(err!(Other, "another amp has kept {} locked for too long", path.display())
        .hint("look for one that is suspended"))
}

fn container(repository: &Path) -> PathBuf {
    repository.join(PROJECT_DIR).join("worktrees")
}

/// What corresponds to `path` outside our worktrees.
pub fn in_main_checkout(path: &Path) -> PathBuf {
    let translate = |checkout: &Path| {
        let repository = checkout.ancestors().nth(3)?;
        let inside = path.strip_prefix(checkout).ok()?;
        (checkout.parent()? == container(repository)).then(|| repository.join(inside))
    };
    path.ancestors().find_map(translate).unwrap_or_else(|| path.into())
}

//! Finds the work that a task, a run, an agent or a branch stands for.

use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Address, AgentState, Commit, ErrorCode, IdPrefix, Name, Result, err};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_tasks::task::{Side, State, Task, Work};
use amp_mesh_workspace::{Place, Repository, Worktree};
use serde::Serialize;

use super::Peer;
use crate::{Context, presence, projects, remote, tasks};

pub struct Source {
    pub repository: Repository,
    pub commit: Commit,
    /// The commit after which the work begins, if that is known.
    pub base: Option<Commit>,
    pub branch: Option<String>,
    /// It may still have as uncommitted changes what `commit` has beyond the branch.
    pub checkout: Option<PathBuf>,
    /// Who has done it, and with which provider.
    pub done_by: Option<(Address, String)>,
    /// The task, if it did not end as done.
    pub unfinished: Option<Box<Task>>,
}

#[derive(Serialize)]
pub struct Diff {
    pub branch: Option<String>,
    pub commit: Commit,
    pub diff: String,
}

impl Source {
    pub async fn find(context: &Context, caller: &Name, here: &Path, word: &str) -> Result<Self> {
        let (word, place) = (word.trim(), Place::of(here).await);
        let agent = async {
            remote::locate(context, &projects::resolve(context, caller, here, &word.parse()?)?)
                .await
        };
        match agent.await {
            Ok(agent) if agent.name.is_agent() => {
                return Self::of_agent(context, caller, agent, place).await;
            }
            Err(error) if error.code == ErrorCode::AmbiguousId => return Err(error),
            _ => {}
        }
        if let Ok(Place { repository, .. }) = &place
            && let Some(commit) =
                repository.tip(word).await?.filter(|_| !word.contains(['~', '^', '@']))
        {
            let author = word.strip_prefix("amp/").and_then(|it| it.parse().ok());
            let (repository, branch, done_by) =
                (repository.clone(), Some(word.into()), author.map(|it| (it, String::new())));
            return Ok(Self {
                repository,
                commit,
                base: None,
                branch,
                checkout: None,
                done_by,
                unfinished: None,
            });
        }
        if word.parse::<IdPrefix>().is_ok() {
            match tasks::find(context, caller, word).await {
                Err(error) if error.code == ErrorCode::UnknownMessage => {}
                found => return Self::of_task(found?.1, place).await,
            }
        }
        // A fresh worker is removed as soon as its task is done.
        let all = tasks::all(context, false).await?;
        if let Some(task) = all.into_iter().rfind(|it| it.to().to_string() == word) {
            return Self::of_task(task, place).await;
        }
        let nowhere = place.err().map(|error| format!(", and {error}")).unwrap_or_default();
        Err(err!(UnknownAddress, "{word:?} is no agent, branch, task or run{nowhere}")
            .hint("`amp ls`, `git branch` and `amp task ls` list those"))
    }

    async fn of_agent(
        context: &Context,
        caller: &Name,
        agent: Address,
        place: Result<Place>,
    ) -> Result<Self> {
        let name = &agent.name;
        if let Some(host) = &agent.host {
            let work = Peer::new(context, host, place?.repository)?
                .fetch(name, None, Work::default())
                .await?;
            return Self::of_work(work, None).await?.ok_or_else(|| {
                err!(InvalidInput, "{agent} has no worktree of this repository")
                    .hint("run this in the one that it works on")
            });
        }
        let Some(worktree) = Worktree::of(&context.home, name)? else {
            return Err(err!(
                InvalidInput,
                "{name} has no worktree, so its work is on no branch of its own"
            )
            .hint(format!("`amp diff {name}` shows what has changed in its directory")));
        };
        let is_at_work = name != caller
            && (presence::glance(context, &agent).await.state == AgentState::Busy
                && !context.tasks(name).list(Some(Side::Worker)).await?.is_empty());
        let commit = match is_at_work {
            true => {
                context.warn(format!(
                    "{name} is in the middle of a task, so only what it has committed counts"
                ));
                worktree.head().await?
            }
            false => worktree.snapshot(name.as_str(), true).await?,
        };
        let provider = Agent::load(&context.home, name)?.reader.label().into();
        let Worktree { repository, path, branch, base, .. } = worktree;
        let (commit, done_by) = (commit.unwrap_or(base.clone()), Some((agent, provider)));
        Ok(Self {
            repository,
            commit,
            base: Some(base),
            branch: Some(branch),
            checkout: Some(path),
            done_by,
            unfinished: None,
        })
    }

    async fn of_task(task: Task, place: Result<Place>) -> Result<Self> {
        let (id, mut work) = (task.id.short(), task.terms.work.clone());
        if task.ending.is_none() {
            return Err(err!(Conflict, "task {id} has not ended")
                .hint(format!("`amp task wait {id}` waits for it")));
        }
        if let Some(host) = task.to().host.as_ref().filter(|_| !task.has_code_here()) {
            return Err(err!(
                InvalidInput,
                "task {id} was done on {host}, and its code has not come here"
            )
            .hint(format!(
                "for that, give it with --worktree, and on {host} allow this host --code"
            )));
        }
        work.repository =
            work.repository.or(place.ok().map(|it| it.repository.path.display().to_string()));
        let unfinished = (task.state() != State::Done).then(|| Box::new(task));
        Self::of_work(work, unfinished).await?.ok_or_else(|| {
            err!(InvalidInput, "task {id} has left no commit")
                .hint("it changed nothing, or was not given with --worktree")
        })
    }

    async fn of_work(work: Work, unfinished: Option<Box<Task>>) -> Result<Option<Self>> {
        let Work { branch, checkout, mut commit, base, repository, done_by } = work;
        let Some(repository) = repository.map(Repository::at) else { return Ok(None) };
        if let Some(branch) = branch.as_ref().filter(|_| commit.is_none()) {
            commit = repository.tip(branch).await?;
        }
        let Some(commit) = commit else { return Ok(None) };
        if !repository.has(&commit).await? {
            return Err(err!(
                InvalidInput,
                "its commit {} is no longer in {}",
                commit.short(),
                repository.path.display()
            )
            .hint("its branch was deleted, and git has cleared the commit away since"));
        }
        let checkout = checkout.map(PathBuf::from);
        Ok(Some(Self { repository, commit, base, branch, checkout, done_by, unfinished }))
    }

    /// What a merge commit calls it.
    pub fn label(&self) -> String {
        self.branch.clone().unwrap_or_else(|| self.commit.short().into())
    }

    /// Without a known base, the work is what the main checkout's commit lacks.
    pub async fn diff(self) -> Result<Diff> {
        let Self { repository, commit, base, branch, .. } = self;
        let base = base.or(repository.resolve("HEAD").await?).unwrap_or(commit.clone());
        let base = repository.fork_point(&base, &commit).await?.unwrap_or(base);
        Ok(Diff { diff: repository.diff(&base, &commit).await?, branch, commit })
    }
}

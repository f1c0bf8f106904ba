//! Finds the work that a task, a run, an agent or a branch stands for.

use std::path::{Path, PathBuf};

use amp_mesh_host::Lock;
use amp_mesh_protocol::{Address, AgentState, Commit, ErrorCode, IdPrefix, Name, Result, err};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_sidecar::checkouts;
use amp_mesh_tasks::task::{Side, State, Task, Work};
use amp_mesh_workspace::{Credit, Place, RUN_PREFIX, Repository, Worktree, named_files};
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
    /// The task that it came of, if it was named by that.
    pub task: Option<Box<Task>>,
}

#[derive(Serialize)]
pub struct Diff {
    pub branch: Option<String>,
    pub commit: Commit,
    pub diff: String,
    /// Says which earlier commits would land with it, and are not in `diff`.
    pub builds_on: Option<String>,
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
            return Self::of_branch(context, caller, repository.clone(), word, commit).await;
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

    /// With what a worker has left uncommitted in the branch's checkout.
    async fn of_branch(
        context: &Context,
        caller: &Name,
        repository: Repository,
        branch: &str,
        tip: Commit,
    ) -> Result<Self> {
        let author = branch.strip_prefix("amp/").and_then(|it| it.parse::<Address>().ok());
        let (mut commit, mut checkout) = (tip, None);
        let _turn = turn_for(&repository, branch).await?;
        if let Some(worktree) = Worktree::of_branch(&repository, branch).await? {
            let has_it = |name: &Name| {
                checkouts::all_of(&context.home, name)
                    .is_ok_and(|all| all.iter().any(|it| it.path == worktree.path))
            };
            let worker = context.directory().agents().into_iter().find(has_it);
            commit = latest(context, caller, worker.as_ref(), &worktree).await?.unwrap_or(commit);
            checkout = Some(worktree.path);
        }
        let (branch, done_by) = (Some(branch.into()), author.map(|it| (it, String::new())));
        Ok(Self { repository, commit, base: None, branch, checkout, done_by, task: None })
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
        refuse_failed_work(context, name, &worktree).await?;
        let _turn = worktree.repository.take_turn().await?;
        let commit = latest(context, caller, Some(name), &worktree).await?;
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
            task: None,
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
        Self::of_work(work, Some(Box::new(task))).await?.ok_or_else(|| {
            err!(InvalidInput, "task {id} has left no commit")
                .hint("it changed nothing, or was not given with --worktree")
        })
    }

    async fn of_work(work: Work, task: Option<Box<Task>>) -> Result<Option<Self>> {
        let Work { branch, checkout, mut commit, base, repository, done_by, .. } = work;
        let Some(repository) = repository.map(Repository::at) else { return Ok(None) };
        if let Some(branch) = branch.as_ref() {
            // The person may have changed a branch that is only for this task or run.
            let is_its_own =
                branch.get("amp/".len()..).is_some_and(|it| it.starts_with(RUN_PREFIX))
                    || task.as_ref().is_some_and(|it| branch.contains(&format!("-{:.6}", it.id)));
            let (credit, _turn) = (Credit::of(branch), turn_for(&repository, branch).await?);
            let latest = match (Worktree::of_branch(&repository, branch).await?, &commit) {
                (Some(worktree), Some(commit)) if !is_its_own => {
                    Some(worktree.with_submodules(commit.clone(), credit).await?)
                }
                (Some(worktree), _) => worktree.snapshot(credit, true).await?,
                (None, Some(_)) if !is_its_own => None,
                (None, _) => repository.tip(branch).await?,
            };
            commit = match (commit, latest) {
                (Some(commit), Some(latest))
                    if repository
                        .changed_paths(&commit, &latest)
                        .await
                        .is_ok_and(|it| it.is_empty()) =>
                {
                    Some(commit)
                }
                (commit, latest) => latest.or(commit),
            };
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
        Ok(Some(Self { repository, commit, base, branch, checkout, done_by, task }))
    }

    /// What a merge commit calls it.
    pub fn label(&self) -> String {
        self.branch.clone().unwrap_or_else(|| self.commit.short().into())
    }

    /// A sentence about the commits that the work builds on and that `target` lacks, if there are any.
    pub(super) async fn earlier_work(&self, target: &Commit) -> Result<Option<String>> {
        let Some(base) = &self.base else { return Ok(None) };
        let subjects = self.repository.subjects(target, base).await?;
        let subjects = Vec::from_iter(subjects.iter().map(|it| format!("{it:?}")));
        Ok((!subjects.is_empty()).then(|| {
            format!(
                "this builds on earlier commits, which land with it: {}",
                named_files(&subjects)
            )
        }))
    }

    /// Without a known base, the work is what the main checkout's commit lacks.
    pub async fn diff(self) -> Result<Diff> {
        let head = self.repository.resolve("HEAD").await?.unwrap_or(self.commit.clone());
        let builds_on = self.earlier_work(&head).await?;
        let Self { repository, commit, base, branch, .. } = self;
        let base = base.unwrap_or(head);
        let base = repository.fork_point(&base, &commit).await?.unwrap_or(base);
        Ok(Diff { diff: repository.diff(&base, &commit).await?, branch, commit, builds_on })
    }
}

/// Keeps the checkout of one of amp's branches from being removed while it is read.
async fn turn_for(repository: &Repository, branch: &str) -> Result<Option<Lock>> {
    match branch.starts_with("amp/") && repository.checkouts().exists() {
        true => repository.take_turn().await.map(Some),
        false => Ok(None),
    }
}

/// Fails while an agent's checkout still has the code of a run or a task that was not done.
async fn refuse_failed_work(context: &Context, name: &Name, worktree: &Worktree) -> Result<()> {
    let (Some(way_back), repository) = (&worktree.returns_to, &worktree.repository) else {
        return Ok(());
    };
    let Some(left_at) = way_back.left_at.clone().or(worktree.head().await?) else { return Ok(()) };
    if repository.changed_paths(&way_back.head, &left_at).await?.is_empty() {
        return Ok(());
    }
    for task in tasks::all(context, false).await?.iter().rev() {
        let Some((ending, commit)) = task.ending.as_ref().zip(task.terms.work.commit.as_ref())
        else {
            continue;
        };
        if !task.caller.address.name.is_team()
            && repository.contains(commit, &left_at).await == Ok(true)
        {
            let (id, phrase) = (task.id.short(), ending.cause.phrase());
            return match task.state() {
                State::Done => Ok(()),
                _ => Err(err!(
                    Conflict,
                    "the checkout of {name} has the code of task {id}, which {phrase}"
                )
                .hint(format!(
                    "name a task that it has done, or {} for all that it has",
                    worktree.branch
                ))),
            };
        }
    }
    Ok(())
}

/// Whether an agent of this host is in the middle of a task.
pub(super) async fn is_at_work(context: &Context, name: &Name) -> Result<bool> {
    Ok(presence::glance(context, &name.clone().into()).await.state == AgentState::Busy
        && !context.tasks(name).list(Some(Side::Worker)).await?.is_empty())
}

/// A commit of all that is in a worktree, unless its `worker` is still changing that.
async fn latest(
    context: &Context,
    caller: &Name,
    worker: Option<&Name>,
    worktree: &Worktree,
) -> Result<Option<Commit>> {
    if let Some(name) = worker.filter(|it| *it != caller)
        && is_at_work(context, name).await?
    {
        context.warn(format!(
            "{name} is in the middle of a task, so only what it has committed counts"
        ));
        return worktree.head().await;
    }
    worktree.snapshot(Credit::of(worker.map_or(worktree.branch.as_str(), Name::as_str)), true).await
}

//! The git work that a team's agenda asks for.

use std::path::PathBuf;

use amp_mesh_protocol::{ErrorCode, MessageId, Name, Result};
use amp_mesh_sidecar::checkouts;
use amp_mesh_tasks::task::Work;
use amp_mesh_team::code::{Collecting, Shipped, Shipping};
use amp_mesh_team::pipeline::{Gathered, Gathering};
use amp_mesh_workspace::{Credit, RUN_PREFIX, Repository, Unresolved, Worktree, named_files};

use super::Peer;
use super::source::is_at_work;
use crate::Context;
use crate::team::caller_setup::CallerSetup;

/// Sends a job's code to its worker's host, if the worker is to have any.
pub async fn ship(context: &Context, shipping: &Shipping) -> Result<Option<Shipped>> {
    let Shipping { start, host, worker, .. } = shipping;
    let start = match (start, worker) {
        (None, Err(setup)) => {
            let here = PathBuf::from(CallerSetup::load(&context.home, *setup)?.here);
            super::start(&here, None).await?
        }
        (start, _) => start.clone(),
    };
    let Some(mut start) = start else { return Ok(None) };
    let (from, is_promised) = (start.repository.clone(), !start.commits.is_empty());
    let peer = Peer::new(context, host, Repository::at(&from))?;
    let is_wanted = match worker {
        _ if !start.commits.is_empty() => true,
        Ok(standing) => {
            (start.commits, start.joins_own_work) = (vec![start.since.clone()], true);
            peer.has_agent(standing).await?
        }
        Err(setup) => CallerSetup::load(&context.home, *setup)?.placement.wants_worktree(),
    };
    if !is_wanted {
        return Ok(None);
    }
    match peer.require_right().await {
        // No earlier work has to reach it, so the worker goes by its own directory.
        Err(error) if error.code == ErrorCode::NotAllowed && !is_promised => Ok(None),
        Err(error) => Err(error),
        Ok(()) => peer.send(&start).await.map(|start| Some(Shipped { from, start })),
    }
}

pub async fn collect(context: &Context, collecting: &Collecting) -> Result<Work> {
    let Collecting { attempt, worker, work, into, .. } = collecting.clone();
    match (&worker.host, into) {
        (None, _) => collect_here(context, &worker.name, Some(attempt), work, None).await,
        (Some(host), Some(into)) => {
            Peer::new(context, host, Repository::at(into))?
                .fetch(&worker.name, Some(attempt), work)
                .await
        }
        (Some(_), None) => Ok(Work::default()),
    }
}

/// Commits what `worker` has left of a task, unless `work` has its commit. With `only_in`, work in any
/// other repository counts as none, and the paths in `work` are not believed.
pub(super) async fn collect_here(
    context: &Context,
    worker: &Name,
    task: Option<MessageId>,
    work: Work,
    only_in: Option<&Repository>,
) -> Result<Work> {
    if work.commit.is_some() {
        return Ok(work);
    }
    let home = &context.home;
    let separate = task.map(|id| checkouts::for_task(home, worker, id)).transpose()?.flatten();
    // The worker's own sidecar may have got there first.
    if let Some(id) = task.filter(|_| home.mailbox(worker).path().exists())
        && let Ok(ended) = context.tasks(worker).get(id).await
        && ended.terms.work.commit.is_some()
        && only_in.is_none_or(|it| ended.terms.work.repository.as_deref() == it.path.to_str())
    {
        return Ok(ended.terms.work);
    }
    let of_removed = || {
        let repository = only_in.cloned().or(work.repository.as_ref().map(Repository::at))?;
        Some(Worktree::found(repository, PathBuf::new(), work.branch.clone()?, work.base.clone()?))
    };
    let worktree = separate.or(Worktree::of(home, worker)?).or_else(of_removed);
    let Some(worktree) = worktree.filter(|it| only_in.is_none_or(|only| it.repository == *only))
    else {
        return Ok(Work::default());
    };
    let (commit, branch) = match task.is_none() && is_at_work(context, worker).await? {
        false => worktree.save(Credit::of(worker.as_str()), &[]).await?.unzip(),
        true => (worktree.head().await?, Some(worktree.branch.clone())),
    };
    let repository = Some(worktree.repository.path.display().to_string());
    Ok(Work { commit, branch, repository, base: Some(worktree.base), ..work })
}

/// Merges a run's work onto the run's branch, and deletes the branches of its steps.
pub async fn gather(Gathering { root, code, branches, .. }: &Gathering) -> Result<Gathered> {
    let repository = Repository::at(&code.repository);
    let (first, others) = code.commits.split_first().unwrap_or((&code.since, &[]));
    let merged = repository.merge(first, others).await?;
    let branch = repository.keep(&merged.commit, &format!("{RUN_PREFIX}{root:.6}")).await?;
    repository.delete_gathered(branches).await?;
    let Unresolved { marked, unmarked } =
        repository.unresolved(&merged.commit, &code.since).await?;
    let what = named_files(&[marked, unmarked].concat());
    let conflicts = (!what.is_empty()).then(|| {
        format!(
            "The steps' work conflicts, and no later step has resolved that: {what}. The conflict is \
             committed on {branch}, and `amp handoff developer 'Resolve it.' --base {branch}` gives it \
             to a worker."
        )
    });
    let (commit, base) = (Some(merged.commit), Some(code.since.clone()));
    let work = Work {
        branch: Some(branch),
        commit,
        base,
        repository: Some(code.repository.clone()),
        ..Work::default()
    };
    Ok(Gathered { work, conflicts })
}

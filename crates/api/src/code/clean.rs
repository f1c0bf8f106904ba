//! Clears away finished workers, and the branches and checkouts that hold nothing unlanded.

use std::path::Path;

use amp_mesh_host::{Lifecycle, Phase};
use amp_mesh_protocol::{Name, Result};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_sidecar::checkouts;
pub use amp_mesh_workspace::Ignored;
use amp_mesh_workspace::{InUse, Place, Replica, Repository, Swept};
use serde::Serialize;

use crate::{Context, agents, failed_workers};

#[derive(Default, Serialize)]
pub struct Cleaned {
    pub workers: Vec<Name>,
    #[serde(flatten)]
    pub swept: Swept,
}

/// Cleans the repository of `here`, and those that other hosts have sent. Outside any repository, all
/// finished workers are removed.
pub async fn clean(
    context: &Context,
    here: &Path,
    ignored: Ignored,
    is_dry_run: bool,
) -> Result<Cleaned> {
    context.broker().info().await?;
    let own = Place::of(here).await.ok().map(|it| it.repository);
    let replicas = Replica::all(&context.home)?.into_iter().map(|it| it.repository);
    let (repositories, mut cleaned) =
        (Vec::from_iter(own.clone().into_iter().chain(replicas)), Cleaned::default());
    for name in context.directory().agents() {
        let directory = Agent::load(&context.home, &name)
            .ok()
            .and_then(|it| it.directory())
            .unwrap_or_default();
        let is_meant =
            own.is_none() || repositories.iter().any(|it| directory.starts_with(&it.path));
        if is_meant && is_finished(context, &name).await {
            if !is_dry_run {
                remove(context, &name).await?;
            }
            cleaned.workers.push(name);
        }
    }
    for repository in repositories {
        let Swept { branches, checkouts, kept } =
            sweep(context, &repository, &cleaned.workers, ignored, is_dry_run).await?;
        cleaned.swept.branches.extend(branches);
        cleaned.swept.checkouts.extend(checkouts);
        cleaned.swept.kept.extend(kept);
        let replica = Replica::around(&context.home, &repository).filter(Replica::is_at_rest);
        if let Some(replica) = replica.filter(|_| !is_dry_run)
            && replica.delete_if_empty().await?
        {
            cleaned.swept.checkouts.push(repository.path);
        }
    }
    Ok(cleaned)
}

/// Whether it was hired for a task, and has nothing more to do.
pub(super) async fn is_finished(context: &Context, name: &Name) -> bool {
    let Ok(Some(life)) = Lifecycle::of(&context.home, name) else { return false };
    let is_to_begin =
        matches!(life.phase, Phase::AwaitingTask | Phase::AwaitingApproval | Phase::Launching);
    life.was_hired
        && !is_to_begin
        && (life.phase == Phase::Finished
            || failed_workers::is_unused(context, name).await == Ok(true))
}

/// Its own sidecar may be removing it at the same moment.
pub(super) async fn remove(context: &Context, name: &Name) -> Result<()> {
    match agents::remove(context, name).await {
        Err(_) if context.directory().lacks(name) => Ok(()),
        removed => removed.map(drop),
    }
}

/// What the agents that are `gone` work in is swept too.
pub(super) async fn sweep(
    context: &Context,
    repository: &Repository,
    gone: &[Name],
    ignored: Ignored,
    is_dry_run: bool,
) -> Result<Swept> {
    let in_use = || {
        let mut in_use = InUse::default();
        for name in context.directory().list()?.iter().filter(|it| !gone.contains(it)) {
            in_use
                .directories
                .extend(Agent::load(&context.home, name).ok().and_then(|it| it.directory()));
            for worktree in checkouts::all_of(&context.home, name)? {
                in_use.directories.push(worktree.path);
                in_use
                    .branches
                    .extend((worktree.repository == *repository).then_some(worktree.branch));
            }
        }
        // The person may have gone into a checkout to look at it.
        in_use.directories.extend(crate::here());
        Ok(in_use)
    };
    repository.sweep(in_use, ignored, is_dry_run).await
}

//! A worker whose task has failed is kept for the person to look at, until its place is needed.

use amp_mesh_host::Lifecycle;
use amp_mesh_protocol::{Address, AgentState, Name, Result};
use amp_mesh_tasks::task::Side;

use crate::{Context, agents, presence, verbs};

/// Removes the one that failed longest ago, among those that have no other work, and says so. Its
/// task, its mail in the log, its branch and any checkout with unsaved work stay.
/// With `only_of`, it must be a worker that this agent has hired.
pub(crate) async fn make_room(
    context: &Context,
    only_of: Option<&Address>,
) -> Result<Option<String>> {
    let failed_at = |name: Name| {
        let parent = context.directory().card(&name).ok()?.lineage?.parent;
        only_of.is_none_or(|by| parent.is_some_and(|it| it.address == *by)).then_some(())?;
        Some((Lifecycle::of(&context.home, &name).ok()??.kept_since?, name))
    };
    let mut failed = Vec::from_iter(context.directory().agents().into_iter().filter_map(failed_at));
    failed.sort();
    for (_, name) in failed {
        if is_unused(context, &name).await == Ok(true) {
            let kept = agents::remove(context, &name).await?;
            let kept = kept.map(|(it, _)| format!("; its checkout stays at {}", it.path.display()));
            let kept = kept.unwrap_or_default();
            return Ok(Some(format!(
                "{name}, whose task had failed, was removed to stay within spawn.max_agents{kept}"
            )));
        }
    }
    Ok(None)
}

pub(crate) async fn is_unused(context: &Context, name: &Name) -> Result<bool> {
    let (mut tasks, state) =
        (context.tasks(name), presence::local(context, name, false).await?.state);
    Ok(!matches!(state, AgentState::Busy | AgentState::Draft)
        && tasks.list(Some(Side::Worker)).await?.is_empty()
        && tasks.list(Some(Side::Caller)).await?.is_empty()
        && verbs::refuse_with_mail(context, name).await.is_ok())
}

//! Ending all of amp on this host.

use std::time::Duration;

use amp_mesh_host::{Lock, Process};
use amp_mesh_protocol::{Name, Result};
use amp_mesh_sidecar::agent::Agent;
use tokio::task::JoinSet;

use crate::agents;
use crate::context::Context;

const BROKER_ENDS_WITHIN: Duration = Duration::from_secs(3);

/// Returns the agents that were running. If a program cannot be ended, all else is ended first.
pub async fn shut_down(context: &Context) -> Result<Vec<Name>> {
    let stopped = end_all(context).await?;
    // Agents that cannot be listed may still run. A home that has had no broker has none.
    if context.home.broker_lock().exists() {
        context.directory().list()?;
    }
    for name in context.directory().agents() {
        agents::to_end(&context.home, &name)?;
    }
    Ok(stopped)
}

async fn end_all(context: &Context) -> Result<Vec<Name>> {
    let home = &context.home;
    let mut running = context.directory().agents();
    running.retain(|name| home.mailbox(name).is_running());
    let owners = context.directory().names().into_iter().map(|name| home.mailbox(&name).lock());
    let mut locks = owners.chain([home.broker_lock(), home.standby_lock(), home.web_lock()]);
    if running.is_empty() && locks.all(|lock| Lock::holder(&lock).is_none()) {
        return Ok(running);
    }
    // In the order that `agents::stop` explains.
    end(context, &running, |agent| agent.recipe.is_some()).await;
    context.broker().down().await?;
    end(context, &running, |agent| agent.recipe.is_none()).await;
    // A foreman may have launched its worker meanwhile.
    let slipped_through = |agent: &Agent| agent.recipe.is_some() && agent.live_binding().is_some();
    end(context, &context.directory().agents(), slipped_through).await;

    let broker = Vec::from_iter(Lock::holder(&home.broker_lock()));
    if !Process::all_gone(&broker, BROKER_ENDS_WITHIN).await {
        Process::end_all(&broker, BROKER_ENDS_WITHIN).await;
    }
    Ok(running)
}

async fn end(context: &Context, names: &[Name], which: fn(&Agent) -> bool) {
    let mut ending = JoinSet::new();
    for name in names {
        if let Some(agent) = Agent::load(&context.home, name).ok().filter(which) {
            let (home, name) = (context.home.clone(), name.clone());
            ending.spawn(async move { agents::end(&home, &name, &agent).await });
        }
    }
    ending.join_all().await;
}

//! Adjusting the brakes of an agent on any host, for the commands and tools that share that.

use amp_mesh_mailbox::brakes::{Adjustment, Braking};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, Name, Result, Timestamp, err};
use serde_json::{Value, json};

use crate::{Context, remote};

pub async fn adjust(
    context: &Context,
    agent: &Address,
    adjustments: &[Adjustment],
) -> Result<Braking> {
    match remote::locate(context, agent).await? {
        Address { name, host: None } => context.mailbox(&name).brakes(adjustments).await,
        Address { name, host: Some(host) } => {
            remote::call(context, &host, Call::Brakes { name, adjustments: adjustments.into() })
                .await
        }
    }
}

/// An agent may pause itself and those that it has spawned. Only the person lifts a pause.
pub async fn pause(
    context: &Context,
    caller: &Name,
    agent: &Address,
    since: Timestamp,
) -> Result<Braking> {
    agent.name.require_agent()?;
    let card = context.directory().find(&remote::locate(context, agent).await?)?;
    if card.host.is_none() {
        context.directory().require_agent(&card.name)?;
    }
    let parent = card.lineage.as_ref().and_then(|it| it.parent.as_ref());
    let is_child = card.host.is_none() && parent.is_some_and(|it| it.address.is_local(caller));
    if !(caller.is_me() || card.party().address.is_local(caller) || is_child) {
        let cause = "can pause only itself and the agents that it has spawned here";
        let error = err!(NotAllowed, "\"{caller}\" {cause}");
        return Err(error.hint("ask the person with `amp send me TEXT`"));
    }
    adjust(context, agent, &[Adjustment::Pause(since)]).await
}

pub fn keys(agent: &Address, braking: &Braking) -> Value {
    let Braking { engaged, limits, turns_used, depth, held } = braking;
    json!({
        "name": agent, "brakes": engaged, "held": held, "rate": limits.rate, "turns": limits.turns,
        "turns_used": turns_used, "chain": depth, "chain_limit": limits.chain,
    })
}

use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Name, Result};
use amp_mesh_sidecar::adoption::Candidate;
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_sidecar::programs;

use super::adopt;
use crate::agents::{self, Launch};
use crate::arguments::parsed;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    let mut agent = Agent::load(&context.home, &name)?;
    let mut mailbox = context.mailbox(&name);
    // An agent whose store cannot be read would run, and never get or send a message.
    mailbox.counts().await?;
    let state = mailbox.presence(false).await?.state;
    if matches!(state, AgentState::Stopped | AgentState::Exited) {
        if agent.recipe.is_some() {
            let launch = Launch::prepare(context, &name, &agent).await?;
            agents::stop(context, &name).await?;
            launch.run(context, &name, &mut agent).await?;
        } else {
            let candidate = same_pane(context, &name, &agent).await?;
            context.broker().stop(&name).await?;
            agents::bind(context, &name, &mut agent, candidate.bind().await?).await?;
        }
    }
    agents::announce(context, &name).await;
    Ok(())
}

/// amp did not start an adopted program and cannot start it again, but the person may have.
async fn same_pane(context: &Context, name: &Name, agent: &Agent) -> Result<Candidate> {
    let gone = || {
        Error::new(ErrorCode::Conflict, format!("\"{name}\" was adopted, and its pane is gone"))
            .hint(format!("`amp inbox {name}` lists its mail; `amp rm {name}` frees the name"))
    };
    let binding = agent.binding.as_ref().ok_or_else(gone)?;
    let pane = &binding.pane;
    let candidate =
        Candidate::find(&context.home, &pane.tmux, &pane.id).await.map_err(|_| gone())?;
    if !candidate.is_in(pane) || candidate.owner().is_some_and(|owner| owner != name) {
        return Err(gone());
    }
    if programs::is_interactive_shell(&candidate.arguments()) && !binding.is_shell {
        return Err(adopt::shell_in(&pane.id));
    }
    Ok(candidate)
}

use crate::arguments::parsed;
use amp_mesh_api::context::Context;
use amp_mesh_api::{agents, rights};
use amp_mesh_mailbox::brakes::{Adjustment, Brake};
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Name, Result};
use amp_mesh_providers::programs;
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_sidecar::launch::adoption::Candidate;
use amp_mesh_sidecar::tmux::Tmux;

use super::adopt;
use super::announce::announce;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
    /// Where an adopted agent's program runs now, if not in its old pane
    #[arg(long, value_name = "%N")]
    pane: Option<String>,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    let mut agent = Agent::load(&context.home, &name)?;
    let mut mailbox = context.mailbox(&name);
    // An agent whose store cannot be read would run, and never get or send a message.
    mailbox.counts().await?;
    let state = mailbox.presence(false).await?.state;
    let ended = matches!(state, AgentState::Stopped | AgentState::Exited);
    if args.pane.is_some() && (agent.recipe.is_some() || !ended) {
        let message = "--pane is for an adopted agent that has stopped";
        return Err(Error::new(ErrorCode::Conflict, message)
            .hint(format!("`amp why {name}` shows its state")));
    }
    if ended {
        rights::check_resume(context, &name, &agent)?;
        if agent.recipe.is_some() {
            agents::revive(context, &name).await?;
        } else {
            agents::note_restart(context, &name).await?;
            let candidate = restarted(context, &name, &agent, args.pane.as_deref()).await?;
            rights::check_adoption(context, &name, &agent.reader, candidate.arguments())?;
            agents::stop(context, &name).await?;
            agents::bind(context, &name, &mut agent, candidate.bind().await?).await?;
        }
    }
    // It is the word that comes to mind after `amp pause`.
    if mailbox.brakes(&[]).await?.engaged.contains(&Brake::Paused) && context.caller()?.is_me() {
        mailbox.brakes(&[Adjustment::Release]).await?;
    }
    announce(context, &name).await;
    Ok(())
}

/// amp did not start an adopted program and cannot start it again, but the person may have.
async fn restarted(
    context: &Context,
    name: &Name,
    agent: &Agent,
    pane: Option<&str>,
) -> Result<Candidate> {
    let candidate = match pane {
        Some(pane) => {
            Candidate::find(&context.home, &Tmux::usable(&context.config).await?, pane).await?
        }
        None => same_pane(context, agent).await.ok_or_else(|| {
            Error::new(ErrorCode::Conflict, format!("\"{name}\" was adopted, and its pane is gone"))
                .hint(format!(
                    "start it in another and run `amp resume {name} --pane %N`, or free the name \
                     with `amp rm {name}`"
                ))
        })?,
    };
    if let Some(owner) = candidate.owner().filter(|owner| *owner != name) {
        return Err(adopt::taken(candidate.pane_id(), owner));
    }
    let was_shell = agent.binding.as_ref().is_some_and(|binding| binding.is_shell);
    if programs::is_interactive_shell(&candidate.arguments()) && !was_shell {
        return Err(adopt::shell_in(candidate.pane_id()));
    }
    Ok(candidate)
}

async fn same_pane(context: &Context, agent: &Agent) -> Option<Candidate> {
    let pane = &agent.binding.as_ref()?.pane;
    let candidate = Candidate::find(&context.home, &pane.tmux, &pane.id).await.ok()?;
    candidate.is_in(pane).then_some(candidate)
}

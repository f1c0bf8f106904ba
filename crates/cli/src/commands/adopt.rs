use crate::arguments::parsed;
use crate::options::ReaderArgs;
use amp_mesh_api::context::Context;
use amp_mesh_api::spec::ReaderOptions;
use amp_mesh_api::{agents, presence, rights};
use amp_mesh_host::Consent;
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};
use amp_mesh_providers::programs;
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_sidecar::launch::adoption::Candidate;
use amp_mesh_sidecar::tmux::Tmux;

use super::announce::announce;
use crate::help::with_providers;

#[derive(clap::Args)]
#[command(
    after_help = with_providers("An adopted CLI has none of amp's hooks or MCP tools, and answers with `amp reply`.

Example:
  amp adopt coder --pane %7 --provider {first}")
)]
pub(crate) struct Args {
    /// Letters, digits, `-` and `_`
    #[arg(value_parser = parsed::<Name>)]
    name: Name,
    /// The pane's id, as `tmux list-panes -a` shows it
    #[arg(long, value_name = "%N")]
    pane: String,
    #[command(flatten)]
    reader: ReaderArgs,
}

pub(crate) async fn run(context: &Context, Args { name, pane, reader }: Args) -> Result<()> {
    let tmux = Tmux::usable(&context.config).await?;
    let candidate = Candidate::find(&context.home, &tmux, &pane).await?;
    let reader = ReaderOptions::from(reader);
    let explicit = reader.idle.is_some();
    let reader = reader.into_reader(|| {
        candidate.guess_provider(&context.home).ok_or_else(|| {
            Error::new(ErrorCode::Usage, format!("cannot tell what runs in the pane {pane}"))
                .hint("give --provider, or --idle with a regex for its prompt")
        })
    })?;
    let raw = reader.load(&context.home)?.is_raw();
    if programs::is_interactive_shell(&candidate.arguments()) && !raw {
        if !explicit {
            return Err(shell_in(&pane));
        }
        agents::warn_of_a_shell(context);
    }

    rights::check_adoption(context, &name, &reader, candidate.arguments())?;

    let mut agent = Agent { reader, recipe: None, binding: None };
    match candidate.owner() {
        // Its program was started again in the same pane, which is a resume.
        Some(owner) if *owner == name && presence::is_offline(context, &name) => {
            if context.directory().card(&name)?.raw != raw {
                return Err(Error::new(ErrorCode::Conflict, "--raw must stay as it was")
                    .hint(format!("`amp rm {name}` first")));
            }
            rights::check_resume(context, &name, &agent)?;
            context.broker().stop(&name).await?;
            agents::bind(context, &name, &mut agent, candidate.bind().await?).await?;
        }
        Some(owner) => return Err(taken(&pane, owner)),
        None => {
            let caller = context.caller()?;
            if !caller.is_me() && context.config.spawn.by_agents == Consent::Ask {
                let message = "new agents need the person's approval, and this one runs already";
                return Err(Error::new(ErrorCode::NotAllowed, message)
                    .hint("ask them to adopt it, or use `amp spawn`"));
            }
            context.broker().register(&name, raw, &caller.into()).await?;
            let bound =
                async { agents::bind(context, &name, &mut agent, candidate.bind().await?).await };
            if let Err(error) = bound.await {
                let _ = agents::stop(context, &name).await;
                let _ = context.broker().remove(&name).await;
                return Err(error);
            }
        }
    }
    announce(context, &name).await;
    Ok(())
}

pub(super) fn shell_in(pane: &str) -> Error {
    Error::new(ErrorCode::Conflict, format!("the pane {pane} is at a shell, which would run mail"))
        .hint("start the agent's CLI there first")
}

pub(super) fn taken(pane: &str, owner: &Name) -> Error {
    Error::new(ErrorCode::Conflict, format!("the pane {pane} already belongs to \"{owner}\""))
        .hint(format!("`amp stop {owner}` lets go of it"))
}

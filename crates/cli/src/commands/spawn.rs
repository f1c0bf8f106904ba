use amp_mesh_crew::profile::Library;
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};

use super::attach;
use crate::arguments::{ReaderArgs, parsed};
use crate::context::{Context, here};
use crate::recruit::{Placement, Recruit, Wish};
use crate::{agents, print};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp spawn coder --provider claude
  amp spawn lead --profile supervisor --attach
  amp spawn reviewer --provider codex --dir ../api -- --search
  amp spawn py --idle '^>>>$' --raw -- python3")]
#[command(mut_arg("model", |model| model.conflicts_with("idle")))]
pub(crate) struct Args {
    /// Letters, digits, `-` and `_`
    #[arg(value_parser = parsed::<Name>)]
    name: Name,
    #[command(flatten)]
    reader: ReaderArgs,
    /// Its prompt, tools and more (see `amp profile ls`)
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    #[command(flatten)]
    placement: Placement,
    /// Go to the pane once it is running
    #[arg(long)]
    attach: bool,
    /// Arguments for the provider's CLI or, with --idle, the whole command
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let Args { name, reader, profile, placement, attach, arguments } = args;
    let (caller, here) = (context.caller()?, here()?);
    let library = Library { home: &context.home, here: &here };
    let profile = profile.map(|profile| library.find(&profile)).transpose()?;
    let wish = Wish { name: name.clone(), profile, reader, placement, arguments };
    let recruit = Recruit::plan(context, &caller, &here, wish).await?;
    print::warnings(&recruit.warnings);
    if recruit.needs_approval(context)? {
        recruit.hire(context, None).await?;
        agents::announce(context, &name).await;
        let message = format!("{name} starts once the person has approved it");
        return Err(Error::new(ErrorCode::TimedOut, message).hint("you will be told either way"));
    }
    recruit.start(context).await?;
    agents::announce(context, &name).await;
    if attach { attach::attach(context, &name).await } else { Ok(()) }
}

use std::path::PathBuf;

use amp_mesh_protocol::{Error, ErrorCode, IoContext, Name, Result};
use amp_mesh_sidecar::agent::{Agent, Recipe};
use amp_mesh_sidecar::programs;
use amp_mesh_sidecar::provider::Provider;

use super::attach;
use crate::agents;
use crate::arguments::{ReaderArgs, parsed};
use crate::context::Context;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp spawn coder --provider claude
  amp spawn reviewer --provider codex --dir ../api -- --search
  amp spawn py --idle '^>>>$' --raw -- python3")]
pub(crate) struct Args {
    /// Letters, digits, `-` and `_`
    #[arg(value_parser = parsed::<Name>)]
    name: Name,
    #[command(flatten)]
    reader: ReaderArgs,
    /// The directory to work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The model that the provider's CLI should use
    #[arg(long, conflicts_with = "idle")]
    model: Option<String>,
    /// Set a variable, on top of your own environment
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,
    /// Go to the pane once it is running
    #[arg(long)]
    attach: bool,
    /// Arguments for the provider's CLI or, with --idle, the whole command
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("use KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let Args { name, reader, dir, model, variables, attach, arguments } = args;
    let reader = reader.into_reader(|| default_provider(context, &name, &arguments))?;
    super::provider::offer_setup(context, &reader.load(&context.home)?).await?;
    let directory = dir.unwrap_or_else(|| ".".into());
    let directory = directory.canonicalize().cannot("work in", &directory)?;
    let recipe = Recipe { arguments, model, directory, variables, role: Default::default() };
    agents::spawn(context, &name, Agent { reader, recipe: Some(recipe), binding: None }).await?;
    agents::announce(context, &name).await;
    if attach { attach::attach(context, &name).await } else { Ok(()) }
}

/// The provider that the agent is named after, else the first whose CLI is installed.
fn default_provider(context: &Context, name: &Name, arguments: &[String]) -> Result<String> {
    let directory = context.home.providers();
    let names = Provider::names(&directory);
    let installed = |name: &&String| {
        let program =
            Provider::load(name, &directory).ok().and_then(|it| Some(PathBuf::from(it.program()?)));
        program.is_some_and(|program| programs::find(&program, None).is_some())
    };
    let namesake = names.iter().find(|provider| *provider == name.as_str());
    // A command after `--` was surely not meant as a prompt for whichever CLI we find.
    let looks_like_a_command = arguments.first().is_some_and(|word| !word.starts_with('-'));
    let found = namesake.or_else(|| names.iter().find(installed).filter(|_| !looks_like_a_command));
    found.cloned().ok_or_else(|| {
        Error::new(ErrorCode::Usage, "say what kind of program this is").hint(format!(
            "give --provider ({}), or --idle with a regex for its prompt",
            names.join(", ")
        ))
    })
}

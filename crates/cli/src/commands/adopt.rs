use amp_mesh_api::{Context, adoption};
use amp_mesh_protocol::{Name, Result};

use super::verbs::announce;
use crate::help::with_providers;
use crate::options::ReaderArgs;

#[derive(clap::Args)]
#[command(
    after_help = with_providers("An adopted CLI has none of amp's hooks or MCP tools, and answers with `amp reply`.

Example:
  amp adopt coder --pane %7 --provider {first}")
)]
pub(crate) struct Args {
    /// Letters, digits, `-` and `_`
    name: Name,
    /// The pane's id, as `tmux list-panes -a` shows it
    #[arg(long, value_name = "%N")]
    pane: String,
    #[command(flatten)]
    reader: ReaderArgs,
}

pub(crate) async fn run(context: &Context, Args { name, pane, reader }: Args) -> Result<()> {
    adoption::adopt(context, &context.caller()?, &name, &pane, reader.into()).await?;
    announce(context, &name).await
}

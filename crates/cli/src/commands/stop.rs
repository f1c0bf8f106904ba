use crate::arguments::parsed;
use amp_mesh_api::agents;
use amp_mesh_api::context::Context;
use amp_mesh_protocol::{Address, AgentState, Result};
use serde_json::json;

use crate::{print, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent. An adopted one is let go, and its pane left running
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    context.directory().require_agent(&name)?;
    signals::ignore_hangup();
    agents::stop(context, &name).await?;
    let value = json!({"name": name, "state": AgentState::Stopped});
    print::report(&value, || format!("{name} is stopped, and its mail is kept"));
    Ok(())
}

use amp_mesh_api::{Context, presence, remote};
use amp_mesh_protocol::{Address, Result, err};
use serde_json::json;

use crate::{arguments, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = remote::locate(context, &arguments::agent(context, &args.name)?).await?;
    let presence = presence::of(context, &name, true).await?;
    let Some(text) = &presence.screen else {
        let doing = presence::describe(&name, &presence);
        return Err(err!(Conflict, "there is no screen to show: {doing}").hint(presence.advice));
    };
    print::report(&json!({"name": name, "state": presence.state, "text": text}), || text.clone())
}

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;

use amp_mesh_protocol::{Address, Error, ErrorCode, IoContext, Name, Result};

use crate::agents;
use crate::arguments::parsed;
use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    attach(context, &context.resolve(&args.name)?).await
}

/// Becomes a tmux client, so it returns only if that fails.
pub(super) async fn attach(context: &Context, name: &Name) -> Result<()> {
    let (pane, _) = agents::pane(context, name).await?;
    let ours = std::env::var("TMUX").unwrap_or_default();
    let inside = pane.tmux.socket.as_deref() == ours.rsplitn(3, ',').nth(2).map(Path::new);
    if !inside && !std::io::stdin().is_terminal() {
        return Err(Error::new(ErrorCode::Conflict, "attaching needs a terminal")
            .hint(format!("`amp peek {name}` prints the screen")));
    }
    let mut client = pane.tmux.client();
    if inside {
        client.arg("switch-client");
    } else {
        client.arg("attach-session").env_remove("TMUX");
    }
    Err(client.args(["-t", &pane.id]).exec()).cannot("run", &pane.tmux.program)
}

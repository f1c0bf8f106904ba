use std::time::Duration;

use amp_mesh_api::{Context, presence, remote, within};
use amp_mesh_protocol::{Address, AgentState, Result, err};
use serde_json::json;

use crate::arguments::duration;
use crate::{arguments, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    name: Address,
    /// starting, idle, draft, busy, blocked, limited, exited, unknown or stopped; several with
    /// commas. Idle also means that no mail is about to be typed
    #[arg(long, default_value = "idle", value_delimiter = ',')]
    state: Vec<AgentState>,
    /// Exit with 3 after this long
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

/// The shortest wait, so that even a timeout of zero checks the state once.
const ONE_LOOK: Duration = Duration::from_millis(100);

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = remote::locate(context, &arguments::agent(context, &args.name)?).await?;
    let wanted: Vec<_> = args.state.iter().map(|state| state.as_str()).collect();
    let mut until = args.state;
    if until.contains(&AgentState::Exited) {
        until.push(AgentState::Stopped);
    }
    let reached =
        within(args.timeout.max(ONE_LOOK), remote::await_presence(context, &name, &until)).await?;
    let presence = match &reached {
        Some(presence) => presence.clone(),
        None => presence::of(context, &name, false).await.unwrap_or_else(presence::trouble),
    };
    print::report(&json!({"name": name, "state": presence.state}), String::new)?;
    if reached.is_some() {
        return Ok(());
    }
    let now = presence::describe(&name, &presence);
    Err(err!(TimedOut, "the wait for {} ran out; {now}", wanted.join(" or "))
        .hint(format!("`amp why {name}` says more")))
}

use std::time::Duration;

use crate::arguments::parsed;
use amp_mesh_api::context::Context;
use amp_mesh_api::{presence, within};
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Result};
use amp_mesh_sidecar::interrupt::interrupt;
use serde_json::json;

use crate::print;

const STOPS_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Example:
  amp interrupt coder && amp send coder 'stop: the plan has changed' --priority urgent")]
pub(crate) struct Args {
    /// The agent. One that is not busy is left alone
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    let waiting = context.mailbox(&name).counts().await?.pending;
    // Its sidecar gives the pane the epoch that guards every key.
    presence::local(context, &name, false).await?;
    let is_busy = async || {
        presence::local(context, &name, false).await.is_ok_and(|it| it.state == AgentState::Busy)
    };
    let interrupted = interrupt(&context.home, &name, is_busy).await?;
    // Waiting mail starts the next turn at once, and then no pause need ever show.
    if interrupted && waiting == 0 {
        let others = AgentState::ALL.iter().copied().filter(|state| *state != AgentState::Busy);
        let (others, mut mailbox) = (Vec::from_iter(others), context.mailbox(&name));
        within(STOPS_WITHIN, mailbox.await_presence(&others)).await?.ok_or_else(|| {
            Error::new(ErrorCode::TimedOut, format!("{name} got the keys, and is still busy"))
                .hint(format!("`amp peek {name}` shows it, and `amp stop {name}` ends it"))
        })?;
    }
    let presence = presence::local(context, &name, false).await?;
    let value = json!({"name": name, "interrupted": interrupted, "state": presence.state});
    print::report(&value, || match interrupted {
        true if presence.state == AgentState::Draft => {
            format!(
                "{name} is interrupted, and its prompt may be back in the box: `amp why {name}`"
            )
        }
        true => format!("{name} is interrupted"),
        false => {
            format!("nothing was pressed; {}", presence::describe(&name.clone().into(), &presence))
        }
    });
    Ok(())
}

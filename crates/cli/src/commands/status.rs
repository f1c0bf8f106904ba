use amp_mesh_protocol::Result;
use serde_json::json;

use crate::context::Context;
use crate::{lookup, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The message's id, or the start of it
    id: String,
}

pub(crate) async fn run(context: &Context, Args { id }: Args) -> Result<()> {
    let message = lookup::find(context, &context.caller()?, &id).await?;
    let obstacle = lookup::obstacle(context, &message).await;
    let held = obstacle.map(|presence| lookup::describe(&message.to.address.name, &presence));
    context.report(&print::merged(print::keys(&message), json!({"held": held})), || {
        let (from, to) = (&message.from.address, &message.to.address);
        let since = print::local_time(message.updated_at);
        let held = held.map(|held| format!("\n{held}")).unwrap_or_default();
        format!("{} {from} → {to}: {} since {since}{held}", message.id.short(), message.status)
    });
    Ok(())
}

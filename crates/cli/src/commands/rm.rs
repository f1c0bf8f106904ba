use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};
use serde_json::json;

use crate::arguments::parsed;
use crate::context::Context;
use crate::{agents, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
    /// Even with undelivered mail. Its senders are told that it failed
    #[arg(long, short)]
    force: bool,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    if !args.force && !name.is_me() {
        refuse_with_mail(context, &name).await?;
    }
    signals::ignore_hangup();
    agents::stop(context, &name).await?;
    context.broker().remove(&name).await?;
    context.report(&json!({"name": name, "removed": true}), || format!("{name} is removed"));
    Ok(())
}

async fn refuse_with_mail(context: &Context, name: &Name) -> Result<()> {
    let counts = context.mailbox(name).counts().await?;
    if counts.pending + counts.queued == 0 {
        return Ok(());
    }
    let (pending, queued) = (counts.pending, counts.queued);
    let message = format!("{name} has undelivered mail: {pending} for it and {queued} from it");
    Err(Error::new(ErrorCode::Conflict, message)
        .hint(format!("`amp stop {name}` keeps the mail, and `amp rm --force {name}` drops it")))
}

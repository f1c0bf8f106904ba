use std::ffi::OsString;

use amp_mesh_api::{Context, lookup, mail};
use amp_mesh_protocol::Result;

use super::send::{Options, send};
use crate::arguments;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The message's id, or the start of it
    id: String,
    /// The body, or `-` to read it from stdin
    #[arg(allow_hyphen_values = true)]
    text: OsString,
    #[command(flatten)]
    options: Options,
}

pub(crate) async fn run(context: &Context, Args { id, text, options }: Args) -> Result<()> {
    let caller = context.caller()?;
    let original = lookup::find(context, &caller, &id).await?;
    let mut draft =
        mail::reply(context, &caller, &original, options.content(arguments::body(text)?))?;
    draft.content.kind = options.kind.clone().unwrap_or(draft.content.kind);
    // A person's reply proves that they saw the message. An agent's mail has its own delivery.
    if lookup::is_recipient(context, &caller, &original) && caller.is_me() {
        context.mailbox(&caller).fetched(original.id).await?;
    }
    send(context, &caller, draft, &options).await
}

use std::ffi::OsString;

use amp_mesh_mailbox::{Draft, Summary};
use amp_mesh_protocol::{Content, Kind, Name, Result};

use super::send::Options;
use crate::context::Context;
use crate::{arguments, lookup};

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
    let mut draft = draft(context, &caller, &original, options.content(arguments::body(text)?))?;
    draft.content.kind = options.kind.clone().unwrap_or(draft.content.kind);
    // The person has had what they answer. An agent's mail is settled by its own delivery.
    if lookup::is_recipient(context, &caller, &original) && caller.is_me() {
        context.mailbox(&caller).fetched(original.id).await?;
    }
    options.send(context, &caller, draft).await
}

/// An answer goes to the sender; one to the caller's own message goes to its recipient.
pub(crate) fn draft(
    context: &Context,
    caller: &Name,
    original: &Summary,
    content: Content,
) -> Result<Draft> {
    let other = if original.from.address.is_local(caller) { &original.to } else { &original.from };
    // A new agent under the same name knows nothing of the conversation.
    let other = context.directory().recognise(other)?.party();
    let content = Content { kind: Kind::response(), ..content };
    Ok(Draft::new(other.address, content).in_reply_to(original))
}

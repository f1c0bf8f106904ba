use crate::arguments::parsed;
use amp_mesh_api::agents;
use amp_mesh_api::context::Context;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result, Status, Timestamp};
use amp_mesh_workspace::Cleared;
use serde_json::json;

use crate::{print, signals};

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
    context.directory().require_agent(&name)?;
    if !args.force {
        refuse_with_mail(context, &name).await?;
    }
    signals::ignore_hangup();
    let kept = match agents::vacate(context, &name).await? {
        Some((worktree, Cleared::Kept(reason))) => {
            Some((worktree.path.display().to_string(), reason))
        }
        _ => None,
    };
    context.broker().remove(&name).await?;
    let value = json!({"name": name, "removed": true, "kept": kept.as_ref().map(|(path, _)| path)});
    print::report(&value, || match kept {
        Some((path, reason)) => format!("{name} is removed, and {path} is kept: {reason}"),
        None => format!("{name} is removed"),
    });
    Ok(())
}

pub(super) async fn refuse_with_mail(context: &Context, name: &Name) -> Result<()> {
    let counts = context.mailbox(name).counts().await?;
    let delayed = if counts.resting > counts.chained { delayed(context, name).await? } else { 0 };
    let (pending, queued) = (counts.pending + counts.chained + delayed, counts.queued);
    if pending + queued == 0 {
        return Ok(());
    }
    let message = format!("{name} has undelivered mail: {pending} for it and {queued} from it");
    Err(Error::new(ErrorCode::Conflict, message)
        .hint(format!("`amp stop {name}` keeps the mail, and `amp rm --force {name}` drops it")))
}

/// How many messages from others are not due yet. No listing of the inbox has them.
async fn delayed(context: &Context, name: &Name) -> Result<u64> {
    let (mut mailbox, mut count, mut next) = (context.mailbox(name), 0, Some(0));
    while let Some(after) = next {
        let page = mailbox.history(after).await?;
        let waiting = page.items.iter().filter(|mail| {
            mail.status == Status::Stored
                && mail.due_at > Some(Timestamp::now())
                && mail.from.key != mail.to.key
        });
        count += waiting.count() as u64;
        next = page.next;
    }
    Ok(count)
}

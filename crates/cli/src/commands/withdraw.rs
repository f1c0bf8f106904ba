use std::time::Duration;

use amp_mesh_api::{Context, lookup, within};
use amp_mesh_mailbox::Goal;
use amp_mesh_protocol::{Result, Status, err};

use crate::options::MessageArg;
use crate::print;

/// Long enough for a crashed sidecar of the recipient to be restarted and answer.
const ANSWERED_WITHIN: Duration = Duration::from_secs(15);

pub(crate) async fn run(context: &Context, MessageArg { id }: MessageArg) -> Result<()> {
    let caller = context.caller()?;
    let mut message = lookup::find(context, &caller, &id).await?;
    let short = message.id.short();
    let sender = context.directory().confirm(&message.from)?.name;
    // The person may take back what any of their agents has sent.
    if sender != caller && !caller.is_me() {
        let error = err!(NotAllowed, "only \"{sender}\" or the person can withdraw {short}");
        return Err(error.hint("ask one of them"));
    }
    let mut mailbox = context.mailbox(&sender);
    mailbox.withdraw(message.id).await?;
    let answer = within(ANSWERED_WITHIN, mailbox.await_one(message.id, Goal::Withdrawn)).await?;
    message.status = answer.unwrap_or(message.status);
    print::report(&print::keys(&message), || format!("{short} {}", message.status))?;

    let too_late = |what: String| {
        Err(err!(Conflict, "too late to withdraw {short}: it is {what}")
            .hint(format!("send a correction with `amp reply {short} TEXT`")))
    };
    match answer {
        Some(Status::Withdrawn | Status::Expired | Status::Failed(_)) => Ok(()),
        Some(Status::Queued | Status::Stored) => too_late("being typed".into()),
        Some(status) => too_late(status.to_string()),
        None => Err(err!(TimedOut, "the recipient has not answered yet")
            .hint(format!("the withdrawal is kept; `amp status {short}` shows its outcome"))),
    }
}

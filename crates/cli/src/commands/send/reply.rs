//! `--wait reply`.

use std::time::Duration;

use amp_mesh_mailbox::{Client, Goal, Message};
use amp_mesh_protocol::{MessageId, Origin, Result, Status};
use amp_mesh_tasks::reply::{self, Reply};

/// A note that says why a message was refused is sent together with the receipt.
const REFUSAL_WITHIN: Duration = Duration::from_secs(2);

/// Returns the reply, and whether more may follow. Fails if the message will never be shown.
/// `since` is the mailbox's change number from before the message was sent.
pub(super) async fn wait(
    mailbox: &mut Client,
    id: MessageId,
    since: u64,
) -> Result<(Message, bool)> {
    // An uncertain message has probably arrived, and may well be answered.
    let status = mailbox.await_one(id, Goal::Delivered).await?;
    if let Some(error) = super::undelivered(id, status).filter(|_| status != Status::Uncertain) {
        return Err(error);
    }
    let Reply { id, more } = reply::wait(mailbox, id, since).await?;
    Ok((mailbox.read(id).await?.authentic()?, more))
}

/// Why the recipient has refused the message, if it says.
pub(super) async fn refusal(mailbox: &mut Client, id: MessageId, since: u64) -> Option<String> {
    let note =
        tokio::time::timeout(REFUSAL_WITHIN, reply::wait(mailbox, id, since)).await.ok()?.ok()?;
    let note = mailbox.read(note.id).await.ok()?.authentic().ok()?;
    (note.summary.origin == Origin::System).then_some(note.content.body)
}

use amp_mesh_protocol::{Address, Name, Result, Status, Timestamp, err};
use serde::{Deserialize, Serialize};

use super::{Caller, Verb};
use crate::{Context, agents};

/// Stops an agent and deletes its mailbox.
#[derive(Serialize, Deserialize)]
pub struct Remove {
    /// Even with undelivered mail, whose senders are told that it failed.
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Removed {
    name: Name,
    removed: bool,
    /// Its checkout, if that has to stay.
    kept: Option<String>,
    kept_because: Option<String>,
}

impl Verb for Remove {
    const NAME: &str = "remove";
    type Outcome = Removed;

    async fn perform(self, context: &Context, _: &Caller, name: &Name) -> Result<Removed> {
        if !self.force {
            refuse_with_mail(context, name).await?;
        }
        let kept = agents::remove(context, name).await?;
        let (kept, kept_because) =
            kept.map(|(it, why)| (it.path.display().to_string(), why)).unzip();
        Ok(Removed { name: name.clone(), removed: true, kept, kept_because })
    }

    fn describe(outcome: &Removed, agent: &Address) -> String {
        match outcome.kept.as_ref().zip(outcome.kept_because.as_ref()) {
            Some((path, reason)) => format!("{agent} is removed, and {path} is kept: {reason}"),
            None => format!("{agent} is removed"),
        }
    }
}

pub async fn refuse_with_mail(context: &Context, name: &Name) -> Result<()> {
    let counts = context.mailbox(name).counts().await?;
    let delayed = if counts.resting > counts.chained { delayed(context, name).await? } else { 0 };
    let (pending, queued) = (counts.pending + counts.chained + delayed, counts.queued);
    if pending + queued == 0 {
        return Ok(());
    }
    Err(err!(Conflict, "{name} has undelivered mail: {pending} to it and {queued} from it")
        .hint("stopping it keeps that mail, and --force (for a tool, `force: true`) drops it"))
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

//! All that an agent needs to know after it has lost its context.

use amp_mesh_host::Allowance;
use amp_mesh_mailbox::brakes::Braking;
use amp_mesh_protocol::{Address, Name, Result, Timestamp};
use amp_mesh_tasks::task::{Side, Task};
use serde::Serialize;

use crate::{Context, tasks};

/// The most tasks listed on each side. Further ones are only counted.
const LISTED: usize = 20;

#[derive(Serialize)]
pub struct Whoami {
    pub you: Name,
    pub parent: Option<Address>,
    pub unread: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    turns_left: Option<u32>,
    pub owes: Vec<OpenTask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owes_more: Option<usize>,
    pub awaits: Vec<OpenTask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    awaits_more: Option<usize>,
}

#[derive(Serialize)]
pub struct OpenTask {
    #[serde(flatten, serialize_with = "tasks::as_keys")]
    pub task: Task,
    text: String,
    seconds_left: u64,
}

impl Whoami {
    pub async fn of(context: &Context, name: &Name) -> Result<Self> {
        let (mut mailbox, mut tasks) = (context.mailbox(name), context.tasks(name));
        let unread = mailbox.counts().await?.pending;
        let Braking { limits, turns_used, .. } = mailbox.brakes(&[]).await?;
        let turns_left = (limits.turns != Allowance::UNLIMITED)
            .then(|| limits.turns.count.saturating_sub(turns_used));
        let lineage = context.directory().card(name)?.lineage;
        let parent = lineage.and_then(|lineage| Some(lineage.parent?.address));
        let (owes, owes_more) = listed(tasks.list(Some(Side::Worker)).await?);
        let (awaits, awaits_more) = listed(tasks.list(Some(Side::Caller)).await?);
        let you = name.clone();
        Ok(Self { you, parent, unread, turns_left, owes, owes_more, awaits, awaits_more })
    }
}

fn listed(tasks: Vec<Task>) -> (Vec<OpenTask>, Option<usize>) {
    let more = (tasks.len() > LISTED).then(|| tasks.len() - LISTED);
    let open = |task: Task| OpenTask {
        text: task.gist.clone(),
        seconds_left: task.deadline.since(Timestamp::now()).as_secs(),
        task,
    };
    (tasks.into_iter().take(LISTED).map(open).collect(), more)
}

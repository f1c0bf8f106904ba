//! Who holds the tasks of a team, and whether a holder still does.

use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{MessageId, Name, Priority, Result, err};
use amp_mesh_tasks::task::{Cause, Task};
use amp_mesh_team::board::Row;
use amp_mesh_team::{Query, Request};

use super::{SOON, TeamClient};
use crate::context::Context;
use crate::within;

impl TeamClient<'_> {
    /// How a task has ended at the team, which has then seen all that we sent before with `priority`.
    pub(super) async fn verdict(
        &self,
        task: MessageId,
        priority: Priority,
    ) -> Result<Option<Option<Cause>>> {
        Ok(self.submit(Request::Verdict(task), Draft { priority, ..self.team.blank() }).await?.1)
    }
}

/// The open tasks, in the order in which they are given out.
pub async fn rows(team_client: &TeamClient<'_>) -> Result<Vec<Row>> {
    let rows: Vec<Row> = team_client.query(Query::Board).await?;
    let localise = |row: Row| Row {
        from: team_client.localise(&row.from),
        holder: row.holder.map(|it| team_client.localise(&it)),
        ..row
    };
    Ok(rows.into_iter().map(localise).collect())
}

/// Fails if the team had taken the lease back before the report on it came.
pub(crate) async fn confirm(context: &Context, worker: &Name, lease: &Task) -> Result<()> {
    let (Some(task), Some(ours)) = (lease.terms.stands_for, &lease.ending) else { return Ok(()) };
    if ours.cause.takes_late_result() {
        return Ok(());
    }
    let asking = async {
        let team_client =
            TeamClient::existing(context, worker, lease.caller.address.host.clone()).ok()??;
        within(SOON, team_client.verdict(lease.id, Priority::Normal)).await.ok()???
    };
    match asking.await.filter(|theirs| *theirs != ours.cause) {
        Some(theirs) => {
            Err(err!(Conflict, "the result is refused: task {} {}", task.short(), theirs.phrase())
                .hint("stop working on it"))
        }
        None => Ok(()),
    }
}

/// A caller hears that its task has begun, and not who has it or that it is on the board again.
pub(crate) async fn show_holders(context: &Context, tasks: &mut [Task]) {
    let Ok(Some(team_client)) = TeamClient::existing(context, &Name::me(), None) else { return };
    for row in within(SOON, rows(&team_client)).await.ok().flatten().unwrap_or_default() {
        if let Some(task) =
            tasks.iter_mut().find(|task| task.id == row.task && task.ending.is_none())
        {
            (task.begun, task.author) = (row.holder.is_some(), row.holder);
        }
    }
}

//! A request for approval is a task for the person, and a verdict is its report.

use amp_mesh_protocol::{IdPrefix, Result, Source, err};

use super::worker::Report;
use super::{Cause, Purpose, Side, Task, Tasks};

/// A word of at least this many hex digits is an id. A shorter one could be a name, like "ada".
pub const ID_DIGITS: usize = 4;

/// These methods are for the person's mailbox.
impl Tasks {
    /// The requests that wait for a decision.
    pub async fn requests(&mut self) -> Result<Vec<Task>> {
        let mut requests = self.list(Some(Side::Worker)).await?;
        requests.retain(|task| task.terms.purpose == Purpose::Approval);
        Ok(requests)
    }

    /// Approves or denies the request that `which` names, by its id or by its agent. A denial
    /// carries a reason, which is marked as external text if there is a `source`.
    pub async fn decide(
        &mut self,
        which: &str,
        verdict: Result<(), &str>,
        source: Option<&Source>,
    ) -> Result<Task> {
        let report = match verdict.map_err(|reason| (reason.trim(), source)) {
            Ok(()) => Report::new(Cause::Reported, "Approved."),
            Err(("", _)) => Report::new(Cause::GaveUp, "The person denied it."),
            Err((reason, source)) => {
                let reason = source.map_or(reason.into(), |source| source.wrap(reason, ' '));
                Report::new(Cause::GaveUp, format!("The person denied it. {reason}"))
            }
        };
        let id = choose(&self.requests().await?, which.trim())?.id;
        let ended = self.report(Some(id), report).await?;
        if ended.ending.as_ref().is_some_and(|ending| ending.cause == Cause::Deadline) {
            let error = err!(Conflict, "the request has just run out");
            return Err(error.hint("the agent may ask again"));
        }
        Ok(ended)
    }
}

fn choose<'a>(requests: &'a [Task], which: &str) -> Result<&'a Task> {
    // Ids win over names, or an agent could name its worker after the id of a harmless request.
    let is_id = which.len() >= ID_DIGITS && which.parse::<IdPrefix>().is_ok();
    let by_name =
        |task: &&Task| !is_id && task.caller.address.to_string().eq_ignore_ascii_case(which);
    let by_id =
        |task: &&Task| which.parse().is_ok_and(|it: IdPrefix| it.range().contains(&task.id));
    let by_id: Vec<_> = requests.iter().filter(by_id).collect();
    if let (Some(request), _) | (None, &[request]) = (requests.iter().find(by_name), &by_id[..]) {
        return Ok(request);
    }
    let open: Vec<_> =
        requests.iter().map(|it| format!("{} ({})", it.id.short(), it.caller.address)).collect();
    let hint = match open.is_empty() {
        true => "nothing waits for your approval".into(),
        false => format!("these wait: {}", open.join(", ")),
    };
    Err(err!(UnknownMessage, "{which:?} names no one open request").hint(hint))
}

//! `approve` and `deny`. A request is a task for the person, and these are its two reports.

use amp_mesh_patterns::task::worker::Report;
use amp_mesh_patterns::task::{Cause, Purpose, Side, Task};
use amp_mesh_protocol::{Error, ErrorCode, IdPrefix, Name, Result};
use serde_json::json;

use crate::context::Context;

#[derive(clap::Args)]
pub(crate) struct Approve {
    /// The request's id, or the agent that it is about
    #[arg(value_name = "ID|NAME")]
    request: String,
}

#[derive(clap::Args)]
pub(crate) struct Deny {
    #[command(flatten)]
    which: Approve,
    /// Why, for the agent that asked
    #[arg(allow_hyphen_values = true)]
    reason: Option<String>,
}

pub(crate) async fn approve(context: &Context, Approve { request }: Approve) -> Result<()> {
    answer(context, &request, Report::new(Cause::Reported, "Approved.")).await
}

pub(crate) async fn deny(context: &Context, Deny { which, reason }: Deny) -> Result<()> {
    let text = format!("The person denied it. {}", reason.unwrap_or_default());
    answer(context, &which.request, Report::new(Cause::GaveUp, text.trim())).await
}

async fn answer(context: &Context, which: &str, report: Report) -> Result<()> {
    context.require_person("approve or deny")?;
    let mut tasks = context.tasks(&Name::me());
    let mut requests = tasks.list(Some(Side::Worker)).await?;
    requests.retain(|task| task.terms.purpose == Purpose::Approval);
    let request = choose(&requests, which.trim())?;
    let (approved, name) = (report.cause == Cause::Reported, &request.caller.address);
    let ended = tasks.report(Some(request.id), report).await?;
    if ended.ending.is_some_and(|ending| ending.cause == Cause::Deadline) {
        return Err(Error::new(ErrorCode::Conflict, "the request has just run out")
            .hint("the agent may ask again"));
    }
    let value = json!({"id": request.id, "name": name, "approved": approved});
    context
        .report(&value, || format!("{name} is {}", if approved { "approved" } else { "denied" }));
    Ok(())
}

fn choose<'a>(requests: &'a [Task], which: &str) -> Result<&'a Task> {
    let by_name = |task: &&Task| task.caller.address.to_string().eq_ignore_ascii_case(which);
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
    Err(Error::new(ErrorCode::UnknownMessage, format!("{which:?} names no one open request"))
        .hint(hint))
}

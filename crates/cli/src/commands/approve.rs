//! `approve` and `deny`.

use amp_mesh_api::Context;
use amp_mesh_protocol::{Name, Result};
use serde_json::json;

use crate::print;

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
    answer(context, &request, Ok(())).await
}

pub(crate) async fn deny(context: &Context, Deny { which, reason }: Deny) -> Result<()> {
    answer(context, &which.request, Err(&reason.unwrap_or_default())).await
}

async fn answer(context: &Context, which: &str, verdict: Result<(), &str>) -> Result<()> {
    context.require_person("approve or deny")?;
    let request = context.tasks(&Name::me()).decide(which, verdict, None).await?;
    let (approved, name) = (verdict.is_ok(), &request.caller.address);
    let value = json!({"id": request.id, "name": name, "approved": approved});
    print::report(&value, || {
        let verdict = if approved { "approved" } else { "denied" };
        match name.name.is_team() {
            true => format!("the request of {} is {verdict}", request.from()),
            false => format!("{name} is {verdict}"),
        }
    })
}

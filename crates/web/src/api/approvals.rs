//! What waits for the person's consent.

use amp_mesh_api::views::utc;
use amp_mesh_host::Directory;
use amp_mesh_protocol::{Address, MessageId, Name};
use amp_mesh_tasks::task::Tasks;
use axum::Json;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Scope;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::Reply;

define_routes!([list_approvals], [answer_approval]);

#[derive(Serialize, ToSchema)]
struct Approval {
    #[schema(value_type = String)]
    id: MessageId,
    /// The agent that would be started
    #[schema(value_type = String)]
    name: Address,
    /// Who asks, and all that decides what would run
    text: String,
    deadline: String,
}

/// List the requests that wait. Scope: approve or read
#[utoipa::path(get, path = "/bus/approvals", tag = "approvals",
    responses((status = 200, description = "Oldest first", body = [Approval])))]
async fn list_approvals(caller: Caller) -> Reply<Vec<Approval>> {
    caller.may(Scope::Read).or_else(|_| caller.may(Scope::Approve))?;
    let (mut person, mut listed) = (Tasks(caller.app.mailbox(&Name::me())), Vec::new());
    for request in person.requests().await? {
        let text = person.0.read(request.id).await?.content.body;
        let deadline = utc(request.deadline);
        listed.push(Approval { id: request.id, name: request.caller.address, text, deadline });
    }
    Ok(Json(listed))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Verdict {
    approve: bool,
    /// Why not, for the agent that asked
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Decision {
    #[schema(value_type = String)]
    id: MessageId,
    #[schema(value_type = String)]
    name: Address,
    approved: bool,
}

/// Approve or deny a request. Scope: approve
#[utoipa::path(post, path = "/bus/approvals/{id}", tag = "approvals", params(("id" = String, Path)), request_body = Verdict,
    responses((status = 200, description = "It is decided", body = Decision)))]
async fn answer_approval(
    caller: Caller,
    Path(id): Path<String>,
    Data(Verdict { approve, reason }): Data<Verdict>,
) -> Reply<Decision> {
    let card = Directory(&caller.app.home).card(caller.may(Scope::Approve)?)?;
    let source = card.outsider.map(|outsider| outsider.source);
    let verdict = if approve { Ok(()) } else { Err(reason.as_deref().unwrap_or_default()) };
    let mut person = Tasks(caller.app.mailbox(&Name::me()));
    let request = person.decide(&id, verdict, source.as_ref()).await?;
    Ok(Json(Decision { id: request.id, name: request.caller.address, approved: approve }))
}

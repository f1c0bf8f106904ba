//! What waits for the person.

use amp_mesh_api::{requests, views};
use amp_mesh_host::Directory;
use amp_mesh_protocol::{Address, Answer, MessageId, err};
use axum::Json;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Scope;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::Reply;

define_routes!([list_approvals], [answer_approval]);

/// List the requests that wait, on any host. Scope: approve or read
#[utoipa::path(get, path = "/bus/approvals", tag = "approvals",
    responses((status = 200, description = "Oldest first", body = [views::Request])))]
async fn list_approvals(caller: Caller) -> Reply<Vec<views::Request>> {
    caller.may(Scope::Read).or_else(|_| caller.may(Scope::Approve))?;
    Ok(Json(requests::list(&caller.context()).await?.into_iter().map(Into::into).collect()))
}

/// It has one of `approve`, `answer` and `keys`
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Verdict {
    approve: Option<bool>,
    /// Why not, for the agent that asked
    reason: Option<String>,
    /// An option's number or words, or your own words
    answer: Option<String>,
    /// Keys to press, such as Down and Enter
    keys: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
struct Decision {
    #[schema(value_type = String)]
    id: MessageId,
    #[schema(value_type = String)]
    name: Address,
    /// Null for an answer or for keys
    approved: Option<bool>,
}

/// Approve, deny or answer a request. Scope: approve
#[utoipa::path(post, path = "/bus/approvals/{id}", tag = "approvals", params(("id" = String, Path)), request_body = Verdict,
    responses((status = 200, description = "It is decided", body = Decision)))]
async fn answer_approval(
    caller: Caller,
    Path(id): Path<String>,
    Data(Verdict { approve, reason, answer, keys }): Data<Verdict>,
) -> Reply<Decision> {
    let card = Directory(&caller.app.home).card(caller.may(Scope::Approve)?)?;
    let (context, source) = (caller.context(), card.outsider.map(|outsider| outsider.source));
    let request = requests::find(&context, &id).await?;
    let answer = match (approve, answer, keys) {
        (Some(true), None, None) => Answer::Approve,
        (Some(false), None, None) => Answer::Deny(reason.unwrap_or_default()),
        (None, Some(text), None) => Answer::Text(text),
        (None, None, Some(keys)) => Answer::Keys(keys),
        _ => return Err(err!(InvalidInput, "give one of approve, answer and keys").into()),
    };
    requests::answer(
        &context,
        &request,
        answer,
        format!("the token {} over HTTP", caller.token_name()),
        source,
    )
    .await?;
    Ok(Json(Decision { id: request.id, name: request.agent, approved: approve }))
}

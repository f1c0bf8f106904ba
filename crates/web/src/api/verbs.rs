//! One route for every verb of the API.

use amp_mesh_api::format::merged;
use amp_mesh_api::{run_to_end, verbs};
use amp_mesh_protocol::{Address, Name};
use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use serde_json::{Value, json};

use crate::access::Caller;
use crate::problem::Reply;
use crate::{Scope, body};

const ARGUMENT_BYTES: usize = 64 << 10;

define_routes!([act_on_agent]);

/// Stop, resume, remove or interrupt an agent, or get its diff. Scope: agents
#[utoipa::path(post, path = "/bus/agents/{address}/{verb}", tag = "agents",
    params(("address" = String, Path), ("verb" = String, Path, description = "stop, resume, remove, interrupt or diff")),
    request_body(content = Option<Object>, description = "The command's flags, such as {\"force\": true} for remove"),
    responses((status = 200, description = "What the command prints with --json, and in `message` what it prints without", body = Object)))]
async fn act_on_agent(
    caller: Caller,
    Path((address, verb)): Path<(String, String)>,
    body: Body,
) -> Reply<Value> {
    caller.may(Scope::Agents)?;
    let (agent, bytes): (Address, _) = (address.parse()?, body::read(body, ARGUMENT_BYTES).await?);
    let arguments =
        if matches!(bytes.trim_ascii(), b"" | b"null") { json!({}) } else { body::parse(&bytes)? };
    let running = run_to_end(async move {
        let person = verbs::Caller::Command(Name::me());
        verbs::run_named(&caller.context(), &person, &agent, &verb, arguments).await
    });
    let answer = running.await?;
    Ok(Json(merged(json!(answer), json!({"message": answer.text}))))
}

//! amp's own API, under `/bus`, and MCP. A handler's doc comment goes into the OpenAPI document.

mod approvals;
mod code;
mod events;
mod history;
mod insight;
mod messages;
mod spawn;
mod tasks;
mod verbs;

use std::time::Duration;

use amp_mesh_api::listing;
use amp_mesh_api::views::Agent;
use amp_mesh_protocol::{Result, limits};
use axum::Json;
use axum::extract::{Path, Request};
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::access::Caller;
use crate::problem::{Answer, Refusal, Reply};
use crate::{App, Scope, Server, body};

pub(crate) fn routes() -> OpenApiRouter<App> {
    let own = OpenApiRouter::new()
        .routes(routes!(list_agents))
        .routes(routes!(show_agent))
        .routes(routes!(mcp));
    own.merge(messages::routes())
        .merge(tasks::routes())
        .merge(code::routes())
        .merge(history::routes())
        .merge(spawn::routes())
        .merge(verbs::routes())
        .merge(approvals::routes())
        .merge(events::routes())
        .merge(insight::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Patience {
    /// How long to wait for it, as a whole number of seconds with no unit; 60 at most
    wait: Option<u32>,
}

impl Patience {
    /// Awaits `wait` for as long as the caller asked. A timeout is not an error.
    async fn with<T>(&self, wait: impl Future<Output = Result<T>>) -> Answer<()> {
        let Some(seconds) = self.wait.filter(|seconds| *seconds > 0) else { return Ok(()) };
        let ended = tokio::time::timeout(Duration::from_secs(seconds.min(60).into()), wait).await;
        Ok(ended.ok().transpose().map(drop)?)
    }
}

/// Checks a time to live or a deadline that was given in seconds.
fn seconds(field: &'static str, seconds: Option<u32>) -> Answer<Option<Duration>> {
    match seconds.map(|seconds| Duration::from_secs(seconds.into())) {
        Some(time) if time.is_zero() || time > limits::LONGEST_TTL => {
            Err(Refusal::invalid(field, "it must be from one second to ten years"))
        }
        time => Ok(time),
    }
}

/// List the agents of every host. Scope: read
#[utoipa::path(get, path = "/bus/agents", tag = "agents", responses((status = 200, description = "By name", body = [Agent])))]
async fn list_agents(caller: Caller) -> Reply<Vec<Agent>> {
    caller.may(Scope::Read)?;
    Ok(Json(listing::views(&caller.context()).await))
}

/// Show one agent. Scope: read
#[utoipa::path(get, path = "/bus/agents/{address}", tag = "agents", params(("address" = String, Path)),
    responses((status = 200, description = "The agent", body = Agent)))]
async fn show_agent(caller: Caller, Path(address): Path<String>) -> Reply<Agent> {
    caller.may(Scope::Read)?;
    let address = caller.app.locate(&address).await?;
    let agents = listing::views(&caller.context()).await;
    let found = agents.into_iter().find(|agent| agent.address == address);
    found.map(Json).ok_or_else(|| Refusal::not_found(format!("{address} is no agent")))
}

/// MCP over streamable HTTP, as the token's agent. Scope: mcp
#[utoipa::path(post, path = "/mcp", tag = "mcp", request_body = Object,
    responses((status = 200, description = "A JSON-RPC answer", body = Object), (status = 202, description = "A notification was taken")))]
async fn mcp(caller: Caller, request: Request) -> Answer<Response> {
    let name = caller.may(Scope::Mcp)?.clone();
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body::read(body, body::API_BYTES).await?.into());
    let Server { home, site, mcp_calls, .. } = caller.app;
    Ok(amp_mesh_mcp::answer_http(home.clone(), name, site.dir.clone(), mcp_calls, request).await)
}

//! Screens, traces and metrics.

use amp_mesh_api::views;
use amp_mesh_host::Lifecycle;
use amp_mesh_monitor::metrics::{self, Metrics};
use amp_mesh_monitor::trace::Trace;
use amp_mesh_monitor::{Picture, Viewer};
use axum::Json;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::Scope;
use crate::access::Caller;
use crate::problem::{Answer, Reply};
use crate::query::Query;

define_routes!([view_screen], [trace_message], [read_metrics]);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Known {
    /// The `version` that the caller has. The answer waits a few seconds for another
    known: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Screen {
    /// `version`, `cols`, and `rows` of styled spans. Null if it has not changed, or there is no pane
    #[schema(value_type = Option<Object>)]
    screen: Option<Picture>,
}

/// Show an agent's pane. Scope: panes
#[utoipa::path(get, path = "/bus/agents/{address}/screen", tag = "agents", params(("address" = String, Path), Known),
    responses((status = 200, description = "With no escape sequence in it", body = Screen)))]
async fn view_screen(
    caller: Caller,
    Path(address): Path<String>,
    Query(Known { known }): Query<Known>,
) -> Reply<Screen> {
    caller.may(Scope::Panes)?;
    let (home, agent) = (&caller.app.home, caller.app.locate(&address).await?);
    let has_no_pane =
        || agent.host.is_none() && !Lifecycle::is(home, &agent.name, Lifecycle::has_pane);
    if has_no_pane() {
        return Ok(Json(Screen { screen: None }));
    }
    match Viewer::new(home, agent.clone(), known).next().await {
        // It was stopped while we waited.
        Err(_) if has_no_pane() => Ok(Json(Screen { screen: None })),
        screen => Ok(Json(Screen { screen: screen? })),
    }
}

/// Show the timeline of a message, a task or a run. Scope: read
#[utoipa::path(get, path = "/bus/messages/{id}/trace", tag = "messages", params(("id" = String, Path)),
    responses((status = 200, description = "As `amp trace --json`", body = Object)))]
async fn trace_message(caller: Caller, Path(id): Path<String>) -> Reply<Value> {
    caller.may(Scope::Read)?;
    Ok(Json(views::trace(&Trace::of(&caller.app.home, &id).await?)))
}

/// This host's metrics, for Prometheus. Scope: metrics or read
#[utoipa::path(get, path = "/metrics", tag = "metrics",
    responses((status = 200, description = "As `amp metrics`", content_type = "application/openmetrics-text")))]
async fn read_metrics(caller: Caller) -> Answer<impl IntoResponse> {
    caller.may(Scope::Read).or_else(|_| caller.may(Scope::Metrics))?;
    let text = Metrics::read(&caller.app.home).await?.into_text();
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}

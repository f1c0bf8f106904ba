//! What agents have spent and said.

use std::time::Duration;

use amp_mesh_api::history::transcript::{self, Transcript};
use amp_mesh_api::history::usage::{self, By};
use amp_mesh_protocol::Name;
use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use crate::Scope;
use crate::access::Caller;
use crate::problem::Reply;
use crate::query::Query;

const USUAL_ENTRIES: usize = 200;
const MOST_ENTRIES: usize = 2000;

define_routes!([show_usage], [show_transcript]);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Division {
    /// agent, task, run, project, model or day
    #[param(value_type = Option<String>)]
    by: Option<By>,
    /// Only the last so many seconds
    since: Option<u32>,
}

/// Sum up the tokens of every host's agents, and their cost. Scope: read
#[utoipa::path(get, path = "/bus/usage", tag = "history", params(Division),
    responses((status = 200, description = "`rows` as `amp usage --json` prints them, their `total`, and `warnings` of hosts that are missing", body = Object)))]
async fn show_usage(
    caller: Caller,
    Query(Division { by, since }): Query<Division>,
) -> Reply<Value> {
    caller.may(Scope::Read)?;
    let (by, since) = (by.unwrap_or_default(), since.map(|it| Duration::from_secs(it.into())));
    let gathered = usage::gather(&caller.context(), since, by).await?;
    let rows = Value::from_iter(gathered.rows(by).iter().map(|row| row.keys(by)));
    Ok(Json(
        json!({"rows": rows, "total": gathered.total().keys(), "warnings": gathered.warnings()}),
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Extent {
    /// How many of the latest entries: 200, or up to 2,000
    last: Option<usize>,
}

/// Read the conversation of an agent, a task or a run. Scope: transcripts
#[utoipa::path(get, path = "/bus/transcripts/{what}", tag = "history", params(("what" = String, Path), Extent),
    responses((status = 200, description = "`entries` as `amp transcript --json` prints them, and how many are `earlier`", body = Object)))]
async fn show_transcript(
    caller: Caller,
    Path(what): Path<String>,
    Query(extent): Query<Extent>,
) -> Reply<Value> {
    caller.may(Scope::Transcripts)?;
    let (context, last) =
        (caller.context(), extent.last.unwrap_or(USUAL_ENTRIES).min(MOST_ENTRIES));
    let conversation = Transcript::open(&context, &Name::me(), &what).await?;
    let (entries, earlier) = conversation.tail(&context, last).await?;
    Ok(Json(
        json!({"entries": Value::from_iter(entries.iter().map(transcript::keys)), "earlier": earlier}),
    ))
}

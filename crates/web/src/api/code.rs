//! The code that a task has produced: reading it, and landing it.

use amp_mesh_api::code::land::{Options, Plan};
use amp_mesh_api::code::source::Source;
use amp_mesh_api::format::merged;
use amp_mesh_api::{Context, run_to_end, tasks};
use amp_mesh_protocol::{Commit, Name, Result};
use axum::Json;
use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::Scope;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::Reply;

define_routes!([show_diff], [land_task]);

/// A whole id is no agent's name, which a few digits could be.
async fn whole_id(context: &Context, id: &str) -> Result<String> {
    Ok(tasks::find(context, &Name::me(), id).await?.1.id.to_string())
}

/// Show what an ended task or run has changed. Scope: code
#[utoipa::path(get, path = "/bus/tasks/{id}/diff", tag = "tasks", params(("id" = String, Path)),
    responses((status = 200, description = "What `amp diff --json` prints, and in `into` the branch that it would land on, if it can", body = Object)))]
async fn show_diff(caller: Caller, Path(id): Path<String>) -> Reply<Value> {
    caller.may(Scope::Code)?;
    let (context, here, me) = (caller.context(), &caller.app.site.dir, Name::me());
    let id = whole_id(&context, &id).await?;
    let diff = Source::find(&context, &me, here, &id).await?.diff().await?;
    let plan = Plan::of(&context, &me, here, &id, Options::default()).await.ok();
    Ok(Json(merged(json!(diff), json!({"into": plan.as_ref().map(Plan::target)}))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Landing {
    /// The commit whose diff was read. The land is refused if the work has changed since
    #[schema(value_type = Option<String>)]
    commit: Option<Commit>,
    /// The branch to merge into, if not the one that is checked out
    into: Option<String>,
}

/// Land a task or a run, once the project's check has passed. Scope: code
#[utoipa::path(post, path = "/bus/tasks/{id}/land", tag = "tasks", params(("id" = String, Path)), request_body = Landing,
    responses((status = 200, description = "What `amp land` prints with --json, and in `message` what it prints without", body = Object)))]
async fn land_task(
    caller: Caller,
    Path(id): Path<String>,
    Data(Landing { commit, into }): Data<Landing>,
) -> Reply<Value> {
    caller.may(Scope::Code)?;
    let landing = run_to_end(async move {
        let (context, here) = (caller.context(), &caller.app.site.dir);
        let (id, options) =
            (whole_id(&context, &id).await?, Options { into, ..Options::default() });
        let plan = Plan::of(&context, &Name::me(), here, &id, options).await?;
        if let Some(commit) = commit {
            plan.require_same_as(&commit).await?;
        }
        Box::pin(plan.run(&context, &|_| {})).await
    });
    let landed = landing.await?;
    Ok(Json(merged(json!(landed), json!({"message": landed.describe()}))))
}

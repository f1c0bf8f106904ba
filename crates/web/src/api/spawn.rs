//! Starting an agent. A request chooses among what is set up here, and names no command.

use std::path::PathBuf;

use amp_mesh_api::{Placement, run_to_end, spawn};
use amp_mesh_protocol::{Address, Name};
use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Scope;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::{Answer, Refusal, Reply};
use crate::query::Query;

define_routes!([spawn_agent], [list_choices]);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAgent {
    /// `name`, or `name@host` with a profile of that host
    #[schema(value_type = String, examples("coder"))]
    address: Address,
    /// The name of a profile
    profile: Option<String>,
    provider: Option<String>,
    /// A project that `amp up` has started or that has an agent. Without one, it works in the server's directory
    #[schema(value_type = Option<String>)]
    project: Option<Name>,
    /// It gets a branch and a checkout of its own
    worktree: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Spawned {
    #[schema(value_type = String)]
    address: Address,
    /// The person at that host has yet to approve it
    awaits_approval: bool,
    /// What its profile asks for and does not get
    warnings: Vec<String>,
}

fn directory_of(caller: &Caller, project: Option<&Name>) -> Answer<PathBuf> {
    let Some(name) = project else { return Ok(caller.app.site.dir.clone()) };
    let found = spawn::projects(&caller.app.home)?.into_iter().find(|it| it.name == *name);
    found
        .map(|it| it.folder().into())
        .ok_or_else(|| Refusal::invalid("project", "no project has that name"))
}

/// Start an agent. Scope: agents
#[utoipa::path(post, path = "/bus/agents", tag = "agents", request_body = NewAgent,
    responses((status = 201, description = "It is launched", body = Spawned)))]
async fn spawn_agent(
    caller: Caller,
    Data(new): Data<NewAgent>,
) -> Answer<(StatusCode, Json<Spawned>)> {
    caller.may(Scope::Agents)?;
    let NewAgent { address, profile, provider, project, worktree } = new;
    let here = directory_of(&caller, project.as_ref())?;
    let placement = Placement { worktree: worktree.unwrap_or_default(), ..Placement::default() };
    let starting = run_to_end(async move {
        let request = spawn::Request { address, profile, provider, placement };
        Box::pin(request.start(&caller.context(), &here)).await
    });
    let spawn::Spawned { address, awaits_approval, warnings } = starting.await?;
    Ok((StatusCode::CREATED, Json(Spawned { address, awaits_approval, warnings })))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Place {
    /// A project, whose own profiles are listed too
    #[param(value_type = Option<String>)]
    project: Option<Name>,
}

#[derive(Serialize, ToSchema)]
struct Choices {
    /// Where the agent would work
    directory: String,
    #[schema(value_type = Vec<String>)]
    projects: Vec<Name>,
    profiles: Vec<String>,
    /// Those whose CLI is installed
    providers: Vec<String>,
}

/// List what an agent can be started with. Scope: agents
#[utoipa::path(get, path = "/bus/choices", tag = "agents", params(Place),
    responses((status = 200, description = "Each by name", body = Choices)))]
async fn list_choices(caller: Caller, Query(place): Query<Place>) -> Reply<Choices> {
    caller.may(Scope::Agents)?;
    let (home, here) = (&caller.app.home, directory_of(&caller, place.project.as_ref())?);
    Ok(Json(Choices {
        directory: here.display().to_string(),
        projects: spawn::projects(home)?.into_iter().map(|it| it.name).collect(),
        profiles: spawn::profiles(home, &here),
        providers: spawn::installed_providers(home),
    }))
}

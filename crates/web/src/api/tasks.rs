//! Giving tasks, following them, and reporting on them.

use amp_mesh_api::delegate::{Delegation, Options};
use amp_mesh_api::history::usage;
use amp_mesh_api::views::Assignment;
use amp_mesh_api::{Placement, run_to_end, tasks};
use amp_mesh_protocol::{Address, Content, IdPrefix, Priority};
use amp_mesh_tasks::task::worker::Report;
use amp_mesh_tasks::task::{Cause, Purpose, Side, Tasks};
use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::Patience;
use crate::Scope;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::{Answer, Reply};
use crate::query::Query;

/// How many of the latest tasks are listed.
const LISTED: usize = 1000;

define_routes!([give_task, list_tasks], [show_task, cancel_task], [report_result]);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTask {
    /// An agent, a role, or a profile for a fresh worker
    #[schema(value_type = String, examples("developer"))]
    to: Address,
    text: String,
    #[schema(value_type = Option<String>, pattern = "^(low|normal|high|urgent)$")]
    priority: Option<Priority>,
    /// Makes a repeat harmless
    key: Option<String>,
    /// In seconds
    deadline: Option<u32>,
    /// A fresh worker gets a branch and a checkout of its own
    worktree: Option<bool>,
}

/// Give a task. Its result also comes to the caller's inbox. Scope: tasks
#[utoipa::path(post, path = "/bus/tasks", tag = "tasks", request_body = NewTask,
    responses((status = 201, description = "It is durable", body = Assignment)))]
async fn give_task(
    caller: Caller,
    Data(new): Data<NewTask>,
) -> Answer<(StatusCode, Json<Assignment>)> {
    let name = caller.may(Scope::Tasks)?.clone();
    let NewTask { to, text, priority, key, deadline, worktree } = new;
    let options = Options {
        key,
        priority: priority.unwrap_or_default(),
        deadline: super::seconds("deadline", deadline)?,
        placement: Placement { worktree: worktree.unwrap_or_default(), ..Placement::default() },
        ..Options::default()
    };
    let giving = run_to_end(async move {
        let (here, target, purpose) = (&caller.app.site.dir, &to.to_string(), Purpose::Assign);
        let delegation = Delegation { caller: &name, here, target, text, purpose, options };
        delegation.give(&caller.context()).await
    });
    Ok((StatusCode::CREATED, Json(giving.await?.task.into())))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Selection {
    /// `true` leaves out those that have ended
    open: Option<bool>,
}

/// List the latest 1,000 tasks of this host, oldest first. Scope: read
#[utoipa::path(get, path = "/bus/tasks", tag = "tasks", params(Selection),
    responses((status = 200, description = "Without their results", body = [Assignment])))]
async fn list_tasks(caller: Caller, Query(which): Query<Selection>) -> Reply<Vec<Assignment>> {
    caller.may(Scope::Read)?;
    let all = tasks::all(&caller.context(), which.open.unwrap_or_default()).await?;
    let earlier = all.len().saturating_sub(LISTED);
    Ok(Json(all.into_iter().skip(earlier).map(Assignment::from).collect()))
}

/// Show a task, with its result once it has ended. Scope: read, or tasks for the caller's own
#[utoipa::path(get, path = "/bus/tasks/{id}", tag = "tasks", params(("id" = String, Path), Patience),
    responses((status = 200, description = "The task", body = Assignment)))]
async fn show_task(
    caller: Caller,
    Path(id): Path<String>,
    Query(patience): Query<Patience>,
) -> Reply<Assignment> {
    let asker = if caller.has(Scope::Read) { caller.name() } else { caller.may(Scope::Tasks)? };
    let (giver, task) = tasks::find(&caller.context(), asker, &id).await?;
    if giver != *asker {
        caller.may(Scope::Read)?;
    }
    let mut tasks = Tasks(caller.app.mailbox(&giver));
    patience.with(tasks.wait(task.id, false)).await?;
    let task = tasks.get(task.id).await?;
    let result = match task.ending.as_ref().and_then(|ending| ending.report) {
        Some(report) => Some(tasks.0.read(report).await?.authentic()?.content.body),
        None => None,
    };
    let spent =
        if task.ending.is_some() { usage::of_task(&caller.context(), &task).await } else { None };
    Ok(Json(Assignment::from(task).with_result(result, spent.map(|it| it.keys()))))
}

/// Cancel a task that the caller gave. The person's token may cancel any. Scope: tasks
#[utoipa::path(delete, path = "/bus/tasks/{id}", tag = "tasks", params(("id" = String, Path)),
    responses((status = 200, description = "As it has ended", body = Assignment)))]
async fn cancel_task(caller: Caller, Path(id): Path<String>) -> Reply<Assignment> {
    Ok(Json(tasks::cancel(&caller.context(), caller.may(Scope::Tasks)?, &id).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewResult {
    result: String,
    failed: Option<bool>,
}

/// End a task that was given to the caller. Scope: tasks
#[utoipa::path(post, path = "/bus/tasks/{id}/result", tag = "tasks", params(("id" = String, Path)), request_body = NewResult,
    responses((status = 200, description = "As it has ended", body = Assignment)))]
async fn report_result(
    caller: Caller,
    Path(id): Path<String>,
    Data(NewResult { result, failed }): Data<NewResult>,
) -> Reply<Assignment> {
    let mut tasks = Tasks(caller.mailbox(Scope::Tasks)?);
    let prefix: IdPrefix = id.parse()?;
    Content::text(result.as_str()).validate()?;
    let mut owed = tasks.list(Some(Side::Worker)).await?;
    // Reporting on a request would approve it, which is another scope.
    owed.retain(|it| prefix.range().contains(&it.id) && it.terms.purpose != Purpose::Approval);
    let id = prefix.choose(&Vec::from_iter(owed.iter().map(|task| task.id)))?;
    let cause = if failed == Some(true) { Cause::GaveUp } else { Cause::Reported };
    Ok(Json(tasks.report(Some(id), Report::new(cause, result)).await?.into()))
}

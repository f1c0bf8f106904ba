//! Hires a fresh worker for the team, as whoever asked for the work would have.

use std::path::Path;
use std::time::Duration;

use amp_mesh_api::context::Context;
use amp_mesh_api::hired::{Hired, fresh_name};
use amp_mesh_api::planned_agent::PlannedAgent;
use amp_mesh_api::spec::AgentSpec;
use amp_mesh_api::team::caller_setup::CallerSetup;
use amp_mesh_api::{remote, within};
use amp_mesh_host::daemon;
use amp_mesh_host::environment::set_umask;
use amp_mesh_net::api::HireRequest;
use amp_mesh_profiles::profile::Library;
use amp_mesh_protocol::{Address, Result, err};
use amp_mesh_tasks::task::Whereabouts;
use amp_mesh_team::{self as team, Hiring};

/// Hiring may have to query git and a CLI, or resume a worker, so it is given a long time.
const HIRED_WITHIN: Duration = Duration::from_secs(120);

/// Safe to repeat: the worker is named after its task.
pub(crate) async fn hire(context: &Context, hiring: &Hiring) -> Result<team::HiredWorker> {
    let (home, recipe) = (&context.home, &hiring.recipe);
    let CallerSetup { by, placement, environment, .. } =
        CallerSetup::load(home, recipe.surroundings)?;
    let asking = async {
        let Some(host) = &recipe.host else {
            // A launch inherits its process's environment, so it needs a process of its own.
            let mut command = daemon::command(home, &["hire"]);
            environment.apply(&mut command);
            return daemon::consult(command, hiring).await;
        };
        let hire = HireRequest::new(recipe.profile.clone(), by, placement.worktree);
        Ok(remote::hire(context, host, HireRequest { task: Some(hiring.task), ..hire }).await?.1)
    };
    let Hired { name, branch, checkout, .. } = within(HIRED_WITHIN, asking)
        .await?
        .ok_or_else(|| err!(LaunchFailed, "hiring its worker took too long"))?;
    let party = context.directory().find(&Address { name, host: recipe.host.clone() })?.party();
    Ok(team::HiredWorker { party, whereabouts: Whereabouts { branch, checkout } })
}

/// Runs in a process of its own, which has the environment of whoever asked for the work.
pub async fn hire_here(context: &Context, hiring: Hiring) -> Result<Hired> {
    let Hiring { task, recipe, engine, .. } = hiring;
    let CallerSetup { by, here, placement, environment } =
        CallerSetup::load(&context.home, recipe.surroundings)?;
    set_umask(environment.umask);
    let here = Path::new(&here);
    let profile = Library { home: &context.home, here }.find(&recipe.profile)?;
    let name = fresh_name(context, &profile, task)?;
    if let Some(hired) = Hired::earlier(context, &name, task, true).await? {
        return Ok(hired);
    }
    let spec = AgentSpec::on(engine, name, profile, placement);
    let planned = PlannedAgent::plan(context, &by.into(), here, spec).await?;
    planned.hire(context, Some(task), planned.needs_approval(context)?).await
}

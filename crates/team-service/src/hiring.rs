//! Hires a fresh worker for the team, as whoever asked for the work would have.

use std::path::Path;
use std::time::Duration;

use amp_mesh_api::team::caller_setup::CallerSetup;
use amp_mesh_api::{AgentSpec, Context, Hired, PlannedAgent, code, fresh_name, remote, within};
use amp_mesh_host::daemon;
use amp_mesh_host::environment::set_umask;
use amp_mesh_net::api::HireRequest;
use amp_mesh_profiles::profile::Library;
use amp_mesh_protocol::{Address, Party, Result, err};
use amp_mesh_tasks::task::{Start, Work};
use amp_mesh_team::Hiring;

/// Hiring may have to query git and a CLI, or resume a worker, so it is given a long time.
const HIRED_WITHIN: Duration = Duration::from_secs(120);

/// Safe to repeat: the worker is named after its task.
pub(crate) async fn hire(context: &Context, hiring: &Hiring) -> Result<(Party, Work)> {
    let (home, hire_spec) = (&context.home, &hiring.hire_spec);
    let CallerSetup { by, placement, environment, .. } =
        CallerSetup::load(home, hire_spec.caller_setup)?;
    let asking = async {
        let Some(host) = &hire_spec.host else {
            // A launch inherits its process's environment, so it needs a process of its own.
            let mut command = daemon::command(home, &["hire"]);
            environment.apply(&mut command);
            return daemon::consult(command, hiring).await;
        };
        let hire = HireRequest::new(hire_spec.profile.clone(), by, placement.worktree);
        let code = hiring.start.as_ref().map(code::sent_code).transpose()?;
        Ok(remote::hire(context, host, HireRequest { task: Some(hiring.task), code, ..hire })
            .await?
            .1)
    };
    let Hired { name, work, .. } = within(HIRED_WITHIN, asking)
        .await?
        .ok_or_else(|| err!(LaunchFailed, "hiring its worker took too long"))?;
    let party = context.directory().find(&Address { name, host: hire_spec.host.clone() })?.party();
    Ok((party, work))
}

/// Runs in a process of its own, which has the environment of whoever asked for the work.
pub async fn hire_here(context: &Context, hiring: Hiring) -> Result<Hired> {
    let Hiring { task, hire_spec, engine, start, .. } = hiring;
    let CallerSetup { by, here, mut placement, environment } =
        CallerSetup::load(&context.home, hire_spec.caller_setup)?;
    set_umask(environment.umask);
    let here = Path::new(&here);
    let profile = Library { home: &context.home, here }.find(&hire_spec.profile)?;
    let name = fresh_name(context, &profile, task)?;
    if let Some(hired) = Hired::earlier(context, &name, task, true).await? {
        return Ok(hired);
    }
    if let Some(start) = start.filter(Start::needs_checkout) {
        let directory =
            placement.dir.as_ref().map_or_else(|| profile.directory_from(here), |it| here.join(it));
        placement.worktree |= code::start(&directory, None)
            .await?
            .is_some_and(|it| it.repository == start.repository);
    }
    let spec = AgentSpec::on(engine, name, profile, placement);
    let planned = PlannedAgent::plan(context, &by.into(), here, spec).await?;
    planned.hire(context, Some(task), planned.needs_approval(context)?).await
}

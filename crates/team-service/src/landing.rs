//! Lands what an agent has asked for, with the environment that this agent was launched with.

use amp_mesh_api::Context;
use amp_mesh_api::code::land::Plan;
use amp_mesh_api::team::caller_setup::CallerSetup;
use amp_mesh_host::daemon;
use amp_mesh_host::environment::set_umask;
use amp_mesh_protocol::Result;
use amp_mesh_team::landing::Landing;

/// Safe to repeat: what has landed is found to be there.
pub(crate) async fn land(context: &Context, landing: &Landing) -> Result<String> {
    let mut command = daemon::command(&context.home, &["land-for-agent"]);
    CallerSetup::load(&context.home, landing.caller_setup)?.environment.apply(&mut command);
    command.kill_on_drop(true);
    daemon::consult(command, landing).await
}

/// Runs in a process of its own, which has that environment.
pub async fn land_here(context: &Context, landing: Landing) -> Result<String> {
    let CallerSetup { by, environment, .. } =
        CallerSetup::load(&context.home, landing.caller_setup)?;
    set_umask(environment.umask);
    Ok(Plan::of_landing(context, &by, landing)?.run(context, &|_| {}).await?.describe())
}

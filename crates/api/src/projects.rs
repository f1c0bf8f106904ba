//! Which project a caller is in, and what a name means there.

use std::path::Path;

use amp_mesh_host::Projects;
use amp_mesh_profiles::team_file::TeamFile;
use amp_mesh_protocol::{Address, ErrorCode, Name, Named, Project, Result, err};
use amp_mesh_sidecar::agent::Workplace;
use amp_mesh_team::Request;
use amp_mesh_workspace::in_main_checkout;
use futures_util::future::join_all;
use serde::Serialize;

use crate::team::TeamClient;
use crate::verbs::{self, Caller, Stop};
use crate::{Context, agents};

/// An agent's own project, and for anybody else that of the directory `here`.
pub fn of(context: &Context, caller: &Name, here: &Path) -> Result<Option<Project>> {
    Ok(within(context, &Projects::load(&context.home)?, caller, here))
}

fn within(context: &Context, projects: &Projects, caller: &Name, here: &Path) -> Option<Project> {
    let own =
        caller.is_agent().then(|| Workplace::of(&context.home, projects, &caller.clone().into()));
    match own {
        Some(Workplace { project, directory: Some(_), .. }) => project,
        _ => projects.around(&in_main_checkout(here)),
    }
}

/// The address that `caller` means by one that a person or a model has written.
pub fn resolve(
    context: &Context,
    caller: &Name,
    here: &Path,
    written: &Address,
) -> Result<Address> {
    find(context, caller, here, written).map(|(address, _)| address)
}

/// As [`resolve`], and whether that is another project's agent, named as if it were the caller's.
pub(crate) fn find(
    context: &Context,
    caller: &Name,
    here: &Path,
    written: &Address,
) -> Result<(Address, bool)> {
    let (home, wanted) = (&context.home, &written.name);
    let projects = if wanted.is_agent() { Projects::load(home)? } else { Projects::default() };
    let host = context.directory().other_host(written);
    let (false, Ok(host)) = (projects.0.is_empty(), host) else {
        return Ok((written.clone(), false));
    };
    let (asker, exact) =
        (within(context, &projects, caller, here), Address { name: wanted.clone(), host });
    let mut all = projects.agents(home, |project, name, address| {
        let is_named = name == wanted || project.qualify(name) == wanted.as_str();
        // Only within its project does an agent of another host go without that host's name.
        let is_reached =
            address.host == exact.host || (exact.host.is_none() && Some(project) == asker.as_ref());
        is_named && is_reached
    });
    if all.iter().all(|it| it.value != exact) && context.directory().find(&exact).is_ok() {
        let project = Workplace::of(home, &projects, &exact).project.filter(|_| all.is_empty());
        all.push(Named { project, name: wanted.clone(), value: exact });
    }
    let Some(found) = Named::choose(all, wanted, asker.as_ref())? else {
        return Ok((written.clone(), false));
    };
    let is_strangers = found.is_strangers(wanted, asker.as_ref());
    if let Some(own) = asker.as_ref().filter(|it| is_strangers && declares(&projects, it, wanted)) {
        let other = found.project.map(|it| it.qualify(wanted)).unwrap_or_default();
        return Err(err!(
            UnknownAddress,
            "the project {} has no agent named \"{wanted}\" now",
            own.name
        )
        .hint(format!("`amp up` starts its agents, and the other project's is {other}")));
    }
    Ok((found.value, is_strangers))
}

/// Whether a project has an agent or a role of this name, or will once its file is started.
fn declares(projects: &Projects, project: &Project, name: &Name) -> bool {
    let started = projects.0.iter().find(|it| it.project == *project);
    let entries = TeamFile::find(Path::new(&project.file)).map(|it| it.entries).unwrap_or_default();
    started.is_some_and(|it| it.agents.contains_key(name) || it.roles.contains(name))
        || entries.iter().any(|it| it.name == *name || it.keys.roles.contains(name))
}

/// The agent that a task for `written` is for, unless it is better taken for a role or a profile of
/// the caller's own. In that case, also what to fall back on if there is neither.
pub(crate) fn for_task(
    context: &Context,
    caller: &Name,
    here: &Path,
    written: &Address,
) -> Result<Meant> {
    match find(context, caller, here, written) {
        Ok((address, false)) => Ok(Meant::Own(address)),
        Ok((address, true)) => Ok(Meant::Strangers(Ok(address))),
        Err(error)
            if error.code == ErrorCode::UnknownAddress || of(context, caller, here)?.is_some() =>
        {
            Ok(Meant::Strangers(Err(error)))
        }
        Err(error) => Err(error),
    }
}

pub(crate) enum Meant {
    Own(Address),
    /// Only other projects have an agent of that name.
    Strangers(Result<Address>),
}

#[derive(Serialize)]
pub struct Row {
    pub name: Name,
    pub file: String,
    pub agents: Vec<Address>,
}

/// The projects that have been started, and that have a file or an agent still.
pub fn list(context: &Context) -> Result<Vec<Row>> {
    let projects = Projects::load(&context.home)?;
    let row = |project: &Project| {
        let agents =
            projects.agents(&context.home, |it, _, _| it == project).into_iter().map(|it| it.value);
        Row { name: project.name.clone(), file: project.file.clone(), agents: agents.collect() }
    };
    let rows = projects.0.iter().map(|it| row(&it.project));
    Ok(rows.filter(|it| !it.agents.is_empty() || Path::new(&it.file).exists()).collect())
}

/// Stops the agents of the project of `here`, and holds its schedules. Returns it, and those agents.
pub async fn shut_down(context: &Context, here: &Path) -> Result<(Project, Vec<Address>)> {
    let (home, person) = (&context.home, Name::me());
    let projects = Projects::load(home)?;
    let project = projects.around(&in_main_checkout(here)).ok_or_else(|| {
        err!(InvalidInput, "{} is in no project", here.display())
            .hint("run this where an amp.toml is; `amp project ls` lists the projects")
    })?;
    // First, or the team would replace the fresh workers that are stopped.
    if let Some(team) = TeamClient::existing(context, &person, None)? {
        team.within_project(Some(project.clone())).ask::<()>(Request::ShutDown).await?;
    }
    let local = context.directory().agents().into_iter().map(Address::from);
    let local =
        local.filter(|it| Workplace::of(home, &projects, it).project.as_ref() == Some(&project));
    let abroad = projects.agents(home, |it, _, address| *it == project && address.host.is_some());
    let stopping = local.chain(abroad.into_iter().map(|it| it.value)).map(async |agent| {
        let was_running = match agent.host {
            Some(_) => verbs::run(context, &Caller::Command(person.clone()), &agent, Stop {})
                .await
                .map(|_| true),
            None => agents::shut_down(context, &agent.name).await,
        };
        was_running.map(|it| it.then(|| agent.clone())).map_err(|error| error.about(&agent))
    });
    let stopped: Result<Vec<_>> = join_all(stopping).await.into_iter().collect();
    Ok((project, stopped?.into_iter().flatten().collect()))
}

//! What a project and its agents are called on this host.

use amp_mesh_host::{Origin, Projects};
use amp_mesh_profiles::team_file::TeamFile;
use amp_mesh_protocol::{Address, Project, Result, err};
use amp_mesh_sidecar::agent::Workplace;

use super::plan::Plan;
use crate::Context;

pub(super) fn project(projects: &Projects, file: &TeamFile) -> Result<Project> {
    let mut project = projects.of_file(&file.path);
    let Some(name) = &file.project.name else { return Ok(project) };
    project.name = name.get_ref().clone();
    let has_it = |other: &&Project| {
        other.name == project.name && **other != project && other.folder().exists()
    };
    match projects.0.iter().map(|it| &it.project).find(has_it) {
        Some(other) => {
            let error = err!(Conflict, "the project in {} has that name", other.file);
            file.at(name, Err(error.hint("choose another")))
        }
        None => Ok(project),
    }
}

/// An agent has the name that its file gives it, or its whole one if another project has taken that.
pub(super) fn address(
    context: &Context,
    projects: &Projects,
    project: &Project,
    written: Address,
) -> Result<Address> {
    let home = &context.home;
    let own = projects.agents(home, |it, name, address| {
        it == project && *name == written.name && address.host == written.host
    });
    if let Some(own) = own.into_iter().next() {
        return Ok(own.value);
    }
    let started_by = if written.host.is_none() { Origin::of(home, &written.name)? } else { None };
    let is_anothers = match started_by {
        Some(origin) => origin.file != project.file,
        None if context.directory().find(&written).is_err() => false,
        None => Workplace::of(home, projects, &written)
            .project
            .is_some_and(|it| it.folder() != project.folder()),
    };
    if is_anothers {
        Ok(Address { name: project.qualify(&written.name).parse()?, ..written })
    } else {
        Ok(written)
    }
}

/// Makes the names work, before the first agent starts and may use them.
pub(super) fn record(context: &Context, file: &TeamFile, plan: &Plan) -> Result<()> {
    let mut projects = Projects::load(&context.home)?;
    let entry = projects.entry(&file.path);
    entry.project = plan.project.clone();
    // An agent that is gone from the file goes on running, and stays the project's.
    entry.agents.retain(|_, address| context.directory().find(address).is_ok());
    entry.agents.extend(plan.places.iter().map(|it| (it.entry.name.clone(), it.address.clone())));
    entry.roles = file.entries.iter().flat_map(|it| it.keys.roles.clone()).collect();
    let addresses = Vec::from_iter(plan.places.iter().map(|it| &it.address));
    for other in projects.0.iter_mut().filter(|it| it.project != plan.project) {
        other.agents.retain(|_, address| address.host.is_none() || !addresses.contains(&&*address));
    }
    projects.save(&context.home)
}

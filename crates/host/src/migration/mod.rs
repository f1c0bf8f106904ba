//! Brings a home of format 1, as 0.1.0 wrote it, up to format 2.
//!
//! Each step writes the new file before it deletes the old ones, so a migration that is cut short is
//! finished by the next broker.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use amp_mesh_protocol::{Error, IoContext, MessageId, Name, Result, decode, err};
use serde::Deserialize;
use serde_json::Value;

use crate::lifecycle::{Approval, Launch};
use crate::{
    Card, Directory, Environment, Home, Lifecycle, Lock, Origin, Phase, Process, Projects, files,
    record,
};

const FORMAT: u64 = 2;

/// Whether the home has mailboxes in format 1. Fails if its format is a later one.
pub fn is_due(home: &Home) -> Result<bool> {
    match files::read_json::<u64>(&home.format()).ok().flatten() {
        Some(format) if format > FORMAT => Err(too_new(home.state())),
        format => Ok(format != Some(FORMAT) && home.mailbox(&Name::me()).path().exists()),
    }
}

pub(crate) fn too_new(path: &Path) -> Error {
    err!(NewerFormat, "{} was written by a later amp", path.display())
        .hint("install that version again")
}

/// For a broker that has migrated every [`mailbox`] that it could, or is about to create the first.
pub fn finish(home: &Home) -> Result<()> {
    if is_due(home)? || !home.format().exists() {
        environment(&home.web().join("surroundings"), &home.web_environment())?;
        projects(home)?;
        files::write_json(&home.format(), &FORMAT)?;
    }
    Ok(())
}

/// The broker does this whenever it gives a mailbox an owner. Once would not be enough: an agent
/// keeps the MCP server that it was launched with, and one of 0.1.0 hires workers in format 1.
pub async fn mailbox(home: &Home, name: &Name) -> Result<()> {
    let mailbox = home.mailbox(name);
    let file = |name| mailbox.path().join(name);
    environment(&file("surroundings"), &mailbox.environment())?;
    if file("paneless").exists() {
        let card = Card { paneless: true, ..Directory(home).card(name)? };
        files::write_json(&mailbox.card(), &card)?;
        files::remove(&file("paneless"))?;
    }
    if !file(record::FILE).exists() {
        return Ok(());
    }
    // This process launched and removed a hired worker, as its sidecar does now.
    Process::end_all(Lock::holder(&file("foreman")).as_slice(), Duration::from_secs(1)).await;
    let program = |record: &mut Value| Ok(Process::deserialize(&record["binding"]["process"]).ok());
    let program = record::update(home, name, program).await?.flatten();
    // Without this marker, those MCP servers would tell their models that the agent is not running.
    let marker = (!program.is_some_and(Process::is_alive)).then_some("running");
    let old = ["stopped", "hire.json", "foreman", "environment"].into_iter().chain(marker);
    old.map(file).filter(|it| it.exists()).try_for_each(|it| files::remove(&it))
}

/// Each team file that has started an agent becomes a project, and its agents keep their names.
fn projects(home: &Home) -> Result<()> {
    let mut projects = Projects::load(home)?;
    for name in Directory(home).names() {
        if let Ok(Some(Origin { file, .. })) = Origin::of(home, &name) {
            projects.entry(Path::new(&file)).agents.entry(name.clone()).or_insert(name.into());
        }
    }
    if projects.0.is_empty() { Ok(()) } else { projects.save(home) }
}

fn environment(old: &Path, new: &Path) -> Result<()> {
    if !old.is_file() {
        return Ok(());
    }
    if let Some(bytes) = files::read(old)?.filter(|_| !new.exists()) {
        let (umask, variables) = decode(&bytes).map_err(|cause| files::damaged(old, &cause))?;
        Environment { umask, variables }.save(new)?;
    }
    files::remove(old)
}

/// `hire.json`.
#[derive(Deserialize)]
struct Hire {
    task: Option<MessageId>,
    approval: Option<MessageId>,
    /// The program is still to be started.
    due: bool,
    umask: u32,
}

/// What the files beside a `record` of format 1 say about its agent.
pub(crate) fn lifecycle_of(home: &Home, name: &Name, record: &Value) -> Result<Lifecycle> {
    let file = |file| home.mailbox(name).path().join(file);
    let exists = |name| file(name).try_exists().cannot("read", &file(name));
    let damaged = |error| record::with_hint(error, name);
    let hire = files::read_json::<Hire>(&file("hire.json")).map_err(damaged)?;
    let (task, has_pane) = (hire.as_ref().and_then(|it| it.task), !record["binding"].is_null());
    // The default id is the same each time that this is worked out.
    let launch = |environment| Launch { environment, has_pane, ..Launch::default() };
    let Some(Hire { approval, umask, .. }) = hire.filter(|hire| hire.due) else {
        let mut lifecycle = Lifecycle::new(launch(None), task, None);
        let is_running = exists("running")? && !exists("stopped")?;
        lifecycle.enter(if is_running { Phase::Running } else { Phase::Stopped });
        return Ok(Lifecycle { has_run: has_pane, ..lifecycle });
    };
    let variables = files::read(&file("environment"))?.map(|bytes| {
        decode::<BTreeMap<OsString, OsString>>(&bytes)
            .map_err(|cause| damaged(files::damaged(&file("environment"), &cause)))
    });
    let environment = variables.transpose()?.map(|variables| Environment { umask, variables });
    // The request has normally been sent, in which case this text is not used.
    let approval = approval.map(|id| {
        let subject = format!("An agent asks to spawn {name}: amp approve {}", id.short());
        Approval { id, text: subject.clone(), subject }
    });
    Ok(Lifecycle::new(launch(environment), task, approval))
}

#[cfg(test)]
mod tests;

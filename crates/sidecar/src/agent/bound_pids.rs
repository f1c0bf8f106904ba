//! Links from a process to the agent that it was bound to, so that no lookup reads every record.

use std::path::{Path, PathBuf};

use amp_mesh_host::{Home, Process, files};
use amp_mesh_protocol::{Name, Result};

pub(crate) fn record(home: &Home, process: Process, name: &Name) -> Result<()> {
    files::make_private_dir(&home.bound_pids())?;
    files::replace_link(&link(home, process), Path::new(name.as_str()))
}

/// The agent that `process` was bound to. It may have been bound to another process since.
pub(super) fn name_of(home: &Home, process: Process) -> Option<Name> {
    link(home, process).read_link().ok()?.to_str()?.parse().ok()
}

pub(crate) fn forget(home: &Home, process: Process) {
    let _ = files::remove(&link(home, process));
}

fn link(home: &Home, process: Process) -> PathBuf {
    home.bound_pids().join(format!("{}.{}", process.pid, process.started))
}

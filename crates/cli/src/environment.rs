//! A door's process has the environment of the command that set it up, and not the broker's, which
//! is that of whichever command came first. Proxies, the desktop and the workers' keys depend on it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use amp_mesh_api::hire::Hire;
use amp_mesh_gateway::Service;
use amp_mesh_host::{Home, daemon, files};
use amp_mesh_protocol::frame::{decode, encode};
use amp_mesh_protocol::{IoContext, Name, Result};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Environment {
    umask: u32,
    variables: BTreeMap<OsString, OsString>,
}

/// `None` is the HTTP server.
fn file(home: &Home, gateway: Option<&Name>) -> PathBuf {
    gateway.map_or_else(|| home.web(), |name| home.mailbox(name).path().into()).join("surroundings")
}

/// Without any service's secrets, which no worker should inherit.
pub(crate) fn keep(home: &Home, gateway: Option<&Name>) -> Result<()> {
    let is_secret = |name: &OsString| {
        Service::ALL.iter().flat_map(|it| it.secrets()).any(|secret| name == secret)
    };
    let variables =
        std::env::vars_os().filter(|(name, _)| !is_secret(name) && name != "TMUX_PANE").collect();
    files::write(
        &file(home, gateway),
        &encode(&Environment { umask: Hire::current_umask(), variables }),
    )
}

pub(crate) fn forget(home: &Home) -> Result<()> {
    files::remove(&file(home, None))
}

/// Runs `job` again with it, unless this process `is_ready`.
pub(crate) fn take_on(
    home: &Home,
    gateway: Option<&Name>,
    job: &[&str],
    is_ready: bool,
) -> Result<()> {
    let Some(bytes) = files::read(&file(home, gateway))? else { return Ok(()) };
    let Environment { umask, variables } = decode(&bytes)?;
    rustix::process::umask(Mode::from_raw_mode(umask as _));
    if is_ready {
        return Ok(());
    }
    let mut again = daemon::command(home, job).into_std();
    Err(again.arg("--ready").env_clear().envs(variables).exec()).cannot("run", daemon::executable())
}

//! What the foreman of a new agent has to do. It is on file, so that any foreman can go on from
//! where the last one was killed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use amp_mesh_host::{Home, files};
use amp_mesh_protocol::frame::{decode, encode};
use amp_mesh_protocol::{MessageId, Name, Result};
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hire {
    /// The one task that the agent exists for. Without one, it stays.
    pub task: Option<MessageId>,
    /// The request that the person has yet to approve.
    pub approval: Option<MessageId>,
    /// The program is to be started, or started again.
    pub due: bool,
    pub failed_attempts: u32,
    /// The hirer's, for the files that the agent makes.
    pub umask: u32,
}

impl Hire {
    pub fn new(task: Option<MessageId>, approval: Option<MessageId>) -> Self {
        Self { task, approval, due: true, failed_attempts: 0, umask: Self::current_umask() }
    }

    pub fn current_umask() -> u32 {
        // It can only be read by setting it.
        let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(umask);
        umask.as_raw_mode() as _
    }

    pub fn load(home: &Home, name: &Name) -> Result<Option<Self>> {
        files::read_json(&home.mailbox(name).hire())
    }

    pub fn save(&self, home: &Home, name: &Name) -> Result<()> {
        files::write_json(&home.mailbox(name).hire(), self)
    }

    /// The agent needs no foreman any more.
    pub fn close(home: &Home, name: &Name) -> Result<()> {
        Self::forget_environment(home, name)?;
        files::remove(&home.mailbox(name).hire())
    }

    /// The variables that the program gets. They hold secrets, so they are kept only while a launch
    /// may need them.
    pub fn keep_environment(
        home: &Home,
        name: &Name,
        variables: &BTreeMap<OsString, OsString>,
    ) -> Result<()> {
        files::write(&environment_path(home, name), &encode(variables))
    }

    pub fn environment(home: &Home, name: &Name) -> Result<Option<BTreeMap<OsString, OsString>>> {
        files::read(&environment_path(home, name))?.map(|bytes| decode(&bytes)).transpose()
    }

    pub fn forget_environment(home: &Home, name: &Name) -> Result<()> {
        files::remove(&environment_path(home, name))
    }
}

fn environment_path(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("environment")
}

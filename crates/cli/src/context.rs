//! What every command works with.

use std::path::PathBuf;

use amp_mesh_broker::BrokerClient;
use amp_mesh_mailbox::Client;
use amp_mesh_mailbox::host::{Config, Directory, Home, daemon};
use amp_mesh_patterns::task::Tasks;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};
use amp_mesh_sidecar::identity;
use serde::Serialize;

use crate::print;

#[derive(Clone)]
pub(crate) struct Context {
    pub home: Home,
    pub config: Config,
    pub json: bool,
}

impl Context {
    /// For amp's own processes, which unlike a command must not undo an `amp down`.
    pub(crate) fn in_background(home: &Home, config: Config) -> Self {
        Self { home: home.clone(), config, json: true }
    }

    /// Fails on a broken config file, so that a typo is never silently ignored.
    pub(crate) fn new(home: Home, json: bool) -> Result<Self> {
        Ok(Self { config: Config::load(&home)?, ..Self::unconfigured(home, json)? })
    }

    /// For the commands that must work however broken the config file is.
    pub(crate) fn unconfigured(home: Home, json: bool) -> Result<Self> {
        daemon::allow_start(&home)?;
        Ok(Self { home, config: Config::default(), json })
    }

    pub(crate) fn directory(&self) -> Directory<'_> {
        Directory(&self.home)
    }

    /// The name of the mailbox at `address`, which must exist.
    pub(crate) fn resolve(&self, address: &Address) -> Result<Name> {
        let name = self.directory().local_name(address)?;
        // `me` is made by the first broker, and a damaged mailbox must still be nameable.
        if name.is_me() || self.home.mailbox(&name).path().is_dir() {
            return Ok(name);
        }
        Err(self.directory().unknown(&name))
    }

    pub(crate) fn caller(&self) -> Result<Name> {
        identity::caller(&self.home, None)
    }

    /// Refuses an agent. `action` completes "only the person can".
    pub(crate) fn require_person(&self, action: &str) -> Result<()> {
        let caller = self.caller()?;
        if caller.is_me() {
            return Ok(());
        }
        let message = format!("only the person can {action}, and this is the agent \"{caller}\"");
        Err(Error::new(ErrorCode::NotAllowed, message).hint("ask them with `amp send me TEXT`"))
    }

    pub(crate) fn mailbox(&self, name: &Name) -> Client {
        Client::new(&self.home, name)
    }

    pub(crate) fn tasks(&self, name: &Name) -> Tasks {
        Tasks(self.mailbox(name))
    }

    pub(crate) fn broker(&self) -> BrokerClient {
        BrokerClient::new(&self.home)
    }

    /// Prints `value` with `--json`, and otherwise `text`.
    pub(crate) fn report(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        if self.json { print::json(value) } else { print::text(&text()) }
    }
}

pub(crate) fn here() -> Result<PathBuf> {
    std::env::current_dir().map_err(|cause| Error::io("find the current directory", &cause))
}

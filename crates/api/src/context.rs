//! What every command works with.

use std::path::PathBuf;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::{Config, Directory, Home, daemon};
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result, err};
use amp_mesh_sidecar::agent::identity;
use amp_mesh_tasks::task::Tasks;

#[derive(Clone)]
pub struct Context {
    pub home: Home,
    pub config: Config,
    /// Where warnings go: to the log, unless a front end has a person to show them to.
    pub on_warning: fn(&str),
}

impl Context {
    pub fn with(home: &Home, config: &Config) -> Self {
        let on_warning = |warning: &str| tracing::warn!(warning);
        Self { home: home.clone(), config: config.clone(), on_warning }
    }

    pub fn warn(&self, warning: impl ToString) {
        (self.on_warning)(&warning.to_string());
    }

    pub fn warn_of_all(&self, warnings: impl IntoIterator<Item: ToString>) {
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    /// For amp's own processes, which unlike a command must not undo an `amp down`.
    pub fn in_background(home: &Home) -> Self {
        Self::with(home, &Config::last_good(home))
    }

    /// Fails on a broken config file, so that a typo is never silently ignored.
    pub fn new(home: Home) -> Result<Self> {
        let config = Config::load(&home)?;
        daemon::allow_start(&home)?;
        Ok(Self::with(&home, &config))
    }

    /// For the commands that can read the home's files themselves if amp cannot be started.
    pub fn for_reading(home: Home) -> Result<Self> {
        let config = Config::load(&home)?;
        let _ = daemon::allow_start(&home);
        Ok(Self::with(&home, &config))
    }

    /// Warns that such a command does so, because of `error`. Fails with that if it cannot.
    pub fn resort_to_files(&self, error: Error) -> Result<()> {
        // Where `amp down` cannot be undone, that is the cause.
        let error = daemon::allow_start(&self.home).err().unwrap_or(error);
        if self.directory().list().is_err() {
            return Err(error);
        }
        self.warn(format!("{error}; this is read from amp's files"));
        Ok(())
    }

    /// Whether `error` is to be put down to a disk that takes no writes.
    pub fn cannot_write(&self, error: &Error) -> bool {
        error.code == ErrorCode::DiskFull || self.home.is_read_only()
    }

    /// For the commands and tools that must work however broken the config file is.
    pub fn lenient(home: Home) -> Result<Self> {
        daemon::allow_start(&home)?;
        Ok(Self::in_background(&home))
    }

    pub fn directory(&self) -> Directory<'_> {
        Directory(&self.home)
    }

    /// The name of the mailbox at `address`, which must exist.
    pub fn resolve(&self, address: &Address) -> Result<Name> {
        let name = self.directory().local_name(address)?;
        // `me` is made by the first broker, and a damaged mailbox must still be nameable.
        if name.is_me() || self.home.mailbox(&name).path().is_dir() {
            return Ok(name);
        }
        Err(self.directory().unknown(&name))
    }

    pub fn caller(&self) -> Result<Name> {
        identity::caller(&self.home, None)
    }

    /// Refuses an agent. `action` completes "only the person can".
    pub fn require_person(&self, action: &str) -> Result<()> {
        let caller = self.caller()?;
        if caller.is_me() {
            return Ok(());
        }
        Err(err!(NotAllowed, "only the person can {action}, and this is the agent \"{caller}\"")
            .hint("ask them with `amp send me TEXT`"))
    }

    pub fn mailbox(&self, name: &Name) -> Client {
        Client::new(&self.home, name)
    }

    pub fn tasks(&self, name: &Name) -> Tasks {
        Tasks(self.mailbox(name))
    }

    pub fn broker(&self) -> BrokerClient {
        BrokerClient::new(&self.home)
    }
}

pub fn here() -> Result<PathBuf> {
    std::env::current_dir().map_err(|cause| Error::io("find the current directory", &cause))
}

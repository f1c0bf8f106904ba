//! Where everything is kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use amp_mesh_protocol::{IoContext, Name, Result, err};
use etcetera::BaseStrategy;

use crate::{files, roster};

pub const HOME_VARIABLE: &str = "AMP_MESH_HOME";

/// Tells a process inside an agent's pane whose launch it belongs to.
pub const LAUNCH_VARIABLE: &str = "AMP_MESH_LAUNCH";

/// The directories of one bus.
#[derive(Clone, Debug)]
pub struct Home {
    state: Arc<Path>,
    config: Arc<Path>,
    roster: Arc<roster::Cache>,
}

impl Home {
    /// `explicit`, else the variable, else the platform's directories.
    pub fn locate(explicit: Option<PathBuf>) -> Result<Self> {
        let variable = std::env::var_os(HOME_VARIABLE).filter(|value| !value.is_empty());
        let Some(path) = explicit.or(variable.map(PathBuf::from)) else { return Self::usual() };
        Ok(Self::at(&std::path::absolute(&path).cannot("resolve", &path)?))
    }

    /// In the platform's directories.
    pub fn usual() -> Result<Self> {
        let platform = etcetera::choose_base_strategy().map_err(|_| {
            err!(BadConfig, "cannot tell where your home directory is")
                .hint(format!("set {HOME_VARIABLE} to a directory for amp's state"))
        })?;
        let state = platform.state_dir().unwrap_or_else(|| platform.data_dir());
        Ok(Self {
            state: state.join("amp-mesh").into(),
            config: platform.config_dir().join("amp-mesh").into(),
            roster: Arc::default(),
        })
    }

    /// State and configuration in one directory.
    pub fn at(path: &Path) -> Self {
        Self { state: path.into(), config: path.into(), roster: Arc::default() }
    }

    /// Creates the state directory, and closes it to other users.
    pub fn prepare(&self) -> Result<()> {
        files::make_private_dir(&self.state)?;
        [self.mailboxes(), self.broker(), self.logs()]
            .iter()
            .try_for_each(|path| files::make_private_dir(path))
    }

    /// Lets a process that is given only [`state`](Self::state) find the configuration too.
    pub fn share_config(&self) -> Result<()> {
        if self.config == self.state {
            return Ok(());
        }
        files::replace_link(&self.config_link(), &self.config)
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn is_read_only(&self) -> bool {
        rustix::fs::access(self.state(), rustix::fs::Access::WRITE_OK)
            == Err(rustix::io::Errno::ROFS)
    }

    fn config_link(&self) -> PathBuf {
        self.state.join("config-dir")
    }

    fn config_dir(&self) -> PathBuf {
        let linked = (self.config == self.state).then(|| self.config_link().read_link().ok());
        linked.flatten().unwrap_or_else(|| self.config.to_path_buf())
    }

    pub fn config_file(&self) -> PathBuf {
        self.config_dir().join("config.toml")
    }

    pub(crate) fn last_good_config(&self) -> PathBuf {
        self.state.join("last-good-config")
    }

    pub fn providers(&self) -> PathBuf {
        self.config_dir().join("providers")
    }

    pub fn profiles(&self) -> PathBuf {
        self.config_dir().join("profiles")
    }

    /// One file of settings for each.
    pub fn gateways(&self) -> PathBuf {
        self.config_dir().join("gateways")
    }

    /// What the HTTP server keeps.
    pub fn web(&self) -> PathBuf {
        self.state.join("web")
    }

    /// Exists while that is turned on.
    pub fn web_settings(&self) -> PathBuf {
        self.web().join("settings.json")
    }

    /// That of the command which turned it on.
    pub fn web_environment(&self) -> PathBuf {
        self.web().join("environment.json")
    }

    /// Exists if the service is to resume agents at boot, and has the environment for them.
    pub fn boot_environment(&self) -> PathBuf {
        self.broker().join("environment.json")
    }

    pub(crate) fn format(&self) -> PathBuf {
        self.state.join("format")
    }

    pub fn web_lock(&self) -> PathBuf {
        self.broker().join("web")
    }

    /// One file for each project file whose commands the person trusts, named by its digest.
    pub fn trusted(&self) -> PathBuf {
        self.state.join("trusted")
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    pub fn attachments(&self) -> PathBuf {
        self.state.join("attachments")
    }

    /// One link per bound process, from its pid to its agent's name.
    pub fn bound_pids(&self) -> PathBuf {
        self.state.join("pids")
    }

    fn broker(&self) -> PathBuf {
        self.state.join("broker")
    }

    pub fn broker_socket(&self) -> PathBuf {
        self.broker().join("sock")
    }

    /// Where a link that has come in over SSH meets the broker.
    pub fn pipe_socket(&self) -> PathBuf {
        self.broker().join("pipe")
    }

    /// This host's keys and settings in a mesh, and the others' records.
    pub fn membership(&self) -> PathBuf {
        self.state.join("membership.json")
    }

    /// Derived from that, for every process to read.
    pub fn roster(&self) -> PathBuf {
        self.state.join("roster.json")
    }

    pub(crate) fn roster_cache(&self) -> &roster::Cache {
        &self.roster
    }

    pub fn standby_lock(&self) -> PathBuf {
        self.broker().join("standby")
    }

    /// Held by the process that a service manager runs.
    pub fn service_lock(&self) -> PathBuf {
        self.broker().join("service")
    }

    /// A link to the program that the next broker is to be.
    pub(crate) fn successor(&self) -> PathBuf {
        self.broker().join("successor")
    }

    /// A link to the program that the latest broker runs.
    pub(crate) fn program(&self) -> PathBuf {
        self.broker().join("amp")
    }

    pub fn broker_lock(&self) -> PathBuf {
        self.broker().join("lock")
    }

    pub fn index(&self) -> PathBuf {
        self.broker().join("index.redb")
    }

    /// Exists from `amp down` until the next command that needs the broker.
    pub fn down_marker(&self) -> PathBuf {
        self.broker().join("down")
    }

    /// Holds the time since when every agent is paused, if they are.
    pub fn pause_marker(&self) -> PathBuf {
        self.state.join("paused")
    }

    /// Where an agent that is being imported is put together.
    pub fn arrivals(&self) -> Self {
        Self::at(&self.state.join("arrivals"))
    }

    /// Lists the agents that have left in a file.
    pub(crate) fn exported(&self) -> PathBuf {
        self.state.join("exported.json")
    }

    /// The roles that the team of another host last listed.
    pub fn known_roles(&self, host: &Name) -> PathBuf {
        self.broker().join(format!("roles-{host}.json"))
    }

    pub fn import_lock(&self) -> PathBuf {
        self.broker().join("import")
    }

    pub fn mailboxes(&self) -> PathBuf {
        self.state.join("mailboxes")
    }

    pub fn mailbox(&self, name: &Name) -> MailboxDir {
        MailboxDir(self.mailboxes().join(name.as_str()))
    }
}

/// The files of one mailbox. Its outlet may keep more beside them.
#[derive(Clone, Debug)]
pub struct MailboxDir(pub(crate) PathBuf);

impl MailboxDir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn card(&self) -> PathBuf {
        self.0.join("card.json")
    }

    pub fn key(&self) -> PathBuf {
        self.0.join("key")
    }

    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("sock")
    }

    /// Holds the UDP port of its sidecar, which takes the same one each time if it can.
    pub fn port(&self) -> PathBuf {
        self.0.join("port")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("mail.redb")
    }

    /// That of the command which set up its gateway.
    pub fn environment(&self) -> PathBuf {
        self.0.join("environment.json")
    }

    /// While a command holds this, the broker gives the mailbox no owner.
    pub fn loan_lock(&self) -> PathBuf {
        self.0.join("loan")
    }
}

//! Bearer tokens. Each is a file that is read on every request, so revoking one works at once.

use std::path::PathBuf;

use amp_mesh_gateway::crypto;
use amp_mesh_host::{Directory, Home, files};
use amp_mesh_protocol::{Digest, Name, Party, Result, Timestamp, err};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// All agents, mail and tasks, and the events.
    Read,
    /// Sending mail, and reading its own.
    Send,
    /// Giving tasks, and following its own.
    Tasks,
    Approve,
    /// All the tools of an agent.
    Mcp,
    /// Registering outside agents.
    Register,
    /// The agents' screens.
    Panes,
    Metrics,
    /// Starting, stopping, resuming, removing and interrupting any agent, and reading its diff.
    Agents,
    /// Reading a task's diff, and landing it.
    Code,
    /// The agents' conversations.
    Transcripts,
}

impl Scope {
    pub const ALL: [Self; 11] = [
        Self::Read,
        Self::Send,
        Self::Tasks,
        Self::Approve,
        Self::Mcp,
        Self::Register,
        Self::Panes,
        Self::Metrics,
        Self::Agents,
        Self::Code,
        Self::Transcripts,
    ];
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub name: Name,
    pub scopes: Vec<Scope>,
    /// The mailbox that the token's holder speaks as.
    pub mailbox: Party,
    pub created_at: Timestamp,
    digest: Digest,
    /// Only the person's own token keeps its secret, because `amp web` prints it each time.
    secret: Option<String>,
}

fn folder(home: &Home) -> PathBuf {
    home.web().join("tokens")
}

fn file(home: &Home, name: &Name) -> PathBuf {
    folder(home).join(format!("{name}.json"))
}

impl Token {
    /// The name of the person's own token, which has every scope.
    pub const OWN: &str = "web";

    /// Returns the secret of the person's own token, which is created if there is none.
    pub fn own(home: &Home) -> Result<String> {
        let name = Self::OWN.parse()?;
        match Self::load(home, &name)?.and_then(|token| token.secret) {
            Some(secret) => Ok(secret),
            None => Self::create(home, &name, Scope::ALL.into(), &Name::me()),
        }
    }

    /// Returns the new token's secret.
    pub fn create(home: &Home, name: &Name, scopes: Vec<Scope>, mailbox: &Name) -> Result<String> {
        let secret = format!("amp_{name}_{}", crypto::fresh_secret());
        let token = Self {
            name: name.clone(),
            scopes,
            mailbox: Directory(home).card(mailbox)?.party(),
            created_at: Timestamp::now(),
            digest: crypto::sha256(&secret),
            secret: (name.as_str() == Self::OWN).then(|| secret.clone()),
        };
        files::make_private_dir(&folder(home))?;
        files::write_json(&file(home, name), &token).map(|()| secret)
    }

    pub fn load(home: &Home, name: &Name) -> Result<Option<Self>> {
        let token = files::read_json::<Self>(&file(home, name))?.filter(|token| token.lasts(home));
        if name.as_str() == Self::OWN {
            // The person's token also gets the scopes that were added after it was made.
            return Ok(token.map(|token| Self { scopes: Scope::ALL.into(), ..token }));
        }
        Ok(token)
    }

    /// A token ends with its mailbox, so that it never speaks for a later holder of the name.
    fn lasts(&self, home: &Home) -> bool {
        Directory(home).confirm(&self.mailbox).is_ok()
    }

    pub fn all(home: &Home) -> Vec<Self> {
        let files = std::fs::read_dir(folder(home)).into_iter().flatten().flatten();
        let mut all =
            Vec::from_iter(files.filter_map(|it| files::read_json::<Self>(&it.path()).ok()?));
        all.retain(|token| token.lasts(home));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    pub fn revoke(home: &Home, name: &Name) -> Result<()> {
        let path = file(home, name);
        if !path.exists() {
            return Err(err!(UnknownAddress, "no token is named \"{name}\"")
                .hint("`amp web token ls` lists them"));
        }
        files::remove(&path).and_then(|()| files::sync_parent(&path))
    }

    pub(crate) fn bearing(home: &Home, secret: &str) -> Option<Self> {
        let name = secret.strip_prefix("amp_")?.rsplit_once('_')?.0.parse().ok()?;
        let token = Self::load(home, &name).ok()??;
        crypto::is_same(token.digest.0, crypto::sha256(secret).0).then_some(token)
    }
}

//! The other hosts of the mesh and their mailboxes, as the broker has verified them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

use amp_mesh_protocol::{Error, ErrorCode, HostId, Name, PublicKey, Result, did_you_mean, err};
use serde::{Deserialize, Serialize};

use crate::{Card, Home, files};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub id: HostId,
    /// This host's name.
    pub name: Name,
    /// Where sidecars listen. `None` if this host opens no port.
    pub listen: Option<IpAddr>,
    pub hosts: Vec<RemoteHost>,
    pub revoked: Vec<HostId>,
    /// The names that hosts have given up, or had when they were revoked.
    pub former_names: BTreeMap<Name, HostId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteHost {
    pub id: HostId,
    pub name: Name,
    pub addresses: Vec<IpAddr>,
    /// How far its clock is ahead of ours, in milliseconds.
    pub skew: i64,
    /// Whether that host may use this host's board, notes, topics and gateways.
    #[serde(default)]
    pub shares_team: bool,
    pub agents: Vec<Card>,
    /// The agents that were exported from that host, and may turn up on any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exported: Vec<PublicKey>,
}

/// The roster as last read, with the version of the file.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<Option<(Version, Arc<Roster>)>>);

type Version = (u64, u64, i64, i64);

impl Roster {
    /// `None` unless this host is in a mesh. Costs one `stat` while the file is unchanged.
    pub fn load(home: &Home) -> Result<Option<Arc<Self>>> {
        let path = home.roster();
        let version =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let mut cached = home.roster_cache.0.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.as_ref().is_none_or(|(read, _)| version != Some(*read)) {
            let hint = "run `amp down`; the next broker writes the list again";
            let roster = files::read_json(&path).map_err(|it| it.hint(hint))?;
            if roster.is_none() && home.membership().exists() {
                // An empty answer would make every other host count as gone.
                return Err(err!(Unreachable, "the list of hosts is not there yet").hint(hint));
            }
            *cached = version.zip(roster.map(Arc::new));
        }
        Ok(cached.as_ref().map(|(_, roster)| roster.clone()))
    }

    pub(crate) fn is_us(&self, name: &Name) -> bool {
        self.name == *name || self.former_names.get(name) == Some(&self.id)
    }

    /// A name that was given up leads to the same host, until another takes it.
    pub fn host(&self, name: &Name) -> Result<&RemoteHost> {
        let former = self.former_names.get(name);
        self.hosts.iter().find(|it| it.name == *name || former == Some(&it.id)).ok_or_else(|| {
            let names = self.hosts.iter().map(|it| it.name.as_str());
            let (message, hint) = match former.is_some_and(|id| self.revoked.contains(id)) {
                true => (format!("the host \"{name}\" was revoked"), None),
                false => (format!("no host named \"{name}\""), did_you_mean(name.as_str(), names)),
            };
            Error::new(ErrorCode::UnknownAddress, message)
                .hint(hint.unwrap_or_else(|| "`amp mesh ls` lists the hosts".into()))
        })
    }

    /// Every mailbox of every other host.
    pub fn cards(&self) -> impl Iterator<Item = (&RemoteHost, &Card)> {
        self.hosts.iter().flat_map(|host| host.agents.iter().map(move |card| (host, card)))
    }

    pub fn holder_of(&self, key: PublicKey) -> Option<(&RemoteHost, &Card)> {
        self.cards().find(|(_, card)| card.key == key)
    }
}

impl RemoteHost {
    pub fn card(&self, name: &Name) -> Result<&Card> {
        self.agents.iter().find(|card| card.name == *name).ok_or_else(|| {
            let hint = did_you_mean(name.as_str(), self.agents.iter().map(|it| it.name.as_str()));
            err!(UnknownAddress, "no agent named \"{name}@{}\"", self.name)
                .hint(hint.unwrap_or_else(|| "`amp ls` lists the agents of every host".into()))
        })
    }
}

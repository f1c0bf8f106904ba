//! What a local client may ask about the mesh, and what one host may ask of another, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::Consent;
use amp_mesh_mailbox::brakes::Adjustment;
use amp_mesh_protocol::{
    Address, AgentState, HostId, HostRecord, MessageId, Name, Signed, Timestamp,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Init {
        name: Name,
        reach: Reach,
    },
    Invite {
        lasts: Duration,
    },
    Join {
        ticket: String,
        name: Name,
        reach: Reach,
    },
    /// `name` is ours and `remote_name` the other's, for whichever is not in the mesh yet.
    Ssh {
        link: SshLink,
        name: Option<Name>,
        remote_name: Option<Name>,
    },
    /// What that asks of the other host. `name` is for it, if it needs one.
    Enrol {
        record: Signed<HostRecord>,
        name: Option<Name>,
        undecided: bool,
    },
    Nats {
        settings: Option<NatsSettings>,
    },
    Hosts,
    Agents,
    /// The one that mail would take now, untested.
    Route {
        host: Name,
    },
    /// The SSH link to that host, if we have one.
    SshLink {
        host: Name,
    },
    Rights {
        host: Name,
        change: RightsChange,
    },
    Revoke {
        host: Name,
    },
    Rename {
        name: Name,
    },
    Rotate,
    Leave,
    /// Fetches a host's record now, for a mailbox that is too new to be in ours.
    Refresh {
        host: Name,
    },
    Call {
        host: Name,
        call: Call,
    },
}

/// How a host can be reached over UDP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    pub listen: Listen,
    /// Addresses that lead here from outside, such as a forwarded port.
    pub advertise: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listen {
    /// Every interface, on the usual port if that is free.
    #[default]
    Anywhere,
    At(SocketAddr),
    /// It only dials out.
    Nowhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshLink {
    pub destination: String,
    /// The broker may have been started with another `PATH`, and before the user's key agent.
    pub ssh: PathBuf,
    pub agent_socket: Option<PathBuf>,
    /// Both are paths on the other host.
    pub amp: Option<String>,
    pub home: Option<String>,
}

/// Secrets stay in their files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NatsSettings {
    pub servers: Vec<String>,
    pub credentials: Option<PathBuf>,
    pub token: Option<PathBuf>,
    pub user: Option<String>,
    pub password: Option<PathBuf>,
    pub authority: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub replicas: Option<usize>,
}

/// What another host may do here besides sending mail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rights {
    pub tasks: bool,
    pub peek: bool,
    /// Its board, roles, notes, topics and gateways.
    pub team: bool,
    pub spawn: Consent,
    /// What it may spawn. If there are none, any of the user's own and the built-in ones.
    pub profiles: BTreeSet<String>,
}

impl Default for Rights {
    fn default() -> Self {
        let (spawn, profiles) = (Consent::Deny, BTreeSet::new());
        Self { tasks: false, peek: false, team: false, spawn, profiles }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RightsChange {
    pub tasks: Option<bool>,
    pub peek: Option<bool>,
    pub team: Option<bool>,
    pub spawn: Option<Consent>,
    pub profiles: Option<BTreeSet<String>>,
}

/// From one host to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Answered with the version of amp.
    Ping,
    Record,
    Agents,
    /// As a mailbox's request, but after some seconds it is answered whatever the state.
    Presence {
        name: Name,
        until: Vec<AgentState>,
        with_screen: bool,
    },
    /// As the broker's request, for agents alone. Their tasks need the right to see those.
    #[serde(rename = "census")]
    StatusFeed {
        after: u64,
    },
    /// As a mailbox's request, but after some seconds it is answered with null.
    Screen {
        name: Name,
        known: Option<u32>,
    },
    /// What became of these messages, if they came from the asking host or went there.
    Trace {
        ids: Vec<MessageId>,
    },
    Tasks {
        only_open: bool,
    },
    Hire(HireRequest),
    /// Any verb of `api/src/verbs/`, which also decides whether the mailbox `by` may use it.
    Verb {
        by: Name,
        agent: Name,
        verb: String,
        arguments: serde_json::Value,
    },
    Brakes {
        name: Name,
        adjustments: Vec<Adjustment>,
    },
}

/// All that another host has a say in, which is nothing of the command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HireRequest {
    pub profile: String,
    /// Without one, it is named after its profile and its task.
    pub name: Option<Name>,
    /// The mailbox that asks, on the asking host.
    pub by: Name,
    /// The order that it will be sent. Without one, it stays.
    pub task: Option<MessageId>,
    pub worktree: bool,
    /// The asker's CLI asks before it acts, so the worker's must too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub limited: bool,
}

impl HireRequest {
    pub fn new(profile: String, by: Name, worktree: bool) -> Self {
        Self { profile, name: None, by, task: None, worktree, limited: false }
    }
}

/// A call that the host has the right to make, for the command that carries it out.
#[derive(Debug, Serialize, Deserialize)]
pub struct AdmittedCall {
    pub host: Name,
    pub needs_approval: bool,
    /// It may see what our agents ask of each other.
    pub sees_others: bool,
    pub call: Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Local,
    Direct,
    Ssh,
    Relay,
    Nats,
    /// No round trip succeeds.
    None,
}

/// One row of `amp mesh ls`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: Name,
    pub id: HostId,
    pub route: Route,
    /// The hosts that relay.
    pub via: Vec<Name>,
    pub rtt_ms: Option<f64>,
    pub version: Option<String>,
    /// How far its clock is ahead of ours.
    pub skew_ms: i64,
    pub addresses: Vec<String>,
    pub agents: usize,
    pub rights: Option<Rights>,
    pub problem: Option<String>,
    /// For this host: the frames that its processes have dropped since they started, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// For this host: the servers that it uses.
    pub nats: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentStatus {
    pub address: Address,
    pub state: AgentState,
    pub pending: u64,
    /// Its host does not answer, so this is what it said at `seen_at`, if ever.
    pub stale: bool,
    pub seen_at: Option<Timestamp>,
}

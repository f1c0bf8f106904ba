//! One agent of any host, and whether it needs a person.

use amp_mesh_host::Home;
use amp_mesh_mailbox::Standing;
use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_mailbox::status_feed::Entry;
use amp_mesh_protocol::{Address, AgentState, Name};
use serde::Serialize;

use crate::hosts::{localise, skew_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    pub address: Address,
    pub parent: Option<Address>,
    pub standing: Standing,
    /// Its host's broker does not answer, so this is what was last known.
    pub stale: bool,
}

/// Why an agent gets no further without a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Blocked,
    /// A brake that the person did not set holds its mail.
    Held,
    Exited,
    /// It has given a person a task, or waits for approval.
    Answer,
    /// Mail waits behind a draft.
    Draft,
    /// Mail waits on a screen that no rule knows.
    Unknown,
}

impl Need {
    /// What an agent in this `standing` needs from a person, if anything.
    pub(crate) fn of(standing: &Standing) -> Option<Self> {
        let Standing { state, brake, pending, asking, .. } = *standing;
        match state {
            AgentState::Blocked => Some(Self::Blocked),
            AgentState::Exited => Some(Self::Exited),
            _ if matches!(brake, Some(Brake::Turns | Brake::Chain)) => Some(Self::Held),
            _ if asking > 0 => Some(Self::Answer),
            AgentState::Draft if pending > 0 => Some(Self::Draft),
            AgentState::Unknown if pending > 0 => Some(Self::Unknown),
            _ => None,
        }
    }
}

impl Agent {
    pub fn need(&self) -> Option<Need> {
        Need::of(&self.standing).filter(|_| !self.stale)
    }

    pub(crate) fn as_last_known(&self) -> Self {
        Self { stale: true, ..self.clone() }
    }

    /// Converts an entry from `host` to this host's names and clock.
    pub(crate) fn of(home: &Home, host: Option<&Name>, entry: Entry) -> Self {
        let Entry { name, parent, mut standing, .. } = entry;
        let is_otherwise_fine = !matches!(standing.state, AgentState::Blocked | AgentState::Exited);
        if standing.asking > 0 && is_otherwise_fine {
            standing.rule = "it waits for a person's approval or answer".into();
            standing.advice = "`amp inbox` lists what it asks".into();
        }
        if let Some(host) = host {
            standing.advice = format!("on {host}, {}", standing.advice);
            standing.since = standing.since.shifted(-skew_of(home, host));
        }
        let parent = parent.map(|parent| localise(home, host, &parent));
        Self { address: Address { name, host: host.cloned() }, parent, standing, stale: false }
    }
}

//! What the team service tells the rules.

use std::collections::{BTreeSet, HashMap};

use amp_mesh_host::{Card, Phase};
use amp_mesh_mailbox::Outcome;
use amp_mesh_protocol::{Address, AgentState, Name, Party, PublicKey, Timestamp, err};

pub struct World {
    /// Every mailbox of the mesh, by its key.
    pub cards: HashMap<PublicKey, Card>,
    /// The mailboxes of this host whose cards cannot be read just now. They are not removed.
    pub unreadable: BTreeSet<Name>,
    /// The state of each agent in [`Agenda::watch`](crate::Agenda::watch), once it is known.
    pub views: HashMap<PublicKey, AgentView>,
    /// The other hosts that may use the board and the notes.
    pub sharing: BTreeSet<Name>,
    pub policy: amp_mesh_host::Team,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentView {
    /// `None` while the agent cannot be reached.
    pub state: Option<AgentState>,
    pub since: Timestamp,
    pub load: u64,
    /// A brake holds back all mail for the agent.
    pub held: bool,
    /// Why the agent's program is not running, if its host reports that.
    pub phase: Option<Phase>,
}

impl World {
    pub(super) fn at(&self, address: &Address) -> Option<&Card> {
        self.cards.values().find(|card| (&card.name, &card.host) == (&address.name, &address.host))
    }

    pub(super) fn is_unreadable(&self, address: &Address) -> bool {
        address.host.is_none() && self.unreadable.contains(&address.name)
    }

    /// The mailbox as it is called now. `None` only if it was certainly removed.
    pub(super) fn party(&self, known: &Party) -> Option<Party> {
        let unreadable = || self.is_unreadable(&known.address).then(|| known.clone());
        self.cards.get(&known.key).map(Card::party).or_else(unreadable)
    }

    /// The card of an agent that a request names. Refuses an unknown key, and the team's own.
    pub(super) fn agent(&self, key: PublicKey) -> Outcome<&Card> {
        self.cards.get(&key).filter(|card| !card.name.is_team()).ok_or_else(|| {
            let error = err!(UnknownAddress, "the team's host knows no such agent");
            error.hint("`amp ls` there lists the agents").into()
        })
    }
}

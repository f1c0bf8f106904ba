//! Keeps one member of a role from voting twice, and from reviewing its own work.

use std::collections::BTreeMap;

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{Address, MessageId};
use serde::{Deserialize, Serialize};

use super::{Stage, Step};
use crate::book::Book;
use crate::team::job::Target;

/// By stage, which member of a role has each seat.
const PANELS: Book<BTreeMap<usize, Address>> = Book::named("team/run/panel");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    panel: MessageId,
    number: usize,
    /// The agents that the stage names.
    named: Vec<Address>,
}

impl Seat {
    /// `None` if one agent may do several steps of the stage.
    pub(super) fn of(stage: &Stage<Step>, panel: MessageId, step: usize) -> Option<Self> {
        let workers = Some(stage.workers()).filter(|_| stage.needs_several())?;
        let agent = |step: &&Step| {
            if let Target::Agent(it) = &step.target { Some(it.clone()) } else { None }
        };
        Some(Self {
            panel,
            number: step % workers.len(),
            named: workers.iter().filter_map(agent).collect(),
        })
    }

    /// Those who have another seat.
    pub(crate) fn rivals(&self, store: &Transaction) -> Outcome<Vec<Address>> {
        let mut panel = PANELS.get(store, self.panel)?.unwrap_or_default();
        panel.remove(&self.number);
        Ok(panel.into_values().chain(self.named.clone()).collect())
    }

    pub(crate) fn fill(&self, store: &mut Transaction, member: &Address) -> Outcome<()> {
        let mut panel = PANELS.get(store, self.panel)?.unwrap_or_default();
        panel.insert(self.number, member.clone());
        PANELS.put(store, self.panel, &panel)
    }
}

pub(super) fn clear(store: &mut Transaction, panel: MessageId) -> Outcome<()> {
    PANELS.remove(store, panel)
}

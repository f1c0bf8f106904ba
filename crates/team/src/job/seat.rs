//! Keeps one member of a role from voting twice, and from reviewing its own work.

use std::collections::BTreeMap;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Address, MessageId};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

/// For each stage of a run, which member of a role has each seat.
const PANELS: Book<BTreeMap<usize, Address>> = Book::named("team/run/panel");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub panel: MessageId,
    pub number: usize,
    /// The agents that the stage names.
    pub named: Vec<Address>,
}

impl Seat {
    /// The agents that have another seat in the stage, and so cannot take this one.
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

pub(crate) fn clear(store: &mut Transaction, panel: MessageId) -> Outcome<()> {
    PANELS.remove(store, panel)
}

//! Counts of how mail has ended and how long it took, kept with the index.

use std::collections::BTreeMap;

use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::{Kind, Status};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Counts by final state. A message that is first uncertain and then delivered counts in both.
    pub ended: BTreeMap<String, u64>,
    /// The deliveries to agents, each under the first of [`Self::BOUNDS_MS`] that holds it.
    pub deliveries: [u64; Tally::BOUNDS_MS.len()],
    pub delivery_ms: u64,
}

impl Tally {
    pub const BOUNDS_MS: [u64; 13] =
        [25, 50, 100, 250, 500, 1000, 5000, 15_000, 60_000, 300_000, 900_000, 3_600_000, u64::MAX];

    /// Counts a message that has changed. `earlier` is the status that the index had for it.
    pub(crate) fn count(&mut self, message: &Summary, earlier: Option<Status>) {
        let state = message.status.as_str();
        if !message.status.is_settled()
            || earlier.is_some_and(|it| it.as_str() == state)
            || [Kind::housekeeping(), Kind::waiting()].contains(&message.kind)
        {
            return;
        }
        *self.ended.entry(state.into()).or_default() += 1;
        if matches!(message.status, Status::Delivered(_)) && message.to.address.name.is_agent() {
            let began = message.due_at.unwrap_or(message.sent_at);
            let millis = message.updated_at.0.saturating_sub(began.0);
            self.deliveries[Self::BOUNDS_MS.partition_point(|bound| *bound < millis)] += 1;
            self.delivery_ms = self.delivery_ms.saturating_add(millis);
        }
    }
}

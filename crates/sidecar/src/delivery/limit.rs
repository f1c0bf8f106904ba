//! When to try whether a usage limit has been lifted. A CLI's screen shows the limit until its next
//! turn, so only a turn can tell, and mail must not be spent on one that fails.

use std::time::{Duration, Instant};

use amp_mesh_protocol::AgentState;

use super::Sight;

/// However far away the reset is said to be: the person may have bought more.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Limit {
    since: Option<Instant>,
    probes: u32,
}

impl Limit {
    /// When a probe is due. `first_pause` doubles with each that fails.
    pub(super) fn on_sight(
        &mut self,
        sight: &Sight,
        first_pause: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let can_probe = sight.state == AgentState::Limited && sight.at_prompt;
        self.since = can_probe.then(|| self.since.unwrap_or(now));
        let backed_off = self.since? + first_pause.saturating_mul(1 << self.probes.min(16));
        let due = sight.resets_in.map_or(backed_off, |left| now + left);
        Some(due.min(self.since? + LONGEST_PAUSE))
    }

    pub(super) fn on_probed(&mut self) {
        (self.since, self.probes) = (None, self.probes.saturating_add(1));
    }

    pub(super) fn on_lifted(&mut self) {
        self.probes = 0;
    }
}

//! When to try whether a usage limit has been lifted. A CLI's screen shows the limit until its next
//! turn, so only a turn can tell, and mail must not be spent on one that fails.

use std::time::{Duration, Instant};

use amp_mesh_protocol::{AgentState, Backoff};

use super::Sight;

/// The longest wait for a probe, even if the reset is later: the person may have bought more.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A hook can report the end of a turn this long before the screen shows the limit that ended it.
const SHOWN_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct UsageLimit {
    since: Option<Instant>,
    probes: u32,
    /// The screen has named a time that was still to come.
    awaits_reset: bool,
    reset_has_come: bool,
    /// The latest probe's turn has not ended.
    is_probing: bool,
    /// Until then, an idle screen does not prove that the limit is lifted.
    doubt_until: Option<Instant>,
}

impl UsageLimit {
    /// When a probe is due. `first_pause` doubles with each that fails.
    pub(super) fn on_sight(
        &mut self,
        sight: &Sight,
        first_pause: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let can_probe = sight.state == AgentState::Limited && sight.at_prompt;
        self.since = can_probe.then(|| self.since.unwrap_or(now));
        self.awaits_reset = can_probe && (self.awaits_reset || sight.resets_in.is_some());
        self.reset_has_come = self.awaits_reset && sight.resets_in.is_none();
        let due = match sight.resets_in {
            Some(left) => now + left,
            None if self.reset_has_come => now,
            None => self.since? + Backoff::new(first_pause, LONGEST_PAUSE).pause(self.probes),
        };
        Some(due.min(self.since? + LONGEST_PAUSE))
    }

    pub(super) fn on_probed(&mut self) {
        // The reset may be only a moment late, so the pauses start short again.
        let probes = if self.reset_has_come { 0 } else { self.probes.saturating_add(1) };
        *self = Self { probes, is_probing: true, ..Self::default() };
    }

    pub(super) fn on_turn_ended(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_probing) {
            self.on_turn_failed(now);
        }
    }

    pub(super) fn on_turn_failed(&mut self, now: Instant) {
        self.doubt_until = Some(now + SHOWN_WITHIN);
    }

    pub(super) fn doubt_until(&self, now: Instant) -> Option<Instant> {
        self.doubt_until.filter(|until| now < *until)
    }

    pub(super) fn on_lifted(&mut self) {
        self.probes = 0;
    }
}

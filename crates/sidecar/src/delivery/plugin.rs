//! When our plugin inside the CLI may be offered mail. No draft or tmux mode holds it up.

use std::time::{Duration, Instant};

use amp_mesh_protocol::AgentState;

use super::Sight;
use super::idle_timer::{IdleTimer, Turn};

/// How long mail is typed instead, after the plugin has refused an offer or not taken it.
const PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Full,
    /// The next prompt also ends the pause, because it makes a CLI accept the plugin's again.
    PausedUntil(Instant),
    /// The plugin took a batch that never began a turn, and would lose the next one too.
    Lost,
}

pub(super) struct Plugin {
    trust: Trust,
    pub idle_timer: IdleTimer,
    /// At the latest sight, only a running turn kept the plugin from delivering.
    awaits_turn_end: bool,
}

impl Plugin {
    pub(super) fn new(now: Instant) -> Self {
        Self { trust: Trust::Full, idle_timer: IdleTimer::new(now), awaits_turn_end: false }
    }

    pub(super) fn on_turn_began(&mut self) {
        self.idle_timer.on_turn_began();
        if self.trust != Trust::Lost {
            self.trust = Trust::Full;
        }
    }

    pub(super) fn on_refused(&mut self, now: Instant) {
        self.trust = Trust::PausedUntil(now + PAUSE);
    }

    pub(super) fn on_swallowed(&mut self) {
        self.trust = Trust::Lost;
    }

    pub(super) fn may_follow_a_turn(&self) -> bool {
        self.awaits_turn_end && self.trust == Trust::Full
    }

    /// The time from which the plugin may be offered mail, if the screen stays as it is.
    pub(super) fn on_sight(&mut self, sight: &Sight, now: Instant) -> Option<Instant> {
        let state = match sight.beneath {
            AgentState::Draft => AgentState::Idle,
            // If that screen is a dialog, the CLI keeps the prompt until it is closed.
            AgentState::Unknown if self.idle_timer.turn != Turn::Begun => AgentState::Idle,
            other => other,
        };
        self.awaits_turn_end = sight.plugin_listens && state == AgentState::Busy;
        let calm_at =
            self.idle_timer.on_sight(state, false, now).filter(|_| sight.plugin_listens)?;
        match self.trust {
            Trust::Full => Some(calm_at),
            Trust::PausedUntil(end) => Some(calm_at.max(end)),
            Trust::Lost => None,
        }
    }
}

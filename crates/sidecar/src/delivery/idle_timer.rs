//! When an idle screen may be believed. Prompts also show between two tools, just after a submit
//! and in the middle of a repaint.

use std::time::{Duration, Instant};

use amp_mesh_protocol::AgentState;

/// The wait after any output, which lets a repaint finish.
const AFTER_OUTPUT: Duration = Duration::from_millis(15);

/// The wait after activity. It outlasts the gaps in a turn, and a person's pause between keys.
pub(super) const AFTER_ACTIVITY: Duration = Duration::from_millis(500);

/// The wait when a hook has reported a turn's start but not its end. Esc and API errors end a turn
/// without a hook, so an idle screen is believed in the end.
const AGAINST_HOOKS: Duration = Duration::from_millis(1500);

/// The hook at the end of a turn runs while the screen still shows it.
const REPAINT_AFTER_HOOK: Duration = Duration::from_secs(1);

/// Two idle sights further apart than this, with output between them, do not prove idleness.
const CONTINUOUS: Duration = Duration::from_millis(300);

/// What the hooks have said of the latest turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Unreported,
    Begun,
    Ended,
}

pub(super) struct IdleTimer {
    output_at: Instant,
    /// The first and the latest of the idle sights in a row.
    idle: Option<(Instant, Instant)>,
    active: bool,
    turn_open: bool,
    turn_ended_at: Option<Instant>,
    pub(super) turn: Turn,
}

impl IdleTimer {
    pub(super) fn new(now: Instant) -> Self {
        // What happened before this sidecar started is unknown.
        let (idle, active, turn_open, turn_ended_at) = Default::default();
        Self { output_at: now, idle, active, turn_open, turn_ended_at, turn: Turn::Unreported }
    }

    pub(super) fn on_output(&mut self, at: Instant) {
        self.output_at = at.max(self.output_at);
    }

    pub(super) fn on_submitted(&mut self) {
        (self.active, self.idle) = (true, None);
    }

    pub(super) fn on_turn_began(&mut self) {
        (self.turn_open, self.turn_ended_at, self.idle) = (true, None, None);
        self.turn = Turn::Begun;
    }

    pub(super) fn on_turn_ended(&mut self, now: Instant) {
        (self.turn_open, self.active, self.turn_ended_at) = (false, false, Some(now));
        self.turn = Turn::Ended;
    }

    /// For an idle screen, the time from which it counts as idle.
    pub(super) fn on_sight(
        &mut self,
        state: AgentState,
        ours_in_box: bool,
        now: Instant,
    ) -> Option<Instant> {
        if state != AgentState::Idle {
            let just_ended = self.turn_ended_at.is_some_and(|at| now < at + REPAINT_AFTER_HOOK);
            self.active |= match state {
                AgentState::Busy => !just_ended,
                AgentState::Draft => !ours_in_box,
                AgentState::Blocked => true,
                _ => false,
            };
            self.idle = None;
            return None;
        }
        let unbroken = |&(_, latest): &(Instant, Instant)| {
            now < latest + CONTINUOUS || self.output_at <= latest
        };
        let first = self.idle.filter(unbroken).map_or(now, |(first, _)| first);
        self.idle = Some((first, now));
        let hold = match (self.turn_open, self.active) {
            (true, _) => AGAINST_HOOKS,
            (false, true) => AFTER_ACTIVITY,
            (false, false) => AFTER_OUTPUT,
        };
        // A silent pane has shown this screen since its last output.
        let calm_at = first.min(self.output_at) + hold;
        if calm_at <= now {
            (self.turn_open, self.active) = (false, false);
        }
        Some(calm_at)
    }
}

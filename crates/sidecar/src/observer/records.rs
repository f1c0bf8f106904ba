//! Completes a look with what the CLI's settings, transcript and status file say. The user can turn
//! off any sign on the screen, and none of these.

use std::time::{Duration, Instant};

use amp_mesh_host::Process;
use amp_mesh_protocol::{AgentState, Nonce};
use amp_mesh_providers::screen::Screen;
use amp_mesh_providers::{KeyAction, Provider};

use super::View;
use super::turn::TurnRecord;
use crate::delivery::{Signal, Uptake};

/// A transcript can miss the end of a turn too, so an idle screen that is silent this long wins.
const RECORD_OUTLASTS_SILENCE: Duration = Duration::from_secs(120);

/// How long a pane must be silent for a rule with `unless_silent` to give way.
const PASSING_STATE: Duration = Duration::from_secs(20);

/// How soon a CLI puts a refused prompt back into its box.
const PUT_BACK_WITHIN: Duration = Duration::from_secs(3);

pub(crate) struct Records {
    turn: TurnRecord,
    /// The time of the latest output or signal from a hook.
    event_at: Instant,
    /// The latest claim that a hook has said was blocked, and why.
    blocked: Option<(Nonce, String)>,
    /// The latest claim that was or may have been refused, the reason, and when that was seen.
    refusal: Option<(Nonce, String, Instant)>,
}

impl Records {
    pub(super) fn new(now: Instant) -> Self {
        Self { turn: TurnRecord::default(), event_at: now, blocked: None, refusal: None }
    }

    pub(crate) fn on_signal(&mut self, signal: &Signal) {
        self.event_at = Instant::now();
        self.turn.on_signal(signal);
        if let Signal::Blocked(claims, reason) = signal {
            self.blocked = claims.last().map(|claim| (*claim, reason.clone()));
        }
    }

    pub(super) fn on_output(&mut self, at: Option<Instant>) {
        self.event_at = at.map_or(self.event_at, |at| at.max(self.event_at));
    }

    /// Why the CLI has refused `claim`. Empty if it does not say.
    pub(crate) fn reason_for(&self, claim: Nonce) -> String {
        self.refusal.as_ref().filter(|it| it.0 == claim).map(|it| it.1.clone()).unwrap_or_default()
    }

    pub(super) fn has_just_refused(&self, claim: Option<Nonce>) -> bool {
        let refusal = self.refusal.as_ref();
        refusal.is_some_and(|(refused, _, at)| {
            Some(*refused) == claim && at.elapsed() < PUT_BACK_WITHIN
        })
    }

    pub(super) fn complete(
        &mut self,
        view: &mut View,
        provider: &Provider,
        process: Process,
        unproven: Option<Nonce>,
    ) {
        let screen = view.snapshot.as_ref().map(|pane| pane.screen());
        if let Some(claim) = unproven {
            view.sight.uptake = self.uptake(claim, provider, screen.as_ref());
        }
        let Some(screen) = screen.filter(|_| !view.sight.displaced) else { return };
        let silence = self.event_at.elapsed();
        let seems_over = matches!(view.sight.beneath, AgentState::Idle | AgentState::Draft);
        if view.other_conversation {
            view.sight.beneath =
                if self.turn.is_open { AgentState::Busy } else { AgentState::Idle };
        } else if view.unless_silent && view.sight.at_prompt && silence >= PASSING_STATE {
            let rule = "the input box is empty, and nothing has happened for a while";
            view.correct(AgentState::Idle, rule);
        } else if seems_over
            && silence < RECORD_OUTLASTS_SILENCE
            && self.is_running(provider, process, &screen)
        {
            let rule = "its hook has reported a prompt, and nothing has reported that turn ending";
            view.correct(AgentState::Busy, rule);
        }
        if view.sight.state == AgentState::Idle
            && let Err(error) = provider.keys(KeyAction::Submit, process, &screen)
        {
            view.cannot_type(error);
        }
    }

    fn is_running(&mut self, provider: &Provider, process: Process, screen: &Screen) -> bool {
        provider.transcript().is_some_and(|it| self.turn.is_unfinished(it))
            || (self.turn.is_open && provider.reports_running(process, screen))
    }

    fn uptake(&mut self, claim: Nonce, provider: &Provider, screen: Option<&Screen>) -> Uptake {
        let findings = provider.transcript().and_then(|it| self.turn.of_claim(claim, it));
        let blocked = self.blocked.clone().filter(|it| it.0 == claim).map(|it| it.1);
        let recorded = findings.and_then(|it| it.refusal.clone()).or(blocked);
        if recorded.is_none() && findings.is_some_and(|it| it.taken.contains(&claim)) {
            return Uptake::Taken;
        }
        let shown = screen.and_then(|it| provider.refusal(it));
        let shown = shown.filter(|it| it.claim.is_none_or(|shown| shown == claim));
        let uptake = match (&recorded, shown.as_ref().map(|it| it.claim)) {
            (None, None) if findings.is_none() => return Uptake::Unrecorded,
            (None, None) => return Uptake::Unknown,
            _ if findings.is_some_and(|it| it.is_kept) => Uptake::Stopped,
            (None, Some(None)) => Uptake::Suspect,
            _ => Uptake::Refused,
        };
        let reason = recorded.filter(|it| !it.is_empty()).or(shown.map(|it| it.reason));
        self.refusal = Some((claim, reason.unwrap_or_default(), Instant::now()));
        uptake
    }
}

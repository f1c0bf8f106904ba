//! The life of one claim after the CLI has taken it as a prompt, while the user's own hooks may
//! still block it.

use std::time::{Duration, Instant};

use amp_mesh_protocol::{AgentState, Evidence, Nonce, Status};
use amp_mesh_providers::Holds;

use super::{Action, Delivery, REFUSED_LEFTOVER_WITHIN, Sight, Signal};

/// A CLI at rest has written down what it did well within this time.
const RECORDED_WITHIN: Duration = Duration::from_secs(5);

/// The screen may give the reason for a refusal, and is drawn a little later.
const REASON_WITHIN: Duration = Duration::from_secs(1);

/// When to look again. Writing to a transcript prints nothing, so no output would bring a look.
const FIRST_RECHECK: Duration = Duration::from_millis(100);

/// What the CLI's transcript or screen says of the latest claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Uptake {
    #[default]
    Unknown,
    /// There is no transcript, or none yet.
    Unrecorded,
    Taken,
    Refused,
    /// The prompt stays in the conversation, but the model was not asked.
    Stopped,
    /// The screen shows a refusal, but not which prompt was refused.
    Suspect,
}

enum Verdict {
    Wait(Option<Instant>),
    /// `Refuse` or `Abandon`.
    Refused(Action),
    Over(Status),
    /// A claim that was closed already stays as it is.
    Nothing,
}

pub(super) struct Vetting {
    pub is_open: bool,
    /// Our hook has named the claim, and no prompt has come since.
    owns_turn: bool,
    /// The claim's turn has ended. A CLI may report this of a prompt that it never sent to the
    /// model, so it is proof only where there is no transcript.
    has_ended: bool,
    since: Instant,
    suspect: bool,
    refused_at: Option<Instant>,
    at_rest_since: Option<Instant>,
}

impl Vetting {
    fn judge(&mut self, sight: &Sight, keeps_no_transcript: bool, now: Instant) -> Verdict {
        let is_busy = sight.beneath == AgentState::Busy;
        let at_rest = !is_busy && sight.beneath != AgentState::Blocked;
        self.at_rest_since = at_rest.then(|| self.at_rest_since.unwrap_or(now));
        self.suspect |= sight.uptake == Uptake::Suspect;
        let given_up_at = match sight.state {
            AgentState::Exited => Some(now),
            _ => self.at_rest_since.map(|since| since + RECORDED_WITHIN),
        };
        let delivered = Verdict::Over(Status::Delivered(Evidence::Hook));
        // The screen would have shown a refusal by now.
        let runs_on = self.owns_turn && is_busy && now >= self.since + RECORDED_WITHIN;
        let verdict = match sight.uptake {
            Uptake::Taken => return delivered,
            Uptake::Unrecorded if self.has_ended || (keeps_no_transcript && runs_on) => {
                return delivered;
            }
            Uptake::Stopped => Verdict::Refused(Action::Abandon),
            Uptake::Refused => match *self.refused_at.get_or_insert(now) + REASON_WITHIN {
                due if is_busy && now < due => return Verdict::Wait(Some(due)),
                _ => Verdict::Refused(Action::Refuse),
            },
            _ if given_up_at.is_none_or(|at| now < at) => {
                let recheck = Some(self.since + FIRST_RECHECK).filter(|at| now < *at);
                return Verdict::Wait(recheck.or(given_up_at));
            }
            _ if self.suspect => Verdict::Refused(Action::Refuse),
            _ => Verdict::Over(Status::Uncertain),
        };
        if self.is_open { verdict } else { Verdict::Nothing }
    }
}

/// Whether the hooks alone show that the model has seen `claim`. A prompt that `is_vetted` may have
/// been blocked after our hook ran, so a tool call must follow it.
pub(crate) fn proves_alone(signals: &[Signal], claim: Nonce, is_vetted: bool) -> bool {
    let names_it = |it: &Signal| matches!(it, Signal::Prompt(claims) if claims.contains(&claim));
    let Some(prompt) = signals.iter().rposition(names_it) else { return false };
    let is_another_turn =
        |it: &&Signal| matches!(it, Signal::Prompt(_) | Signal::Notice | Signal::Launched);
    let mut turn = signals[prompt + 1..].iter().take_while(|it| !is_another_turn(it));
    !is_vetted || turn.any(|it| matches!(it, Signal::ToolUsed | Signal::SafePoint))
}

impl Delivery {
    /// Applies a hook's signal to the latest claim, which it may prove or put in doubt.
    pub(super) fn seek_proof(&mut self, signal: &Signal, now: Instant) {
        let latest = self.latest_claim;
        let names_it = |claims: &[_]| latest.is_some_and(|claim| claims.contains(&claim));
        let is_recorded = std::mem::take(&mut self.expects_record);
        match signal {
            Signal::Transcript(..) => self.expects_record = self.policy.transcript,
            Signal::Prompt(claims) if names_it(claims) && is_recorded => {
                self.begin_vetting(true, now)
            }
            Signal::Prompt(claims) if names_it(claims) => {
                self.close(Status::Delivered(Evidence::Hook), now);
            }
            Signal::Prompt(_) | Signal::Notice | Signal::Launched => {
                self.vetting.iter_mut().for_each(|it| it.owns_turn = false);
            }
            Signal::TurnEnded => {
                self.vetting.iter_mut().for_each(|it| it.has_ended |= it.owns_turn);
            }
            // Only a model that has been asked calls a tool.
            Signal::ToolUsed | Signal::SafePoint
                if self.vetting.as_ref().is_some_and(|it| it.owns_turn) =>
            {
                self.close(Status::Delivered(Evidence::Hook), now);
            }
            Signal::Strayed(claims) if names_it(claims) && self.attempt.is_some() => {
                self.close(Status::Uncertain, now);
            }
            _ => {}
        }
    }

    fn begin_vetting(&mut self, owns_turn: bool, now: Instant) {
        self.vetting = Some(Vetting {
            is_open: self.has_open_claim(),
            owns_turn,
            has_ended: false,
            since: now,
            suspect: false,
            refused_at: None,
            at_rest_since: None,
        });
        (self.attempt, self.handover, self.unsettled) = (None, None, None);
    }

    /// Returns whether the claim is still open, or has just ended.
    pub(super) fn vet(&mut self, sight: &Sight, now: Instant) -> bool {
        let went_in = self.attempt.as_ref().map_or(self.handover.is_some(), |it| it.is_entered());
        let is_suspect = sight.uptake == Uptake::Suspect && sight.holds == Holds::Absent;
        if went_in && (sight.uptake == Uptake::Refused || (is_suspect && self.attempt.is_some())) {
            self.begin_vetting(false, now);
        }
        let Some(vetting) = &mut self.vetting else { return false };
        self.keeps_no_transcript = match sight.uptake {
            Uptake::Unrecorded => self.keeps_no_transcript || vetting.has_ended,
            _ => false,
        };
        match vetting.judge(sight, self.keeps_no_transcript, now) {
            Verdict::Wait(until) => {
                self.pace.look_by_if_later(until, now);
                return vetting.is_open;
            }
            Verdict::Nothing => {
                self.vetting = None;
                return false;
            }
            Verdict::Over(status) => self.close(status, now),
            Verdict::Refused(action) => {
                (self.vetting, self.unrecorded) = (None, Some((action, now)));
                self.erases_until = Some(now + REFUSED_LEFTOVER_WITHIN);
                self.pace.on_event(now);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn d2_a_prompt_that_may_have_been_blocked_is_no_proof_after_a_relaunch() {
        let claim = Nonce([1; 5]);
        let prompt = || Signal::Prompt(vec![claim]);
        assert!(proves_alone(&[prompt()], claim, false));
        assert!(proves_alone(&[prompt(), Signal::ToolUsed], claim, true));
        assert!(!proves_alone(&[prompt(), Signal::TurnEnded], claim, true));
        assert!(!proves_alone(&[prompt(), Signal::Launched, Signal::ToolUsed], claim, true));
        assert!(!proves_alone(&[Signal::ToolUsed], claim, false));
    }
}

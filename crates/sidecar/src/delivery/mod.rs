//! Decides when to look, claim, paste and press Enter.
//!
//! There is no I/O and no clock in here: a driver feeds events to [`Delivery`] and performs what
//! [`Delivery::poll`] returns, one action at a time. Every key is decided on a fresh [`Sight`].

mod attempt;
mod calm;
mod pace;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use amp_mesh_protocol::{AgentState, Evidence, Nonce, Status};
use serde::{Deserialize, Serialize};

use self::attempt::{Attempt, Verdict};
use self::calm::Calm;
use self::pace::Pace;
use crate::provider::Holds;

/// A sight older than this does not justify a paste.
const SIGHT_GOOD_FOR: Duration = Duration::from_millis(100);

/// How long our own text must sit untouched in the box, after the CLI put it back, to be erased.
const LEFTOVER_GRACE: Duration = Duration::from_secs(3);
const ERASURES: u32 = 3;

/// How often, and for how long after its first prompt, a program may drop a paste before we stop
/// believing that it is starting.
const DROPS: u32 = 8;
const DROPS_WITHIN: Duration = Duration::from_secs(20);

const STORE_RETRY: Duration = Duration::from_secs(1);

/// What the provider and the configuration say about this agent.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The pause between paste and Enter.
    pub settle: Duration,
    pub confirm_within: Duration,
    pub alert_after: Duration,
    /// The CLI was launched with hooks that report prompts and the ends of turns.
    pub hooks: bool,
    /// The prompt may be visible during work, so only the busy marker tells.
    pub busy_marker: bool,
    /// A paste alone may run something.
    pub raw: bool,
    pub can_erase: bool,
}

/// One look at the pane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sight {
    pub state: AgentState,
    /// Where the text of the latest claim is.
    pub holds: Holds,
    /// That text shows on the screen or in the scrollback, in the box or not.
    pub echoed: bool,
    /// What the pane has recorded of the latest claim. `None` if the pane could not be asked.
    pub marker: Option<Marker>,
    /// The terminal holds input that the program has not read.
    pub unread_input: bool,
    /// The terminal itself edits the line, so Enter always submits it.
    pub line_mode: bool,
    /// The program has ended or is suspended, so the screen may be a shell's doing.
    pub displaced: bool,
}

/// tmux sets this in the same command as the keys, so it is true even after our crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Untouched,
    Pasted,
    Entered,
}

/// What the CLI's hooks report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// A prompt was submitted, with the trailers of these claims in it.
    Prompt(Vec<Nonce>),
    TurnEnded,
    /// All before this was about an earlier launch.
    Launched,
    /// Anything else, which is at least a reason to look.
    Other,
}

/// How a paste or an Enter went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Sent,
    /// The pane had changed since the look, and got nothing.
    Refused,
    /// tmux failed or took too long. The driver raises the epoch before it looks again.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Answer with [`Delivery::on_sight`].
    Look,
    /// Commit a claim on the waiting mail. If there is one, answer with [`Delivery::on_claimed`].
    Claim,
    /// Answer with [`Delivery::on_keys`].
    Paste,
    /// Answer with [`Delivery::on_keys`].
    Enter,
    /// Take the text of the latest claim out of the box.
    Erase,
    /// Record a status for the latest claim and keep it open.
    Report(Status),
    /// End the latest claim, or correct how it ended. `Stored` puts its mail back.
    Close(Status),
    /// Tell the person that mail waits on a screen that no rule knows.
    Alert,
}

pub struct Delivery {
    pub policy: Policy,
    mail_waits: bool,
    watched: bool,
    pace: Pace,
    calm: Calm,
    /// `None` until a look, and while an idle screen has yet to prove that it stays idle.
    state: Option<AgentState>,
    latest_claim: Option<Nonce>,
    attempt: Option<Attempt>,
    /// Decided on the latest sight.
    next: Option<Action>,
    /// Must reach the store before anything else is decided, and is tried until it does.
    unrecorded: Option<(Action, Instant)>,
    /// How many more pastes may vanish. Zero once the program has taken anything.
    drops_left: u32,
    first_prompt_at: Option<Instant>,
    leftover: Episode,
    unknown: Episode,
}

/// A condition that calls for action only after it has lasted.
#[derive(Default)]
struct Episode {
    since: Option<Instant>,
    actions: u32,
}

impl Episode {
    /// When it will have lasted for `patience`, if it `holds` now.
    fn due(&mut self, holds: bool, patience: Duration, now: Instant) -> Option<Instant> {
        self.since = holds.then(|| self.since.unwrap_or(now));
        Some(self.since? + patience)
    }
}

impl Delivery {
    pub fn new(policy: Policy, now: Instant) -> Self {
        Self {
            policy,
            mail_waits: false,
            watched: false,
            pace: Pace::new(now),
            calm: Calm::new(now),
            state: None,
            latest_claim: None,
            attempt: None,
            next: None,
            unrecorded: None,
            drops_left: 0,
            first_prompt_at: None,
            leftover: Episode::default(),
            unknown: Episode::default(),
        }
    }

    /// The state as of the latest look.
    pub fn state(&self) -> Option<AgentState> {
        self.state
    }

    /// Whether a claim is open, or its end is not yet recorded.
    pub fn is_delivering(&self) -> bool {
        self.attempt.is_some() || self.unrecorded.is_some()
    }

    /// Whether mail waits or is being typed.
    pub fn has_work(&self) -> bool {
        self.mail_waits || self.is_delivering()
    }

    /// Whether a hook has reported the end of a turn, and none the start of another.
    pub fn turn_has_ended(&self) -> bool {
        self.calm.turn_has_ended()
    }

    /// The program was launched by us, and has never been typed to.
    pub fn on_launched(&mut self) {
        self.drops_left = DROPS;
    }

    /// The store holds this claim from before a restart.
    pub fn on_recovered(&mut self, claim: Nonce, open: bool, now: Instant) {
        self.latest_claim = Some(claim);
        self.attempt = open.then(|| Attempt::recovered(now));
        self.pace.stir(now);
    }

    pub fn on_mail(&mut self, waits: bool, now: Instant) {
        if waits && !self.mail_waits {
            self.pace.stir(now);
        }
        self.mail_waits = waits;
    }

    /// Whether anybody waits to hear the state. Without that or mail, a quiet agent costs nothing.
    pub fn on_watchers(&mut self, any: bool) {
        self.watched = any;
    }

    /// Somebody has asked for the state as it is now.
    pub fn on_question(&mut self, now: Instant) {
        self.pace.look_by(now);
    }

    pub fn on_output(&mut self, at: Instant) {
        self.pace.on_output(at);
        self.calm.on_output(at);
    }

    pub fn on_signal(&mut self, signal: &Signal, now: Instant) {
        self.pace.stir(now);
        match signal {
            Signal::Prompt(claims) => {
                self.calm.on_turn_began();
                (self.next, self.drops_left) = (None, 0);
                if self.latest_claim.is_some_and(|claim| claims.contains(&claim)) {
                    self.close(Status::Delivered(Evidence::Hook), now);
                }
            }
            Signal::TurnEnded => self.calm.on_turn_ended(now),
            Signal::Launched if self.latest_claim.is_none() => self.on_launched(),
            Signal::Launched | Signal::Other => {}
        }
    }

    pub fn on_sight(&mut self, sight: Sight, now: Instant) {
        let ours_in_box = self.attempt.is_some() && sight.state == AgentState::Draft;
        let calm_at = self.calm.on_sight(sight.state, ours_in_box, now);
        let state = Some(sight.state).filter(|_| calm_at.is_none_or(|at| at <= now));
        self.pace.on_look(state != self.state, sight.state == AgentState::Exited, now);
        self.pace.look_by_if_later(calm_at, now);
        (self.state, self.next) = (state, None);
        if self.unrecorded.is_some() {
            return;
        }
        let ready = state == Some(AgentState::Idle) && !sight.unread_input;
        self.first_prompt_at = self.first_prompt_at.or(calm_at);
        if let Some(attempt) = &mut self.attempt {
            let may_repeat = self.drops_left > 0
                && self.first_prompt_at.is_some_and(|at| now < at + DROPS_WITHIN);
            match attempt.judge(&sight, &self.policy, may_repeat, now) {
                Verdict::Wait(until) => self.pace.look_by_if_later(until, now),
                Verdict::Paste if ready => self.next = Some(Action::Paste),
                Verdict::Paste => self.close(Status::Stored, now),
                Verdict::Enter => self.next = Some(Action::Enter),
                Verdict::Doubt => self.unrecorded = Some((Action::Report(Status::Uncertain), now)),
                Verdict::Dropped => {
                    self.drops_left -= 1;
                    self.close(Status::Stored, now);
                }
                Verdict::Over(status) => self.close(status, now),
            }
        } else if self.mail_waits && ready {
            self.next = Some(Action::Claim);
        }
        self.mind_obstacles(&sight, now);
    }

    fn mind_obstacles(&mut self, sight: &Sight, now: Instant) {
        let put_back = self.policy.can_erase
            && self.mail_waits
            && !self.is_delivering()
            && (sight.state, sight.holds) == (AgentState::Draft, Holds::Ours)
            && self.leftover.actions < ERASURES;
        if self.leftover.due(put_back, LEFTOVER_GRACE, now).is_some_and(|due| due <= now) {
            self.leftover = Episode { since: None, actions: self.leftover.actions + 1 };
            self.next = Some(Action::Erase);
        }

        let stuck = self.mail_waits && sight.state == AgentState::Unknown;
        match self.unknown.due(stuck, self.policy.alert_after, now) {
            None => self.unknown.actions = 0,
            Some(due) if due <= now && self.unknown.actions == 0 && self.next.is_none() => {
                self.unknown.actions = 1;
                self.next = Some(Action::Alert);
            }
            Some(_) => {}
        }
    }

    pub fn on_claimed(&mut self, claim: Nonce, now: Instant) {
        (self.latest_claim, self.leftover) = (Some(claim), Episode::default());
        self.attempt = Some(Attempt::claimed(now));
        match self.pace.since_look(now) < SIGHT_GOOD_FOR {
            true => self.next = Some(Action::Paste),
            false => self.pace.look_by(now),
        }
    }

    pub fn on_keys(&mut self, keys: Keys, now: Instant) {
        let Some(attempt) = &mut self.attempt else { return };
        attempt.on_keys(keys, now);
        self.pace.expect_echo(now);
        if keys == Keys::Sent && attempt.is_entered() && self.policy.busy_marker {
            self.calm.on_submitted();
        }
    }

    /// The store failed to record this `Report` or `Close`.
    pub fn on_unrecorded(&mut self, action: Action, now: Instant) {
        self.unrecorded.get_or_insert((action, now + STORE_RETRY));
    }

    fn close(&mut self, status: Status, now: Instant) {
        if status != Status::Stored {
            self.drops_left = 0;
        }
        (self.attempt, self.next) = (None, None);
        self.unrecorded = Some((Action::Close(status), now));
        self.pace.stir(now);
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        let record = self.unrecorded.take_if(|(_, at)| *at <= now).map(|(action, _)| action);
        record
            .or_else(|| self.next.take())
            .or_else(|| self.next_look().filter(|at| *at <= now).map(|_| Action::Look))
    }

    /// When [`poll`](Self::poll) will have something without any further event.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.next_look().into_iter().chain(self.unrecorded.map(|(_, at)| at)).min()
    }

    fn next_look(&self) -> Option<Instant> {
        let attending = self.mail_waits || self.watched || self.attempt.is_some();
        // Without hooks, only watching tells a pause in a turn from its end.
        let tracking = self.policy.busy_marker && !self.policy.hooks;
        self.pace.next_look(attending, tracking)
    }
}

//! An agent in a pane, with tmux's guard in front of it. It panics at any harmful key.

use std::time::{Duration, Instant};

use amp_mesh_mailbox::store::Claim;
use amp_mesh_protocol::{AgentState, Nonce};
use amp_mesh_providers::Holds;
use amp_mesh_sidecar::compose::claims_in;
use amp_mesh_sidecar::delivery::{Keys, Marker, Sight, Signal};

use crate::node::Fate;

const PERSON: &str = "(the person's words)";

/// What the guard compares between a look and a key. The box's length stands for the cursor.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Surface {
    cursor: usize,
    dialog: bool,
    copy_mode: bool,
}

#[derive(Default)]
pub(crate) struct Pane {
    pub hooks: bool,
    input: String,
    dialog: bool,
    copy_mode: bool,
    busy_until: Option<Instant>,
    deaf_until: Option<Instant>,
    marker: Option<(Nonce, Marker)>,
    pasted: Vec<Nonce>,
    pub prompts: Vec<String>,
    pub journal: Vec<Signal>,
    pub printed: bool,
    pub person_typed_into_ours: usize,
}

impl Pane {
    pub(crate) fn new(hooks: bool) -> Self {
        Self { hooks, ..Self::default() }
    }

    pub(crate) fn surface(&self) -> Surface {
        Surface { cursor: self.input.len(), dialog: self.dialog, copy_mode: self.copy_mode }
    }

    pub(crate) fn sight(&self, claim: Option<&Claim>) -> Sight {
        let state = match self.busy_until {
            _ if self.dialog || self.copy_mode => AgentState::Blocked,
            Some(_) => AgentState::Busy,
            None if self.input.is_empty() => AgentState::Idle,
            None => AgentState::Draft,
        };
        let holds = match claim {
            Some(claim) if !self.dialog && self.input == claim.text => Holds::Ours,
            Some(claim) if !self.dialog && self.input.contains(&claim.text) => Holds::Mixed,
            _ => Holds::Absent,
        };
        let marker = claim.map(|claim| match self.marker {
            Some((id, marker)) if id == claim.id => marker,
            _ => Marker::Untouched,
        });
        let in_history = |claim: &Claim| self.prompts.iter().any(|it| it.contains(&claim.text));
        let echoed = holds != Holds::Absent || claim.is_some_and(in_history);
        Sight { holds, echoed, marker, ..Sight::of(state) }
    }

    pub(crate) fn paste(&mut self, seen: Surface, claim: &Claim, deaf_until: Instant) -> Keys {
        if seen != self.surface() || self.copy_mode {
            return Keys::Refused;
        }
        assert!(!self.dialog, "pasted into a dialog");
        assert_eq!(self.input, "", "pasted onto a draft");
        assert!(!self.pasted.contains(&claim.id), "pasted twice");
        self.pasted.push(claim.id);
        (self.input, self.deaf_until, self.printed) = (claim.text.clone(), Some(deaf_until), true);
        self.marker = Some((claim.id, Marker::Pasted));
        Keys::Sent
    }

    pub(crate) fn enter(&mut self, seen: Surface, claim: &Claim, fate: &mut Fate) -> Keys {
        if seen != self.surface() || self.copy_mode {
            return Keys::Refused;
        }
        assert!(!self.dialog, "answered a dialog");
        assert_eq!(self.input, claim.text, "submitted something other than our text");
        self.marker = Some((claim.id, Marker::Entered));
        if self.deaf_until.is_none_or(|until| until <= fate.now()) {
            self.submit(fate);
        }
        Keys::Sent
    }

    fn submit(&mut self, fate: &mut Fate) {
        let prompt = std::mem::take(&mut self.input);
        self.report(Signal::Prompt(claims_in(&prompt)));
        self.prompts.push(prompt);
        self.busy_until = Some(fate.now() + Duration::from_millis(fate.random.u64(..600)));
    }

    fn report(&mut self, signal: Signal) {
        self.printed = true;
        self.journal.extend(self.hooks.then_some(signal));
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        if self.busy_until.take_if(|until| *until <= now).is_some() {
            self.report(Signal::TurnEnded);
        }
    }

    /// The person starts something.
    pub(crate) fn disturb(&mut self, fate: &mut Fate) {
        match fate.random.u8(..3) {
            0 => self.copy_mode = true,
            1 => (self.dialog, self.printed) = (true, true),
            _ if self.dialog || self.copy_mode => {}
            _ => {
                self.person_typed_into_ours += claims_in(&self.input).len();
                self.input.push_str(PERSON);
                self.printed = true;
            }
        }
    }

    /// The person finishes one thing that they have started.
    pub(crate) fn tidy(&mut self, fate: &mut Fate) {
        if self.copy_mode {
            self.copy_mode = false;
        } else if self.dialog {
            (self.dialog, self.printed) = (false, true);
        } else if self.input.contains(PERSON) {
            self.printed = true;
            match fate.random.u8(..4) {
                0 => self.input.clear(),
                1 => self.submit(fate),
                _ => self.input = self.input.replace(PERSON, ""),
            }
        }
    }
}

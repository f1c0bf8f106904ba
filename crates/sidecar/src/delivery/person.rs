//! Whether somebody is typing into the pane. A key shows on the screen only once the program has
//! echoed it, so an empty box proves nothing until the keyboard has been quiet for a while.

use std::time::{Duration, Instant};

use super::idle_timer::AFTER_ACTIVITY;

/// The wait after a key, which outlasts a slow echo. tmux rounds times down, so it is 2 to 3 s.
const QUIET: Duration = Duration::from_secs(3);

/// Somebody whose latest key is younger than this may well press another.
const PRESENT: Duration = Duration::from_secs(30);

/// Between two sights further apart than this, a person may have visited the pane and left.
const CONTINUOUS: Duration = Duration::from_secs(2);

/// What tmux knows of the latest key in any session that shows the pane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keyboard {
    /// The second in which the key was pressed, on the wall clock.
    pub second: u64,
    /// How long ago that second began.
    pub age: Duration,
    pub focus: Focus,
}

/// Where the next key of an attached client would go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Focus {
    /// To another pane, or nowhere: the client is read-only or has detached.
    #[default]
    Elsewhere,
    Pane,
    /// To the pane, from a client in control mode, whose keys tmux does not time.
    PaneUntimed,
}

#[derive(Default)]
pub(super) struct Person {
    /// The latest key, as it was when first seen. Its age then grows whatever the wall clock does.
    key: Option<(Keyboard, Instant)>,
    /// The first and the latest of the sights in a row with the focus elsewhere.
    elsewhere: Option<(Instant, Instant)>,
    /// Until this time, a key of the person's may be on its way to the screen.
    pub typing_until: Option<Instant>,
    pub is_present: bool,
}

impl Person {
    pub(super) fn on_sight(&mut self, keyboard: Option<Keyboard>, now: Instant) {
        let Some(keyboard) = keyboard else { return *self = Self::default() };
        self.key.take_if(|(earlier, _)| earlier.second != keyboard.second);
        let (key, seen_at) = *self.key.get_or_insert((keyboard, now));
        let unbroken = self.elsewhere.filter(|(_, latest)| now < *latest + CONTINUOUS);
        let first = unbroken.map_or(now, |(first, _)| first);
        self.elsewhere = (keyboard.focus == Focus::Elsewhere).then_some((first, now));

        let mut quiet_at = seen_at + QUIET.saturating_sub(key.age);
        if self.elsewhere.is_some() {
            // The person may have typed here just before they left.
            quiet_at = quiet_at.min(first + AFTER_ACTIVITY);
        }
        self.typing_until = Some(quiet_at).filter(|at| *at > now);
        self.is_present = match keyboard.focus {
            Focus::Elsewhere => false,
            Focus::Pane => now < seen_at + PRESENT.saturating_sub(key.age),
            Focus::PaneUntimed => true,
        };
    }
}

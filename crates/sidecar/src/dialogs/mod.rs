//! Turns the dialogs on an agent's screen into requests, each with an id that is never used again.
//!
//! The screen says whether a dialog is open, and a hook may say what it is about. Whatever could mean
//! that another dialog has taken its place ends the request. This has no I/O and no clock.

mod matching;
mod request;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use amp_mesh_protocol::{MessageId, RequestKind};
use amp_mesh_providers::{Ask, Dialog, Entry};

pub(crate) use self::matching::{letters, without_blanks};
pub(crate) use self::request::Step;

/// A dialog that no hook describes is shown once it has stood this long, and so is wholly drawn.
const DRAWN_WITHIN: Duration = Duration::from_millis(60);

/// How long a permission waits for the hook that may describe it.
const HOOK_WITHIN: Duration = Duration::from_millis(600);

/// The same for one whose options only the hook can offer. On a busy machine that starts slowly.
const NEEDED_HOOK_WITHIN: Duration = Duration::from_millis(2500);

/// A screen that no rule knows counts as a dialog once it has stood this long.
const UNKNOWN_FOR: Duration = Duration::from_secs(3);

/// tmux times keys to the second, so a second key can hide behind the first for this long.
const KEYS_BLUR: Duration = Duration::from_millis(1100);

/// A dialog that is still there this long after its answer has not taken it, or is another.
const CLOSES_WITHIN: Duration = Duration::from_secs(2);

/// Some programs open a dialog only after its hook has ended, so the hook is let go after this long.
const SHOWN_WITHIN: Duration = Duration::from_secs(3);

/// What a hook has said is forgotten after this long without any dialog.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// Output this soon after a dialog was first seen is part of its drawing.
const OUTPUT_LAGS: Duration = Duration::from_millis(300);

/// A program that draws the same dialog this often is taken to repaint it, and not to ask again.
const REPAINTS: u32 = 3;

/// Some CLIs erase a dialog and draw it again at each key or tick, and a look can fall in between.
const REDRAWN_WITHIN: Duration = Duration::from_secs(1);

/// A dialog at one look.
#[derive(Clone)]
pub(crate) struct Seen {
    pub dialog: Dialog,
    /// No rule knows the screen.
    pub is_unknown: bool,
    /// A hook is likely to describe it.
    pub expects_hook: bool,
    /// When the program last printed, if it has since the look before.
    pub printed_at: Option<Instant>,
    /// When a program that has no hooks last printed, if that has left the screen as it was.
    pub redrawn_at: Option<Instant>,
    /// The second of the latest key of a person who is at the pane, and how long ago that began.
    pub key: Option<(u64, Duration)>,
}

/// What a hook has said.
#[derive(Clone)]
pub(crate) struct Asked {
    pub id: MessageId,
    pub ask: Ask,
    /// The hook waits, so the answer needs no keys.
    pub is_waiting: bool,
    /// When it came, or when a dialog was last seen since.
    at: Instant,
}

pub(crate) struct Open {
    pub dialog: Dialog,
    pub asked: Option<Asked>,
    /// The answers so far, to an ask that has several questions.
    answers: Vec<Vec<String>>,
    nonce: MessageId,
    since: Instant,
    shown_from: Instant,
    key: Option<u64>,
    repaints: u32,
    answered_at: Option<Instant>,
    /// A hook would tell of another dialog, so this one can be taken to be the same when it is back.
    may_flicker: bool,
    /// Since when the looks have not shown it, although nothing else says that it has ended.
    missing_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Cleanup {
    /// Lets a waiting hook go.
    Release(MessageId),
    Remove(MessageId),
}

#[derive(Default)]
pub(crate) struct Dialogs {
    asks: Vec<Asked>,
    open: Option<Open>,
    looked_at: Option<Instant>,
    /// Set while our own keys change the screen. It says whether anything else has ended the dialog.
    answering: Option<bool>,
}

impl Open {
    fn new(seen: &Seen, asked: Option<Asked>, now: Instant) -> Self {
        let pause = match (&asked, seen) {
            (Some(asked), _) if asked.is_waiting => Duration::ZERO,
            (None, Seen { is_unknown: true, .. }) => UNKNOWN_FOR,
            (None, it) if it.expects_hook && it.dialog.kind != RequestKind::Dialog => {
                if it.dialog.entry == Entry::Unknown { NEEDED_HOOK_WITHIN } else { HOOK_WITHIN }
            }
            (_, it) if it.expects_hook && it.dialog.entry == Entry::Unknown => HOOK_WITHIN,
            _ => DRAWN_WITHIN.saturating_sub(seen.printed_at.map_or(Duration::ZERO, |at| now - at)),
        };
        let is_direct = asked.as_ref().is_some_and(|it| it.is_waiting);
        let blur = seen.key.filter(|_| !is_direct).map(|(_, age)| KEYS_BLUR.saturating_sub(age));
        Self {
            dialog: seen.dialog.clone(),
            answers: Vec::new(),
            // A new sidecar finds the same hook waiting, and so keeps its request open.
            nonce: asked.as_ref().filter(|_| is_direct).map_or_else(MessageId::random, |it| it.id),
            asked,
            since: now,
            shown_from: now + pause.max(blur.unwrap_or_default()),
            key: seen.key.map(|it| it.0),
            repaints: 0,
            answered_at: None,
            may_flicker: seen.expects_hook && matches!(seen.dialog.entry, Entry::Menu(_)),
            missing_since: None,
        }
    }

    pub(crate) fn id(&self) -> MessageId {
        MessageId::derived(&("request", self.nonce, self.answers.len()))
    }

    /// The ask whose hook takes the answer.
    pub(crate) fn direct(&self) -> Option<&Asked> {
        self.asked.as_ref().filter(|it| it.is_waiting)
    }

    fn is_redrawn(&self, seen: &Seen) -> bool {
        self.repaints < REPAINTS && seen.redrawn_at.is_some_and(|at| at > self.since + OUTPUT_LAGS)
    }

    /// Our own keys may change how a menu's options read, and nothing else of it.
    fn looks_like(&self, dialog: &Dialog, is_answering: bool) -> bool {
        let is_menu = is_answering && matches!(self.dialog.entry, Entry::Menu(_));
        self.dialog.is_like(dialog) || (is_menu && self.dialog.is_the_same_menu(dialog))
    }

    /// Whether `seen`, which `asked` describes, is surely the same dialog.
    fn goes_on(
        &self,
        seen: &Seen,
        asked: Option<&Asked>,
        is_answering: bool,
        now: Instant,
    ) -> bool {
        let identity = |it: &Asked| (it.id, it.is_waiting);
        let is_same_ask = self.asked.as_ref().map(identity) == asked.map(identity);
        match self.answered_at {
            Some(at) if now >= at + CLOSES_WITHIN => false,
            Some(_) => asked.is_none() && self.dialog.text == seen.dialog.text,
            None if self.direct().is_some() => is_same_ask,
            None => {
                // A late hook that only repeats the screen leaves the request's text as it is.
                let adds_nothing =
                    |it: &Asked| !it.is_waiting && seen.dialog.text.contains(&it.ask.text);
                (is_same_ask || (self.asked.is_none() && asked.is_some_and(adds_nothing)))
                    && self.looks_like(&seen.dialog, is_answering)
                    && seen.key.is_none_or(|it| Some(it.0) == self.key)
            }
        }
    }
}

impl Dialogs {
    pub(crate) fn knows(&self, id: MessageId) -> bool {
        self.asks.iter().any(|it| it.id == id)
    }

    pub(crate) fn on_ask(&mut self, id: MessageId, ask: Ask, is_waiting: bool, now: Instant) {
        self.asks.push(Asked { id, ask, is_waiting, at: now });
    }

    /// `is_alive` says whether the hook of an ask still waits.
    pub(crate) fn on_look(
        &mut self,
        seen: Option<Seen>,
        is_alive: impl Fn(MessageId) -> bool,
        now: Instant,
    ) -> Vec<Cleanup> {
        let (is_answering, is_flicker) =
            (self.answering.is_some(), self.is_flicker(seen.as_ref(), now));
        self.looked_at = Some(now);
        if let Some(open) = &mut self.open {
            open.missing_since = open.missing_since.or(Some(now)).filter(|_| is_flicker);
        }
        if is_flicker {
            return Vec::new();
        }
        // The program ends a hook whose dialog was closed at the keyboard.
        let mut ended = Vec::from_iter(
            self.asks.iter().filter(|it| it.is_waiting && !is_alive(it.id)).map(|it| it.id),
        );
        let earlier = self.open.take();
        let current =
            earlier.as_ref().and_then(|it| Some((it.asked.as_ref()?.id, it.answered_at.is_some())));
        ended.extend(current.filter(|it| it.1).map(|it| it.0));
        let (mut cleanup, key) = (Vec::new(), earlier.as_ref().and_then(|it| it.key));
        let is_over = seen.as_ref().is_none_or(|seen| seen.key.is_some_and(|it| Some(it.0) != key));
        if let Some(seen) = seen {
            self.asks.iter_mut().for_each(|it| it.at = now);
            let asks = Vec::from_iter(self.asks.iter().filter(|it| !ended.contains(&it.id)));
            let asked = matching::choose(&asks, earlier.as_ref(), &seen.dialog).cloned();
            self.open = Some(
                match earlier.filter(|it| it.goes_on(&seen, asked.as_ref(), is_answering, now)) {
                    Some(open)
                        if open.is_redrawn(&seen)
                            && open.answered_at.is_none()
                            && self.answering.is_none() =>
                    {
                        Open { repaints: open.repaints + 1, ..Open::new(&seen, asked, now) }
                    }
                    Some(open) if open.answered_at.is_some() => Open { asked: None, ..open },
                    Some(open) => {
                        let is_described = open.asked.is_none() && asked.is_some();
                        let shown_from = Open::new(&seen, asked.clone(), open.since).shown_from;
                        let shown_from = if is_described {
                            shown_from.min(open.shown_from)
                        } else {
                            open.shown_from
                        };
                        Open { dialog: seen.dialog, asked, shown_from, ..open }
                    }
                    None => Open::new(&seen, asked, now),
                },
            );
        }
        let described = self.open.as_ref().and_then(|it| Some(it.asked.as_ref()?.id));
        let is_anothers = current.zip(described).is_some_and(|(current, now)| current.0 != now);
        self.answering = self.answering.map(|was_replaced| was_replaced || is_over || is_anothers);
        ended.extend(current.map(|it| it.0).filter(|id| Some(*id) != described));
        ended.extend(self.asks.iter().filter(|it| now >= it.at + KEPT_FOR).map(|it| it.id));
        cleanup.extend(
            self.asks.extract_if(.., |it| ended.contains(&it.id)).map(|it| Cleanup::Remove(it.id)),
        );
        for asked in self.asks.iter_mut().filter(|it| it.is_waiting && now >= it.at + SHOWN_WITHIN)
        {
            asked.is_waiting = false;
            cleanup.push(Cleanup::Release(asked.id));
        }
        cleanup
    }

    /// Whether a look that does not show the open dialog may only have caught it being redrawn.
    fn is_flicker(&self, seen: Option<&Seen>, now: Instant) -> bool {
        let Some(open) = self.open().filter(|it| it.may_flicker && it.direct().is_none()) else {
            return false;
        };
        let is_plain_to_see = |seen: &Seen| {
            let asked = matching::choose(&Vec::from_iter(&self.asks), Some(open), &seen.dialog);
            open.looks_like(&seen.dialog, self.answering.is_some())
                || asked.is_some_and(|it| open.asked.as_ref().is_none_or(|ours| ours.id != it.id))
                || seen.key.is_some_and(|it| Some(it.0) != open.key)
        };
        open.missing_since.is_none_or(|since| now < since + REDRAWN_WITHIN)
            && !seen.is_some_and(is_plain_to_see)
    }

    /// Whether the next looks have yet to tell if the open dialog is still there.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.open.as_ref().is_some_and(|it| it.missing_since.is_some())
    }

    /// The dialog that waits for an answer, once the latest look has shown it to be settled.
    pub(crate) fn open(&self) -> Option<&Open> {
        let is_shown =
            |it: &&Open| it.answered_at.is_none() && self.looked_at >= Some(it.shown_from);
        self.open.as_ref().filter(is_shown)
    }

    /// Whatever dialog was on the screen at the latest look.
    pub(crate) fn on_screen(&self) -> Option<&Dialog> {
        self.open.as_ref().filter(|_| !self.is_in_doubt()).map(|it| &it.dialog)
    }

    /// Whether a dialog is on the screen that is about to become a request.
    pub(crate) fn is_settling(&self) -> bool {
        let is_soon =
            |it: &Open| it.answered_at.is_none() && it.shown_from < it.since + UNKNOWN_FOR;
        self.is_in_doubt() || (self.open().is_none() && self.open.as_ref().is_some_and(is_soon))
    }

    /// Whether the pane's output should be followed closely, for a dialog that is open or about to be.
    pub(crate) fn is_attentive(&self) -> bool {
        self.open.is_some() || !self.asks.is_empty()
    }

    /// When a look is needed although nothing has happened.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let open = self
            .open
            .iter()
            .map(|it| it.answered_at.map_or(it.shown_from, |at| at + CLOSES_WITHIN));
        let asks = self.asks.iter().filter(|_| self.open.is_none());
        let asks = asks.map(|it| it.at + if it.is_waiting { SHOWN_WITHIN } else { KEPT_FOR });
        let doubt = self.open.iter().filter_map(|it| Some(it.missing_since? + REDRAWN_WITHIN));
        open.chain(asks).chain(doubt).filter(|at| Some(*at) > self.looked_at).min()
    }

    pub(crate) fn set_answering(&mut self, is_answering: bool) {
        self.answering = is_answering.then_some(false);
    }

    /// Whether the dialog that is being answered has closed, or a person has pressed a key in it.
    pub(crate) fn was_replaced(&self) -> bool {
        self.answering == Some(true)
    }

    /// Moves on to the next question of the open ask.
    pub(crate) fn on_part_answered(&mut self, answer: Vec<String>) {
        self.open.iter_mut().for_each(|open| open.answers.push(answer.clone()));
    }

    pub(crate) fn on_answered(&mut self, now: Instant) {
        self.open.iter_mut().for_each(|open| open.answered_at = Some(now));
    }
}

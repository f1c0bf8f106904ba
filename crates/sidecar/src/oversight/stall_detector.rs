//! Decides when an agent's state is news for somebody else: for the callers of its tasks, or for
//! the person. Like [`delivery`](crate::delivery), it has no I/O and no clock.

use std::time::{Duration, Instant};

use amp_mesh_protocol::{Backoff, MessageId, Name};
use amp_mesh_tasks::task::{Task, Waiting};

use super::api_error;
use super::situation::{Doing, Situation};
use crate::delivery::Turn;

/// The wait after a hook has reported the end of a turn. It outlasts a prompt that the CLI queued.
const AFTER_TURN: Duration = Duration::from_secs(2);

/// How many times longer an idle screen must last against a hook's word that a turn has begun. On a
/// loaded machine a CLI can take seconds to show its turn.
const AGAINST_HOOKS: u32 = 6;

/// A person who is at the pane answers a dialog sooner than this, and needs no message about it.
const DIALOG_PATIENCE: Duration = Duration::from_secs(3);

/// The wait after an exit, in which an answer that the program sent last can still arrive.
const AFTER_EXIT: Duration = Duration::from_millis(300);

/// A shorter turn between two waits is not worth two messages to the caller.
const WORTH_TELLING: Duration = Duration::from_secs(2);

/// The pause before the first check-in, as a multiple of `remind_after`. It doubles with each.
const FIRST_CHECK_IN: u32 = 12;
const FIRST_CHECK_IN_ON_A_COLLEAGUE: u32 = 120;
const LONGEST_CHECK_IN_PAUSE: Duration = Duration::from_secs(4 * 3600);

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(600);

/// The person hears of an outage that has outlasted this many retries, which is over a minute.
const RETRIES_BEFORE_ALERT: u32 = 4;

/// The agent's work fails after this many retries, which take about a day.
const MOST_RETRIES: u32 = 150;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Tell this task's caller what it waits for now.
    Announce(MessageId, Option<Waiting>),
    /// The worker has stopped without a report on this task.
    Remind(MessageId),
    /// Ask the worker whether this task still has to wait.
    CheckIn(MessageId),
    /// Ask the agent to go on with the turn that an error cut short.
    Retry,
    /// Tell the person of the error.
    ReportError,
    /// The error lasts, so fail what the agent has begun.
    GiveUp,
    /// Tell those who wait for an answer that none will come.
    Decline,
    /// Tell this task's caller of the usage limit.
    ReportLimit(MessageId),
    /// Tell the person of the dialog.
    ReportDialog,
}

pub(crate) struct StallDetector {
    name: Name,
    /// How long resting must last when no hook confirms it.
    pub remind_after: Duration,
    pub situation: Situation,
    since: Instant,
    /// The number of retries since the last turn that ended without an error.
    retries: u32,
    error_reported: bool,
    has_reported_dialog: bool,
    /// What has been done since the situation began.
    done: Vec<Action>,
}

impl StallDetector {
    pub(crate) fn new(name: Name, remind_after: Duration, now: Instant) -> Self {
        let (situation, retries, error_reported, has_reported_dialog, done) = Default::default();
        Self {
            name,
            remind_after,
            situation,
            since: now,
            retries,
            error_reported,
            has_reported_dialog,
            done,
        }
    }

    pub(crate) fn on_situation(&mut self, situation: Situation, now: Instant) {
        let is_resting = matches!(situation.doing, Doing::Resting(_));
        if situation.has_answered || (is_resting && situation.error.is_none()) {
            (self.retries, self.error_reported) = (0, false);
        }
        let request = |it: &Situation| it.request.as_ref().map(|it| it.id);
        // The first report is due even for a dialog that keeps changing, and a further one is not.
        let is_next_dialog =
            self.has_reported_dialog && request(&situation) != request(&self.situation);
        self.has_reported_dialog &= situation.doing == self.situation.doing;
        if situation.doing != self.situation.doing
            || is_next_dialog
            || situation.retrying.is_some() != self.situation.retrying.is_some()
            || (is_resting && situation.progress() != self.situation.progress())
        {
            self.since = now;
            self.done.clear();
        }
        self.situation = situation;
    }

    /// An action that could not be done comes up again.
    pub(crate) fn on_failed(&mut self, action: &Action, now: Instant) {
        self.done.retain(|done| done != action);
        self.error_reported &= *action != Action::ReportError;
        self.since = now + Duration::from_secs(1);
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<Action> {
        let (action, _) = self.next().filter(|(_, due)| *due <= now)?;
        match &action {
            Action::Retry => self.retries += 1,
            Action::ReportDialog => self.has_reported_dialog = true,
            Action::ReportError => self.error_reported = true,
            // A task may come to wait for the same thing again.
            Action::Announce(id, _) => {
                self.done.retain(|done| !matches!(done, Action::Announce(it, _) if it == id));
            }
            _ => {}
        }
        self.done.push(action.clone());
        Some(action)
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.next().map(|(_, due)| due)
    }

    fn next(&self) -> Option<(Action, Instant)> {
        let actions = self.announcements().chain(self.actions());
        let actions = actions.filter(|(action, _)| !self.done.contains(action));
        let (action, patience) = actions.min_by_key(|(_, patience)| *patience)?;
        Some((action, self.since + patience))
    }

    fn announcements(&self) -> impl Iterator<Item = (Action, Duration)> {
        self.situation.owed.iter().filter_map(|task| {
            let waiting = self.situation.waiting(&self.name, task);
            let patience = match self.situation.doing {
                Doing::Asking => DIALOG_PATIENCE,
                Doing::Working if waiting.is_none() || self.situation.retrying.is_some() => {
                    WORTH_TELLING
                }
                _ => Duration::ZERO,
            };
            (waiting != task.waiting).then_some((Action::Announce(task.id, waiting), patience))
        })
    }

    /// The possible actions, each with how long the situation must have lasted before it is due.
    fn actions(&self) -> Vec<(Action, Duration)> {
        let Situation { owed, owes_answer, .. } = &self.situation;
        let decline = |patience| owes_answer.then_some((Action::Decline, patience));
        match self.situation.doing {
            Doing::Resting(turn) => {
                let long = self.remind_after.saturating_mul(AGAINST_HOOKS);
                let patience = match turn {
                    // Whoever has pressed Esc needs time to say what they want instead.
                    _ if self.situation.was_interrupted => long,
                    Turn::Ended => AFTER_TURN.min(self.remind_after),
                    Turn::Unreported => self.remind_after,
                    Turn::Begun => long,
                };
                if let Some(error) = &self.situation.error {
                    return self.after_error(error);
                }
                let begun = owed.iter().filter(|task| task.begun);
                let actions = begun.filter_map(|task| self.at_rest(task, patience));
                actions.chain(decline(patience)).collect()
            }
            Doing::Exited => Vec::from_iter(decline(AFTER_EXIT)),
            Doing::Limited { asking } => {
                let reports = owed.iter().map(|task| Action::ReportLimit(task.id));
                let actions = reports.chain(asking.then_some(Action::ReportDialog));
                actions.map(|action| (action, Duration::ZERO)).collect()
            }
            Doing::Asking => vec![(Action::ReportDialog, DIALOG_PATIENCE)],
            Doing::Working | Doing::Held | Doing::SomethingElse => Vec::new(),
        }
    }

    fn at_rest(&self, task: &Task, patience: Duration) -> Option<(Action, Duration)> {
        let awaits_person = task.asked.iter().any(|it| it.is_question && it.is_for_person(task));
        if awaits_person || self.situation.delegated(task).is_some() {
            return None;
        }
        let awaits_agent = (task.asked.iter())
            .any(|it| it.is_question || !(it.is_for_caller(task) || it.is_for_person(task)));
        // A message without a question mark may still be a request that awaits an answer.
        let may_have_asked = !task.asked.is_empty() && task.reminded;
        let first = if awaits_agent {
            FIRST_CHECK_IN_ON_A_COLLEAGUE
        } else if self.situation.background || may_have_asked {
            FIRST_CHECK_IN
        } else {
            return Some((Action::Remind(task.id), patience));
        };
        let pause = Backoff::new(self.remind_after.saturating_mul(first), LONGEST_CHECK_IN_PAUSE)
            .pause(task.check_ins);
        Some((Action::CheckIn(task.id), pause.max(patience)))
    }

    fn after_error(&self, error: &str) -> Vec<(Action, Duration)> {
        let Situation { owed, by_mail, background, .. } = &self.situation;
        // Only amp's work is retried. A person takes up their own conversation again.
        let has_business = *by_mail || owed.iter().any(|task| task.begun);
        // Until a retry has had its turn, the error is the one from before.
        if !has_business || self.done.contains(&Action::Retry) {
            return Vec::new();
        }
        // One refusal may be a login that is just being renewed.
        let lasts = (api_error::lasts(error) && self.retries > 0) || self.retries >= MOST_RETRIES;
        let report = !self.error_reported && (lasts || self.retries >= RETRIES_BEFORE_ALERT);
        let backoff = Backoff::new(self.remind_after, LONGEST_RETRY_PAUSE);
        let next = match lasts && !background {
            true => (Action::GiveUp, Duration::ZERO),
            false => (Action::Retry, backoff.pause(self.retries)),
        };
        report.then_some((Action::ReportError, Duration::ZERO)).into_iter().chain([next]).collect()
    }
}

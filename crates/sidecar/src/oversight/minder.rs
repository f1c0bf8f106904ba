//! Decides when an agent's state is news for somebody else: for the callers of its tasks, or for
//! the person. Like [`delivery`](crate::delivery), it has no I/O and no clock.

use std::time::{Duration, Instant};

use amp_mesh_patterns::task::Task;
use amp_mesh_protocol::{AgentState, MessageId};

use crate::delivery::Turn;

/// A hook has said that the turn is over. This outlasts a prompt that the CLI had queued.
const AFTER_TURN: Duration = Duration::from_secs(2);

/// How many times longer an idle screen must last against a hook's word that a turn has begun. On a
/// loaded machine a CLI can take seconds to show its turn.
const AGAINST_HOOKS: u32 = 6;

/// A person who is at the pane answers a dialog sooner than this, and needs no message about it.
const DIALOG_PATIENCE: Duration = Duration::from_secs(3);

/// Lets a report arrive that the program sent as its last act.
const AFTER_EXIT: Duration = Duration::from_millis(300);

/// What the agent is doing, as far as that matters here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doing {
    /// Idle, with no mail to come.
    Resting(Turn),
    /// Showing a dialog, as opposed to being in a tmux mode.
    Asking,
    /// `asking` says that only a person can take it further.
    Limited {
        asking: bool,
    },
    Exited,
    SomethingElse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    /// The worker has stopped without a report on this task.
    Prod(MessageId),
    /// Fail this task, whose worker is dead.
    Bury(MessageId),
    /// Tell this task's caller of the usage limit.
    Excuse(MessageId),
    /// Tell this task's caller that it waits for `amp resume`.
    Postpone(MessageId),
    /// Tell the person of the dialog.
    Summon,
}

pub(crate) struct Minder {
    /// How long resting must last when no hook confirms it.
    pub remind_after: Duration,
    doing: Doing,
    since: Instant,
    /// If not, the program went with the machine or while amp was down.
    seen_alive: bool,
    owed: Vec<Task>,
    given: Vec<Task>,
    /// What has been done since `doing` began.
    done: Vec<Chore>,
}

impl Doing {
    pub(crate) fn of(state: AgentState, dialog: bool, has_work: bool, turn: Turn) -> Self {
        match state {
            AgentState::Idle if !has_work => Self::Resting(turn),
            AgentState::Blocked if dialog => Self::Asking,
            AgentState::Limited => Self::Limited { asking: dialog },
            AgentState::Exited => Self::Exited,
            _ => Self::SomethingElse,
        }
    }
}

impl Minder {
    pub(crate) fn new(remind_after: Duration, now: Instant) -> Self {
        let (owed, given, done) = Default::default();
        let (doing, seen_alive) = (Doing::SomethingElse, false);
        Self { remind_after, doing, since: now, seen_alive, owed, given, done }
    }

    pub(crate) fn on_doing(&mut self, doing: Doing, now: Instant) {
        self.seen_alive |= doing != Doing::Exited;
        if std::mem::replace(&mut self.doing, doing) != doing {
            self.since = now;
            self.done.clear();
        }
    }

    /// The open tasks of the mailbox.
    pub(crate) fn on_tasks(&mut self, owed: Vec<Task>, given: Vec<Task>, now: Instant) {
        if (&owed, &given) != (&self.owed, &self.given) && matches!(self.doing, Doing::Resting(_)) {
            self.since = now;
            self.done.clear();
        }
        (self.owed, self.given) = (owed, given);
    }

    pub(crate) fn owed(&self, id: MessageId) -> Option<&Task> {
        self.owed.iter().find(|task| task.id == id)
    }

    /// A chore that could not be done comes up again.
    pub(crate) fn on_failed(&mut self, chore: Chore, now: Instant) {
        self.done.retain(|done| *done != chore);
        self.since = now + Duration::from_secs(1);
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<Chore> {
        let (chore, _) = self.next().filter(|(_, due)| *due <= now)?;
        self.done.push(chore);
        Some(chore)
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.next().map(|(_, due)| due)
    }

    fn next(&self) -> Option<(Chore, Instant)> {
        let owed = self.owed.iter();
        let (chores, patience): (Vec<Chore>, _) = match self.doing {
            Doing::Resting(turn) => {
                let stalled = owed.filter(|task| task.begun && !self.has_delegated(task));
                let patience = match turn {
                    Turn::Ended => AFTER_TURN.min(self.remind_after),
                    Turn::Unreported => self.remind_after,
                    Turn::Begun => self.remind_after.saturating_mul(AGAINST_HOOKS),
                };
                (stalled.map(|task| Chore::Prod(task.id)).collect(), patience)
            }
            Doing::Exited => {
                let lost = owed.filter(|task| !task.terms.retry);
                let chore = |task: &Task| match task.begun || self.seen_alive {
                    true => Chore::Bury(task.id),
                    false => Chore::Postpone(task.id),
                };
                (lost.map(chore).collect(), AFTER_EXIT)
            }
            Doing::Limited { asking } => {
                let excuses = owed.map(|task| Chore::Excuse(task.id));
                (excuses.chain(asking.then_some(Chore::Summon)).collect(), Duration::ZERO)
            }
            Doing::Asking => (vec![Chore::Summon], DIALOG_PATIENCE),
            Doing::SomethingElse => return None,
        };
        Some((chores.into_iter().find(|chore| !self.done.contains(chore))?, self.since + patience))
    }

    /// A worker may rest while it waits for a task of its own. Only a later one counts, so that
    /// two agents who ignore each other's tasks are not excused by each other.
    fn has_delegated(&self, task: &Task) -> bool {
        self.given.iter().any(|given| given.opened_at > task.opened_at)
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::{Party, PublicKey, Timestamp};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RESTING: Doing = Doing::Resting(Turn::Unreported);

    fn task(opened_at: u64) -> Task {
        let party = Party { address: "a".parse().unwrap(), key: PublicKey([1; 32]) };
        Task {
            id: MessageId::random(),
            caller: party.clone(),
            worker: party,
            author: None,
            gist: String::new(),
            terms: Default::default(),
            opened_at: Timestamp(opened_at),
            deadline: Timestamp(u64::MAX),
            begun: true,
            reminded: false,
            ending: None,
        }
    }

    /// All that is done within an hour of `doing`, and after how many seconds.
    fn hour_of(doing: Doing, owed: &[Task], given: &[Task]) -> Vec<(Chore, u64)> {
        let start = Instant::now();
        let mut minder = Minder::new(5 * SECOND, start);
        let look = |second| {
            let now = start + SECOND * second;
            minder.on_tasks(owed.to_vec(), given.to_vec(), now);
            minder.on_doing(doing, now);
            Some((minder.poll(now)?, u64::from(second)))
        };
        (0..3600).filter_map(look).collect()
    }

    #[test]
    fn c2_an_idle_agent_with_no_task_causes_nothing_in_an_hour() {
        assert_eq!(hour_of(RESTING, &[], &[task(1)]), []);
    }

    #[test]
    fn a_resting_worker_is_prodded_sooner_or_later_on_a_hooks_word_and_not_before_it_has_begun() {
        let owed = [task(1), Task { begun: false, ..task(2) }];
        let prod = Chore::Prod(owed[0].id);
        assert_eq!(hour_of(RESTING, &owed, &[]), [(prod, 5)]);
        assert_eq!(hour_of(Doing::Resting(Turn::Ended), &owed, &[]), [(prod, 2)]);
        assert_eq!(hour_of(Doing::Resting(Turn::Begun), &owed, &[]), [(prod, 30)]);
    }

    #[test]
    fn a_worker_may_wait_for_a_task_that_it_gave_later_but_not_for_an_earlier_one() {
        let owed = [task(5)];
        assert_eq!(hour_of(RESTING, &owed, &[task(6)]), []);
        assert_eq!(hour_of(RESTING, &owed, &[task(4)]).len(), 1);
    }

    #[test]
    fn a_dialog_and_a_limit_are_told_once_however_long_they_last() {
        let owed = [task(1)];
        assert_eq!(hour_of(Doing::Asking, &owed, &[]), [(Chore::Summon, 3)]);
        let excuse = (Chore::Excuse(owed[0].id), 0);
        assert_eq!(hour_of(Doing::Limited { asking: false }, &owed, &[]), [excuse]);
        let both = [excuse, (Chore::Summon, 1)];
        assert_eq!(hour_of(Doing::Limited { asking: true }, &owed, &[]), both);
    }
}

//! Tells a loop of tasks from a long job.
//!
//! A task is one deeper than the task that its giver was last shown, so tasks that beget tasks get
//! ever deeper. A worker may also put a task to its lead. That takes the lead deeper only until a
//! result comes, so all of a lead's tasks are equally deep. A lead that never stops differs from an
//! honest one only in how many it gives.

use amp_mesh_protocol::{Address, MessageId, Timestamp, limits};
use serde::{Deserialize, Serialize};

/// Honest delegation is seldom deeper.
const SHALLOW: u32 = 4;

/// For each task of new work, an agent may give this many that do not count.
const FREE_PER_TASK: u32 = 10;

/// One agent's place in a chain of tasks. It is stored as postcard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TaskChain {
    pub depth: u32,
    /// The agent's depth when it was last shown a task.
    last_shown: u32,
    /// The depth of the last task that the agent gave.
    last_given: u32,
    /// How many tasks the agent has given without a rest. `given_at` is the time of the last.
    given: u32,
    given_at: Timestamp,
    /// The depth of the agent's own job. A result takes the agent back to this depth.
    job_depth: u32,
    /// The task that was last shown becomes the agent's job as soon as the agent gives a task.
    is_new_job: bool,
    /// How many results the agent has not yet followed with a next task.
    results: u32,
    /// A hash of who gave the task that was last shown, unless a result has been shown since.
    asker: Option<MessageId>,
    /// The last `asker` whose task led the agent to give another task.
    passed_on_for: Option<MessageId>,
}

impl TaskChain {
    /// The state after the agent is shown a task of this depth. Zero is a message from a person.
    /// `author` is `None` if the agent wrote the task itself.
    pub(super) fn shown(self, depth: u32, author: Option<&Address>, limit: u32) -> Self {
        // A task beyond the limit was held, so the person must have let it through.
        if depth == 0 || depth > limit {
            return Self::default();
        }
        // A task that results from the agent's own tasks is always deeper than its job.
        let is_new_work = author.is_some() && depth <= self.job_depth;
        let given = self.given.saturating_sub(if is_new_work { FREE_PER_TASK } else { 0 });
        // Tasks that multiply fill the inboxes at one depth, and would take ages to get deep.
        let last_given = if depth <= SHALLOW { 0 } else { self.last_given };
        Self {
            depth: depth.max(last_given),
            last_shown: depth.max(last_given),
            last_given,
            given,
            job_depth: self.job_depth.min(depth),
            asker: author.map(MessageId::derived),
            ..self
        }
    }

    /// The state after a task came while the agent awaited no result, so not from its own worker.
    pub(super) fn with_new_job(self) -> Self {
        Self { depth: self.last_shown, is_new_job: true, results: 0, ..self }
    }

    /// After the agent is shown a result of `worker`, to which it may still owe an earlier task.
    pub(super) fn answered(self, worker: &Address, owes: bool) -> Self {
        let passed_on_for = self.passed_on_for.filter(|it| *it != MessageId::derived(worker));
        // The worker's task lives on in another, so the chain has not ended.
        if owes || passed_on_for != self.passed_on_for {
            return Self { passed_on_for, asker: None, ..self };
        }
        let (depth, results) = (self.job_depth, self.results.saturating_add(1));
        Self { depth, last_given: 0, is_new_job: false, results, asker: None, ..self }
    }

    /// The state after the agent gives a task, and the depth of that task.
    pub(super) fn giving(mut self, limit: u32, now: Timestamp) -> (Self, u32) {
        if std::mem::take(&mut self.is_new_job) {
            self.job_depth = self.depth;
        }
        match self.results.checked_sub(1) {
            // The new task replaces one that has ended, whatever was asked meanwhile.
            Some(results) => (self.results, self.depth) = (results, self.job_depth),
            None => self.passed_on_for = self.asker.or(self.passed_on_for),
        }
        let last_given = self.depth.saturating_add(1);
        // An agent this deep is in a loop. Keep it deep, or results alone would make it look like a
        // lead.
        if self.depth > SHALLOW.max(limit - limit / 4) {
            self.depth = last_given;
        }
        (Self { last_given, ..self.counting(now) }, last_given)
    }

    /// After the agent gives a task or plans a check-in.
    pub(super) fn counting(self, now: Timestamp) -> Self {
        Self { given: self.given(now).saturating_add(1), given_at: now, ..self }
    }

    fn given(self, now: Timestamp) -> u32 {
        if now.since(self.given_at) < limits::REST { self.given } else { 0 }
    }

    pub(super) fn has_given_too_many(self, limit: u32, now: Timestamp) -> bool {
        self.given(now) > limit.saturating_mul(limits::TASKS_PER_LINK)
    }
}

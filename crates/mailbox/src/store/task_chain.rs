//! Tells a loop of tasks from a long job.
//!
//! A task is one deeper than the task that its giver was last shown. Results and other mail leave
//! that depth as it is, so all of a lead's tasks are equally deep, while tasks that beget tasks get
//! ever deeper. A lead that never stops differs from an honest one only in how many it gives.

use amp_mesh_protocol::{Timestamp, limits};
use serde::{Deserialize, Serialize};

/// Honest delegation is seldom deeper. A task within this depth is new work for its worker.
const SHALLOW: u32 = 4;

/// Where one agent stands. It is stored as postcard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TaskChain {
    pub depth: u32,
    /// The depth of the last task that it gave.
    last_given: u32,
    /// How many tasks it has given without a rest or new work, and when the last.
    given: u32,
    given_at: Timestamp,
}

impl TaskChain {
    /// After the agent is shown a task of this depth, or for zero a person's word.
    pub(super) fn shown(self, depth: u32, limit: u32) -> Self {
        match depth {
            // It was held, and the person has let it through.
            _ if depth > limit => Self::default(),
            ..=SHALLOW => Self { depth, ..Self::default() },
            // Tasks that multiply fill the inboxes at one depth, and would take ages to get deep.
            _ => Self { depth: depth.max(self.last_given), ..self },
        }
    }

    /// After the agent gives a task, with the depth of that task.
    pub(super) fn giving(self, limit: u32, now: Timestamp) -> (Self, u32) {
        let last_given = self.depth.saturating_add(1);
        // An agent this deep is in a loop. It must not pass for a lead once only results reach it.
        let is_near_limit = self.depth > SHALLOW.max(limit - limit / 4);
        let depth = if is_near_limit { last_given } else { self.depth };
        (Self { depth, last_given, ..self.counting(now) }, last_given)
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

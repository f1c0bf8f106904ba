//! What the rules ask of the team service.

use std::collections::BTreeSet;
use std::time::Duration;

use amp_mesh_protocol::{MessageId, Party, PublicKey, Timestamp};
use serde::{Deserialize, Serialize};

use crate::AgentView;
use crate::job::{Engine, HireSpec};
use crate::notes::Inquiry;
use crate::schedule::Check;

/// The work that the rules want done now. The next step lists again whatever is still wanted.
#[derive(Debug, Default)]
pub struct Agenda {
    pub watch: BTreeSet<PublicKey>,
    pub hire: Vec<Hiring>,
    pub check: Vec<Check>,
    pub dismiss: Vec<Party>,
    /// Searches are listed only once. If the team service dies, their askers ask again.
    pub search: Vec<Inquiry>,
    /// The ids of the saved directories and environments that a worker or a script may still need.
    pub keep: BTreeSet<MessageId>,
    pub wake_at: Option<Timestamp>,
}

/// A fresh worker that is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hiring {
    pub job: MessageId,
    /// The id of the order that the worker will get.
    pub task: MessageId,
    #[serde(rename = "recipe")]
    pub hire_spec: HireSpec,
    pub engine: Engine,
}

impl Agenda {
    /// Whether `time` has come. If it has not, a step is scheduled for then.
    pub(super) fn is_due(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }

    /// Whether what `view` shows has lasted for `time`, none of it before `start`.
    pub(super) fn has_lasted(
        &mut self,
        view: &AgentView,
        start: Timestamp,
        time: Duration,
        now: Timestamp,
    ) -> bool {
        // A start in the future was noted by a clock that has since been put right.
        let start = if start > now { view.since } else { start };
        self.is_due(view.since.max(start) + time, now)
    }
}

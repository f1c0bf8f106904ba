//! An agent's schedule that hardly rests is a loop. Its runs count as a chain of tasks, which their
//! worker's mailbox stops like any other.

use std::time::Duration;

use amp_mesh_protocol::limits;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Streak {
    /// How deep in a chain of tasks the latest run was.
    depth: u32,
    /// How many runs there have been since the last rest.
    runs: u32,
}

impl Streak {
    /// Its owner has added the schedule, or added it again, at this depth.
    pub(super) fn added_at(self, depth: Option<u32>) -> Self {
        Self { depth: self.depth.max(depth.unwrap_or_default()), ..self }
    }

    /// A run begins, after this `pause` if it is not the first.
    pub(super) fn after(self, pause: Option<Duration>) -> Self {
        let runs = self.runs.saturating_add(1);
        match pause {
            None => Self { runs, ..self },
            Some(pause) if pause < limits::CHECK_IN => {
                Self { depth: self.depth.saturating_add(1), runs }
            }
            Some(pause) => Self { depth: 1, runs: if pause < limits::REST { runs } else { 1 } },
        }
    }

    /// The depth of the latest run. A run is held if its depth is over `limit`.
    pub(super) fn depth(self, limit: u32) -> u32 {
        if self.runs > limit.saturating_mul(limits::TASKS_PER_LINK) { u32::MAX } else { self.depth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l4_a_schedule_is_held_the_sooner_the_less_it_rests() {
        let held_at = |seconds| {
            let next = |it: &Streak| Some(it.after(Some(Duration::from_secs(seconds))));
            let first = Streak::default().added_at(Some(1)).after(None);
            std::iter::successors(Some(first), next).take(9999).position(|it| it.depth(50) > 50)
        };
        assert_eq!([1, 60, 1800].map(held_at), [Some(50), Some(1500), None]);
    }
}

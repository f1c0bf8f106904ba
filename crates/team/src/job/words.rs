//! The texts that go into a job and come out of it keep their authors.

use amp_mesh_mailbox::Relayed;
use amp_mesh_mailbox::store::Transaction;
use amp_mesh_protocol::{Envelope, Origin};
use amp_mesh_tasks::task::{Cause, State, Task, WorkLocation};
use serde::{Deserialize, Serialize};

/// Whose words a job's text is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Words {
    pub relayed: Relayed,
    /// The asker wrote all of the text on this host, so a raw agent may execute it.
    pub runnable: bool,
}

/// How an attempt, or a whole job, has ended.
#[derive(Clone, Debug)]
pub(crate) struct Finish {
    pub cause: Cause,
    pub text: String,
    /// `None` for amp's own words.
    pub relayed: Option<Relayed>,
    pub location: WorkLocation,
}

impl Words {
    pub(crate) fn of(order: &Envelope) -> Self {
        let runnable = order.from.address.host.is_none() && order.origin != Origin::External;
        Self { relayed: Relayed::of(order), runnable }
    }

    /// Marks text that includes a result or a script's output, and so is not the person's word.
    pub(crate) fn mixed(&self) -> Self {
        let origin = if self.relayed.source.is_some() { Origin::External } else { Origin::Agent };
        Self { relayed: Relayed { origin, ..self.relayed.clone() }, runnable: false }
    }
}

impl Finish {
    pub(crate) fn ours(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, text: text.into(), relayed: None, location: WorkLocation::default() }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.cause.state() == State::Done
    }

    /// `None` while the task goes on.
    pub(crate) fn of(store: &Transaction, task: &Task) -> Option<Self> {
        let ending = task.ending.as_ref()?;
        let report = ending.report.and_then(|id| store.envelope(id).ok());
        let Some(report) = report.filter(|report| report.from.key == task.worker.key) else {
            let text = format!("The task of {} {}.", task.worker.address, ending.cause.phrase());
            return Some(Self::ours(ending.cause, text));
        };
        let (relayed, location) = (Some(Relayed::of(&report)), WorkLocation::in_report(&report));
        Some(Self { cause: ending.cause, text: report.content.body, relayed, location })
    }
}

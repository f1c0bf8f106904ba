//! What became of a message, a task or a run, on every host that it touched.
//!
//! `legs` asks the mailboxes, `steps` makes a timeline of their answers, and `diagram` draws it.

mod diagram;
mod legs;
mod steps;

use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::Home;
use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::{IdPrefix, Name, Result, Timestamp};

pub use self::legs::{Leg, for_host};

#[derive(Debug)]
pub struct Trace {
    /// `message`, `task` or `run`.
    pub kind: &'static str,
    pub state: String,
    /// From the start to the end, or to now if it has not ended.
    pub duration: Duration,
    pub has_ended: bool,
    /// The traced message, and then what followed from it, in order of time.
    pub hops: Vec<Hop>,
    /// The hosts that did not answer. Their steps are known only from their receipts.
    pub silent: Vec<Name>,
}

#[derive(Debug)]
pub struct Hop {
    pub message: Summary,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub struct Step {
    /// `queued`, `stored`, `typing`, `waiting` or `working`; or how a message or a task has ended.
    pub name: String,
    pub host: String,
    pub at: Timestamp,
    /// `None` for the step that ends a message or a task.
    pub duration: Option<Duration>,
    pub lasts: bool,
    pub why: Vec<Reason>,
}

#[derive(Debug)]
pub struct Reason {
    /// One word, for a program.
    pub cause: String,
    pub text: String,
    pub duration: Option<Duration>,
}

impl Trace {
    pub async fn of(home: &Home, id: &str) -> Result<Self> {
        let root = BrokerClient::new(home).find(&id.trim().parse::<IdPrefix>()?).await?;
        let (root, rest, silent) = legs::gather(home, root).await?;
        Ok(Self { silent, ..steps::trace(root, rest, &crate::this_host(home), Timestamp::now()) })
    }

    pub fn root(&self) -> &Summary {
        &self.hops[0].message
    }
}

impl Reason {
    pub fn sentence(&self) -> String {
        let duration = self.duration.map(|it| format!(" ({})", span(it)));
        format!("{}{}", self.text, duration.unwrap_or_default())
    }
}

/// A duration in two or three digits.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

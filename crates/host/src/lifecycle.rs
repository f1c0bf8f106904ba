//! Where an agent is in its life. This is part of its [record](crate::record).
//!
//! A command writes down what it wants, such as a launch. The agent's sidecar carries that out, and
//! makes every other change. Its rules are in `sidecar/src/lifecycle/machine.rs`.

use amp_mesh_protocol::{Error, MessageId, Name, Nonce, Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Environment, Home, Process, record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It was hired for a task that has not reached its mailbox yet.
    AwaitingTask,
    /// The person has yet to say whether it may start.
    AwaitingApproval,
    Launching,
    Running,
    /// Its program ended by itself, which fails its tasks.
    Exited,
    /// It was ended by `amp stop`, or could not be launched. Its tasks wait.
    Stopped,
    /// It was ended by `amp down`. Its tasks wait.
    ShutDown,
    /// It went down with the machine or with tmux. Its tasks wait.
    Lost,
    /// It has no more use, and is being removed.
    Finished,
}

impl Phase {
    /// Whether it takes `amp resume` for the agent's tasks to go on.
    pub fn awaits_resume(self) -> bool {
        matches!(self, Self::Stopped | Self::ShutDown | Self::Lost)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub phase: Phase,
    /// The task that it was hired for, and after which it is removed.
    pub task: Option<MessageId>,
    /// It had such a task at some time.
    #[serde(default)]
    pub was_hired: bool,
    /// When that task failed, and the worker was kept for the person to look at.
    pub kept_since: Option<Timestamp>,
    /// Present until the person has granted it.
    pub approval: Option<Approval>,
    /// Its program has been running at some time.
    pub has_run: bool,
    pub launch: Launch,
}

/// The latest request to start the program, and what came of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: Nonce,
    /// The environment of whoever asked. It holds secrets, so it is dropped after the launch.
    pub environment: Option<Environment>,
    /// The record's binding is this launch's.
    pub has_pane: bool,
    /// The agent that asked could not wait for the person's approval, and is sent the outcome.
    pub tells_parent: bool,
    /// Present until the command that created the agent has seen the outcome.
    pub spawner: Option<Spawner>,
    /// The last program was not ended on purpose, and was not seen to exit.
    #[serde(default)]
    pub follows_loss: bool,
    pub warnings: Vec<String>,
    pub failure: Option<Error>,
}

/// What lets a repeat of an interrupted `amp spawn` finish the job.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spawner {
    pub process: Process,
    /// A digest of what it asked for.
    pub request: MessageId,
}

/// The request that the person is sent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: MessageId,
    pub subject: String,
    pub text: String,
}

impl Launch {
    pub fn new(environment: Option<Environment>) -> Self {
        Self { id: Nonce::random(), environment, ..Self::default() }
    }
}

impl Lifecycle {
    /// For an agent that has just been asked for.
    pub fn new(launch: Launch, task: Option<MessageId>, approval: Option<Approval>) -> Self {
        let phase = match (task, &approval) {
            (Some(_), _) => Phase::AwaitingTask,
            (None, Some(_)) => Phase::AwaitingApproval,
            (None, None) => Phase::Launching,
        };
        let launch = Launch { tells_parent: phase == Phase::AwaitingApproval, ..launch };
        let was_hired = task.is_some();
        Self { phase, task, was_hired, kept_since: None, approval, has_run: false, launch }
    }

    /// `None` for a mailbox that has no program, such as `me` or a gateway.
    pub fn of(home: &Home, name: &Name) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Part {
            lifecycle: Lifecycle,
        }
        Ok(record::read::<Part>(home, name)?.map(|it| it.lifecycle))
    }

    /// Whether the record can be read, and passes `test`.
    pub fn is(home: &Home, name: &Name, test: impl FnOnce(&Self) -> bool) -> bool {
        Self::of(home, name).ok().flatten().as_ref().is_some_and(test)
    }

    /// Without a sidecar, the broker owns the mailbox. A hired worker keeps one until its task ends.
    pub fn needs_sidecar(&self) -> bool {
        !self.phase.awaits_resume() || self.task.is_some()
    }

    /// Whether its sidecar watches a pane.
    pub fn has_pane(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Exited)
            || (self.phase == Phase::Launching && self.launch.has_pane)
    }

    /// Whether its program is about to be started, with nothing more asked of anybody.
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::AwaitingTask | Phase::Launching) && self.approval.is_none()
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.has_run |= phase == Phase::Running;
        if phase == Phase::Launching {
            self.approval = None;
        } else if phase != Phase::AwaitingApproval {
            self.launch.environment = None;
        }
    }

    /// What `amp stop` does, or with `by_down` what `amp down` does.
    pub fn stop(&mut self, by_down: bool) {
        match self.phase {
            // Nothing runs, and the request stands until the person answers it.
            _ if self.approval.is_some() => {}
            Phase::Finished => {}
            Phase::AwaitingTask | Phase::Stopped | Phase::ShutDown | Phase::Lost if by_down => {}
            Phase::Launching | Phase::Running if by_down => self.enter(Phase::ShutDown),
            _ => self.enter(Phase::Stopped),
        }
    }

    /// What `amp resume` does.
    pub fn resume(&mut self, launch: Launch) {
        let follows_loss = matches!(self.phase, Phase::Lost | Phase::Running);
        self.launch = Launch { spawner: self.launch.spawner, follows_loss, ..launch };
        self.kept_since = None;
        self.enter(Phase::Launching);
    }
}

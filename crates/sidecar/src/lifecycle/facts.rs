//! What the [machine](super::Machine) needs to know, besides the record.

use amp_mesh_host::Lifecycle;
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Status};
use amp_mesh_tasks::task::{Side, State, Task, WaitingFor, books, checkout};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Facts {
    pub program: Program,
    /// amp did not start the program, and never ends it.
    pub is_adopted: bool,
    /// The task that it was hired for.
    pub task: Option<TaskState>,
    /// The request for the person, until that has been granted.
    pub approval: Option<Approval>,
    pub owes_tasks: bool,
    pub awaits_tasks: bool,
    /// All that it owes is known to wait for `amp resume`.
    pub tasks_are_held: bool,
    pub has_mail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    NeverLaunched,
    /// Its pane is open, and waits to be told what to run.
    Unreleased,
    Alive,
    /// Alive and idle, with no mail to come.
    AtRest,
    Exited,
    /// Its tmux server is gone too.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskState {
    NotArrived,
    Open,
    Ended(State, Report),
}

/// What has become of the message that tells a task's caller how it ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report {
    OnItsWay,
    Stored,
    Undelivered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Approval {
    NotRequested,
    Open,
    Granted,
    Refused,
}

impl Program {
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Alive | Self::AtRest)
    }
}

impl Facts {
    /// What the mailbox knows. The caller adds the program.
    pub fn read(store: &Transaction, life: &Lifecycle) -> Outcome<Self> {
        let owed = Side::Worker.all_open(store)?;
        let is_held = |task: &Task| task.waiting_for() == Some(WaitingFor::Resume);
        Ok(Self {
            program: Program::NeverLaunched,
            is_adopted: false,
            task: life.task.map(|id| task_state(store, id)).transpose()?,
            approval: life.approval.as_ref().map(|it| approval(store, it.id)).transpose()?,
            owes_tasks: !owed.is_empty(),
            awaits_tasks: !Side::Caller.all_open(store)?.is_empty(),
            tasks_are_held: owed.iter().all(is_held),
            has_mail: store.counts().pending > 0,
        })
    }

    /// `program` must have been seen after the mailbox was read, or it might pass for resting
    /// just as it has been given a message.
    #[must_use]
    pub fn with(self, program: Program) -> Self {
        let has_work = program == Program::AtRest && self.has_mail;
        Self { program: if has_work { Program::Alive } else { program }, ..self }
    }
}

fn task_state(store: &Transaction, id: MessageId) -> Outcome<TaskState> {
    let Some(task) = books::find(store, id)? else { return Ok(TaskState::NotArrived) };
    let Some(ending) = &task.ending else { return Ok(TaskState::Open) };
    let report = match ending.report.and_then(|id| store.summary(id).ok()).map(|it| it.status) {
        _ if checkout::of(store, id)?.is_some() => Report::OnItsWay,
        Some(Status::Queued) => Report::OnItsWay,
        None | Some(Status::Stored | Status::Delivered(_) | Status::Uncertain) => Report::Stored,
        Some(_) => Report::Undelivered,
    };
    Ok(TaskState::Ended(task.state(), report))
}

fn approval(store: &Transaction, id: MessageId) -> Outcome<Approval> {
    Ok(match books::find(store, id)?.map(|request| request.state()) {
        None => Approval::NotRequested,
        Some(State::Open | State::Running) => Approval::Open,
        Some(State::Done) => Approval::Granted,
        Some(State::Failed | State::Cancelled) => Approval::Refused,
    })
}

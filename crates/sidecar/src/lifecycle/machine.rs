//! Decides the next step in an agent's life. This has no I/O and no clock.
//!
//! It goes by how things stand, and not by what has happened: the record and the [`Facts`] are all
//! that a new sidecar needs to go on from wherever the last one was killed. Every step is harmless
//! when it is taken twice.

use std::time::{Duration, Instant};

use amp_mesh_host::{Lifecycle, Phase};
use amp_mesh_protocol::{Error, Nonce, Timestamp};
use amp_mesh_tasks::task::State;

use super::facts::{Approval, Facts, Program, Report, TaskState};

/// How often a worker whose task has not come asks whether it is still on its way.
pub const ORDER_CHECK: Duration = Duration::from_secs(60);

/// Lets a report arrive that the program sent as its last act, and lets a tmux server that is
/// closing its panes be gone, so that this is not taken for an exit.
const AFTER_EXIT: Duration = Duration::from_millis(500);

/// Lets a worker that has reported finish its turn.
const LAST_TURN: Duration = Duration::from_secs(3);

/// Lets it deal with the result of a task that it gave before it reported.
const RESULT_TURN: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Nothing is to be done until something changes, or until this time.
    Wait(Option<Instant>),
    /// Only record the new phase.
    Enter(Phase),
    /// Find out whether the task's order is still on its way. If not, the agent is `Finished`.
    CheckOrder,
    RequestApproval,
    /// The person has approved, so the launch begins.
    Approve,
    /// The person has not. Fail the task, or tell the agent that asked.
    Refuse,
    /// Leave a message that tells the new program what the last one was doing.
    TellResumed,
    /// End any earlier program, and open a pane that waits for `Release`.
    OpenPane,
    /// Start to observe the pane and deliver mail into it.
    Watch,
    /// Let the pane become the program, and see that it does not end at once.
    Release,
    /// The launch has worked.
    Confirm,
    FailLaunch(Error),
    /// The program has exited, so fail what it owes.
    FailTasks,
    /// The program went down with the machine or with tmux.
    Lose,
    /// Tell the callers of its tasks that those wait for `amp resume`.
    HoldTasks,
    /// The worker stays for the person to look at. One that has failed may later make way for others.
    Keep {
        has_failed: bool,
    },
    /// The command that stopped the agent was killed before it had ended the program.
    EndProgram,
    /// End the program, clear its checkout away, and delete the mailbox.
    Remove,
    /// This sidecar has no more to do. The broker starts another if one is needed.
    Exit,
}

impl Step {
    /// What it changes in the record, which is written after all its other effects.
    pub fn apply(&self, life: &mut Lifecycle, now: Timestamp) {
        match self {
            Self::Enter(phase) => life.enter(*phase),
            Self::Approve => life.enter(Phase::Launching),
            Self::Refuse if life.task.is_none() => life.enter(Phase::Finished),
            Self::OpenPane => life.launch.has_pane = true,
            Self::Confirm => life.enter(Phase::Running),
            Self::FailLaunch(_) if life.launch.tells_parent => life.enter(Phase::Finished),
            Self::FailLaunch(error) => {
                life.launch.failure = Some(error.clone());
                life.enter(Phase::Stopped);
            }
            Self::Lose => life.enter(Phase::Lost),
            Self::Keep { has_failed } => {
                (life.task, life.kept_since) = (None, has_failed.then_some(now));
            }
            _ => {}
        }
    }
}

/// What one sidecar remembers. It serves one launch, because it has that launch's environment.
pub struct Machine {
    launch: Nonce,
    has_told: bool,
    has_opened: bool,
    is_watching: bool,
    has_released: bool,
    launch_error: Option<Error>,
    order_check_at: Instant,
    exited_at: Option<Instant>,
    /// Since when nothing but its own turn has kept a worker that is done, and for how long that may.
    free_since: Option<Instant>,
    last_turn: Duration,
    wake_at: Option<Instant>,
}

impl Machine {
    pub fn new(life: &Lifecycle, now: Instant) -> Self {
        Self {
            launch: life.launch.id,
            has_told: false,
            has_opened: false,
            is_watching: false,
            has_released: false,
            launch_error: None,
            order_check_at: now + ORDER_CHECK,
            exited_at: None,
            free_since: None,
            last_turn: LAST_TURN,
            wake_at: None,
        }
    }

    pub fn on_done(&mut self, step: &Step, now: Instant) {
        match step {
            Step::CheckOrder => self.order_check_at = now + ORDER_CHECK,
            Step::TellResumed => self.has_told = true,
            Step::OpenPane => self.has_opened = true,
            Step::Watch => self.is_watching = true,
            Step::Release => self.has_released = true,
            _ => {}
        }
    }

    /// Returns whether that has failed a launch. Any other step comes up again.
    pub fn on_failed(&mut self, life: &Lifecycle, step: &Step, error: Error) -> bool {
        let is_launch = life.phase == Phase::Launching
            && matches!(step, Step::OpenPane | Step::Watch | Step::Release);
        if is_launch {
            self.launch_error = Some(error);
        }
        is_launch
    }

    pub fn poll(&mut self, life: &Lifecycle, facts: &Facts, now: Instant) -> Step {
        self.wake_at = None;
        if life.launch.id != self.launch {
            return Step::Exit;
        }
        let step = self.for_task(life, facts, now).or_else(|| match life.phase {
            Phase::AwaitingTask | Phase::AwaitingApproval => Self::before_launch(life, facts),
            Phase::Launching => self.launching(life, facts),
            Phase::Running | Phase::Exited => self.running(life, facts, now),
            Phase::Stopped | Phase::ShutDown | Phase::Lost => self.stopped(life, facts),
            Phase::Finished => Some(Step::Remove),
        });
        step.unwrap_or(Step::Wait(self.wake_at))
    }

    /// Whether `time` has come. If not, the next wait ends when it does.
    fn is_due(&mut self, time: Instant, now: Instant) -> bool {
        if now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }

    /// A hired worker goes when its task has ended, or will never come.
    fn for_task(&mut self, life: &Lifecycle, facts: &Facts, now: Instant) -> Option<Step> {
        if life.phase == Phase::Finished || (life.phase == Phase::Launching && life.launch.has_pane)
        {
            return None;
        }
        let (state, report) = match facts.task? {
            TaskState::NotArrived if !life.has_run => {
                return self.is_due(self.order_check_at, now).then_some(Step::CheckOrder);
            }
            // It ended so long ago that it has been pruned.
            TaskState::NotArrived => return Some(Step::Keep { has_failed: false }),
            TaskState::Open | TaskState::Ended(_, Report::OnItsWay) => return None,
            TaskState::Ended(state, report) => (state, report),
        };
        if facts.program == Program::NeverLaunched {
            return Some(Step::Enter(Phase::Finished));
        }
        // A result that did not reach its caller is only to be had from the worker.
        if state == State::Failed || (state == State::Done && report == Report::Undelivered) {
            return Some(Step::Keep { has_failed: state == State::Failed });
        }
        // What it has delegated would be cancelled with it, and it may have a use for the results.
        let awaits_result = state == State::Done && facts.awaits_tasks;
        if facts.owes_tasks || awaits_result {
            self.free_since = None;
            self.last_turn = if awaits_result { RESULT_TURN } else { LAST_TURN };
            return None;
        }
        let turn_ends = *self.free_since.get_or_insert(now) + self.last_turn;
        let is_in_a_turn = state == State::Done && facts.program == Program::Alive;
        (!is_in_a_turn || self.is_due(turn_ends, now)).then_some(Step::Enter(Phase::Finished))
    }

    fn before_launch(life: &Lifecycle, facts: &Facts) -> Option<Step> {
        match (facts.approval, facts.task) {
            (_, Some(TaskState::Ended(..))) => None,
            (Some(Approval::NotRequested), _) => Some(Step::RequestApproval),
            (_, Some(TaskState::NotArrived)) => None,
            (Some(Approval::Open), _) => {
                (life.phase == Phase::AwaitingTask).then_some(Step::Enter(Phase::AwaitingApproval))
            }
            (Some(Approval::Granted), _) => Some(Step::Approve),
            (Some(Approval::Refused), _) => Some(Step::Refuse),
            (None, _) => Some(Step::Enter(Phase::Launching)),
        }
    }

    fn launching(&mut self, life: &Lifecycle, facts: &Facts) -> Option<Step> {
        if let Some(error) = &self.launch_error {
            return Some(Step::FailLaunch(error.clone()));
        }
        if !self.has_told {
            return Some(Step::TellResumed);
        }
        // An earlier sidecar has started it, or the person has, in a pane that is being adopted.
        let is_running = life.launch.has_pane && !self.has_opened && facts.program.is_alive();
        let has_ended = matches!(facts.task, Some(TaskState::Ended(..)));
        Some(match (is_running, self.has_opened, self.is_watching) {
            (false, false, true) => Step::Confirm,
            // Its work is over, so a launch that was cut short is not made again.
            (false, false, _) if has_ended => Step::Enter(Phase::Stopped),
            (false, false, _) => Step::OpenPane,
            (_, _, false) => Step::Watch,
            (false, true, true) if !self.has_released => Step::Release,
            (_, _, true) => Step::Confirm,
        })
    }

    fn running(&mut self, life: &Lifecycle, facts: &Facts, now: Instant) -> Option<Step> {
        if facts.program != Program::Exited {
            self.exited_at = None;
        }
        match (life.phase, facts.program) {
            // A failed worker has nothing to go on with, so `amp resume --all` is not for it.
            (Phase::Running, Program::Lost) if life.kept_since.is_some() && !facts.owes_tasks => {
                Some(Step::Enter(Phase::Stopped))
            }
            (Phase::Running, Program::Lost) => Some(Step::Lose),
            (_, Program::NeverLaunched) => Some(Step::Enter(Phase::Stopped)),
            _ if !self.is_watching => Some(Step::Watch),
            (Phase::Running, Program::Exited) => {
                let at = *self.exited_at.get_or_insert(now) + AFTER_EXIT;
                self.is_due(at, now).then_some(Step::Enter(Phase::Exited))
            }
            (_, Program::Exited | Program::Lost) => facts.owes_tasks.then_some(Step::FailTasks),
            // A shell had taken its place, and the person has started it again there.
            (Phase::Exited, Program::AtRest) => Some(Step::Enter(Phase::Running)),
            _ => None,
        }
    }

    fn stopped(&self, life: &Lifecycle, facts: &Facts) -> Option<Step> {
        if self.is_watching {
            // The command that stops a program ends it. We stay to settle what we were typing.
            return (!facts.program.is_alive()).then_some(Step::Exit);
        }
        if facts.program.is_alive() && !facts.is_adopted {
            return Some(Step::EndProgram);
        }
        if !life.needs_sidecar() {
            return Some(Step::Exit);
        }
        (!facts.tasks_are_held).then_some(Step::HoldTasks)
    }
}

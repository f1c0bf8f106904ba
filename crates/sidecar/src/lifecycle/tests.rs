use std::time::{Duration, Instant};

use amp_mesh_host::lifecycle::{self, Launch};
use amp_mesh_host::{Environment, Lifecycle, Phase};
use amp_mesh_protocol::{MessageId, Timestamp, err};
use amp_mesh_tasks::task::State;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const LAUNCH: [&str; 5] = ["TellResumed", "OpenPane", "Watch", "Release", "Confirm"];
const REMOVAL: [&str; 2] = ["Enter(Finished)", "Remove"];

/// One agent under a simulated clock, whose steps all work.
struct Life {
    record: Lifecycle,
    facts: Facts,
    machine: Machine,
    now: Instant,
}

impl Life {
    fn new(is_hired: bool, needs_approval: bool) -> Self {
        let (id, subject, text) = (MessageId::random(), String::new(), String::new());
        let approval = needs_approval.then_some(lifecycle::Approval { id, subject, text });
        let launch = Launch::new(Some(Environment::default()));
        let record = Lifecycle::new(launch, is_hired.then(MessageId::random), approval);
        let facts = Facts {
            program: Program::NeverLaunched,
            is_adopted: false,
            task: is_hired.then_some(TaskState::NotArrived),
            approval: needs_approval.then_some(Approval::NotRequested),
            owes_tasks: false,
            awaits_tasks: false,
            tasks_are_held: true,
            has_mail: false,
        };
        let now = Instant::now();
        Self { machine: Machine::new(&record, now), record, facts, now }
    }

    /// A hired worker whose task is running.
    fn at_work() -> Self {
        let mut life = Self::new(true, false);
        life.gets_its_task();
        life.run(SECOND);
        life
    }

    fn gets_its_task(&mut self) {
        self.facts = Facts {
            task: Some(TaskState::Open),
            owes_tasks: true,
            tasks_are_held: false,
            ..self.facts
        };
    }

    fn ends(&mut self, state: State, report: Report) {
        self.facts =
            Facts { task: Some(TaskState::Ended(state, report)), owes_tasks: false, ..self.facts };
    }

    fn new_sidecar(&mut self) {
        self.machine = Machine::new(&self.record, self.now);
    }

    /// The steps that are taken within `time`, or until the sidecar's last.
    fn run(&mut self, time: Duration) -> Vec<String> {
        let (end, mut taken) = (self.now + time, Vec::new());
        loop {
            let step = self.machine.poll(&self.record, &self.facts, self.now);
            match step {
                Step::Wait(Some(at)) if at <= end => {
                    self.now = at;
                    continue;
                }
                Step::Wait(_) => {
                    self.now = end;
                    return taken;
                }
                Step::RequestApproval => self.facts.approval = Some(Approval::Open),
                Step::Approve => self.facts.approval = None,
                Step::OpenPane => self.facts.program = Program::Unreleased,
                Step::Release => self.facts.program = Program::Alive,
                Step::HoldTasks | Step::Lose => self.facts.tasks_are_held = true,
                Step::Refuse | Step::FailTasks if self.record.task.is_some() => {
                    self.ends(State::Failed, Report::Stored)
                }
                Step::FailTasks => self.facts.owes_tasks = false,
                Step::Keep { .. } => self.facts.task = None,
                Step::EndProgram => self.facts.program = Program::Exited,
                _ => {}
            }
            step.apply(&mut self.record, Timestamp(1));
            self.machine.on_done(&step, self.now);
            taken.push(format!("{step:?}"));
            assert!(taken.len() < 10_000, "it never rests");
            if matches!(step, Step::Exit | Step::Remove) {
                return taken;
            }
        }
    }
}

#[test]
fn a_spawned_agent_is_watched_before_its_program_starts_and_its_environment_is_then_dropped() {
    let mut life = Life::new(false, false);
    assert_eq!(life.run(HOUR), LAUNCH);
    assert!(life.record.phase == Phase::Running && life.record.launch.environment.is_none());
}

#[test]
fn y3_a_worker_waits_for_as_long_as_its_order_is_on_its_way() {
    let mut life = Life::new(true, false);
    assert_eq!(life.run(24 * HOUR), ["CheckOrder"; 24 * 60]);
    life.gets_its_task();
    assert_eq!(life.run(HOUR), [&["Enter(Launching)"], &LAUNCH[..]].concat());
}

#[test]
fn nothing_starts_before_both_the_task_and_the_approval_have_come() {
    let mut life = Life::new(true, true);
    assert_eq!(life.run(SECOND), ["RequestApproval"]);
    life.facts.approval = Some(Approval::Granted);
    assert!(life.run(SECOND).is_empty());
    life.gets_its_task();
    assert_eq!(life.run(SECOND), [&["Approve"], &LAUNCH[..]].concat());

    let mut life = Life::new(true, true);
    life.gets_its_task();
    assert_eq!(life.run(24 * HOUR), ["RequestApproval", "Enter(AwaitingApproval)"]);
    life.record.stop(false);
    assert_eq!(life.record.phase, Phase::AwaitingApproval, "a resume must not get round it");
}

#[test]
fn an_agent_that_is_refused_or_called_off_before_its_launch_is_removed() {
    for is_hired in [true, false] {
        let mut life = Life::new(is_hired, true);
        life.facts.task = life.facts.task.and(Some(TaskState::Open));
        life.facts.approval = Some(Approval::Refused);
        let steps = life.run(SECOND);
        assert_eq!([&steps[0], &steps[steps.len() - 1]], ["Refuse", "Remove"]);
    }
    let mut life = Life::new(true, true);
    life.ends(State::Cancelled, Report::Stored);
    assert_eq!(life.run(SECOND), REMOVAL);
}

#[test]
fn h3_a_worker_stays_until_its_result_is_stored_and_its_turn_has_had_time_to_end() {
    let mut life = Life::at_work();
    life.ends(State::Done, Report::OnItsWay);
    assert!(life.run(24 * HOUR).is_empty());
    life.ends(State::Done, Report::Stored);
    assert!(life.run(2 * SECOND).is_empty());
    assert_eq!(life.run(SECOND), REMOVAL);
}

#[test]
fn a_worker_that_is_done_stays_for_what_it_has_delegated_and_for_the_turn_that_the_result_starts() {
    let mut life = Life::at_work();
    life.ends(State::Done, Report::Stored);
    life.facts.awaits_tasks = true;
    assert!(life.run(24 * HOUR).is_empty());
    life.facts = Facts { awaits_tasks: false, has_mail: true, ..life.facts }.with(Program::AtRest);
    assert!(life.run(300 * SECOND).is_empty());
    life.facts.program = Program::AtRest;
    assert_eq!(life.run(Duration::ZERO), REMOVAL);
}

#[test]
fn a_worker_is_kept_if_it_has_failed_or_has_the_only_copy_of_its_result() {
    for (state, report) in [(State::Failed, Report::Stored), (State::Done, Report::Undelivered)] {
        let mut life = Life::at_work();
        life.ends(state, report);
        let has_failed = state == State::Failed;
        assert_eq!(life.run(24 * HOUR), [format!("{:?}", Step::Keep { has_failed })]);
        // Only a worker that has failed may be removed to make room.
        assert_eq!((life.record.kept_since.is_some(), life.record.task), (has_failed, None));
    }
}

#[test]
fn y1_an_exit_fails_the_tasks_and_the_end_of_tmux_does_not() {
    let mut life = Life::at_work();
    life.facts.program = Program::Exited;
    assert_eq!(life.run(HOUR), ["Enter(Exited)", "FailTasks", "Keep { has_failed: true }"]);

    // A server closes its panes a moment before it ends.
    let mut life = Life::at_work();
    life.facts.program = Program::Exited;
    assert!(life.run(SECOND / 10).is_empty());
    life.facts.program = Program::Lost;
    assert_eq!(life.run(HOUR), ["Lose", "Exit"]);
    life.new_sidecar();
    assert!(life.run(24 * HOUR).is_empty());

    life.record.resume(Launch::new(None));
    assert_eq!(life.run(SECOND), ["Exit"], "the next sidecar has the new environment");
    life.new_sidecar();
    assert_eq!(life.run(SECOND), LAUNCH);
}

#[test]
fn a_stopped_worker_holds_its_task_and_is_removed_if_that_is_cancelled() {
    let mut life = Life::at_work();
    life.record.stop(true);
    life.facts.program = Program::Exited;
    assert_eq!(life.run(HOUR), ["Exit"]);
    life.new_sidecar();
    assert_eq!(life.run(HOUR), ["HoldTasks"]);
    life.ends(State::Cancelled, Report::Stored);
    assert_eq!(life.run(SECOND), REMOVAL);
}

#[test]
fn y2_a_launch_that_was_cut_short_is_made_again_unless_its_program_runs() {
    for (program, steps) in [
        (Program::Unreleased, &LAUNCH[..]),
        (Program::Lost, &LAUNCH[..]),
        (Program::Alive, &["TellResumed", "Watch", "Confirm"][..]),
    ] {
        let mut life = Life::new(false, false);
        (life.record.launch.has_pane, life.facts.program) = (true, program);
        assert_eq!(life.run(SECOND), steps);
    }
}

#[test]
fn a_launch_that_fails_is_not_tried_again_and_its_cause_is_kept() {
    let (mut life, error) = (Life::new(false, false), err!(LaunchFailed, "no such program"));
    assert!(!life.machine.on_failed(&life.record, &Step::TellResumed, error.clone()));
    assert!(life.machine.on_failed(&life.record, &Step::OpenPane, error.clone()));
    assert_eq!(life.run(HOUR).len(), 2);
    assert_eq!((life.record.phase, life.record.launch.failure), (Phase::Stopped, Some(error)));
}

#[test]
fn only_what_amp_down_has_stopped_is_shut_down() {
    use Phase::*;
    for (before, after) in [
        (Running, ShutDown),
        (Launching, ShutDown),
        (Exited, Stopped),
        (Stopped, Stopped),
        (Lost, Lost),
    ] {
        let mut record = Lifecycle { phase: before, ..Life::new(false, false).record };
        record.stop(true);
        assert_eq!(record.phase, after);
    }
}

#[test]
fn a_program_that_outlives_its_stop_is_ended_unless_it_was_adopted() {
    for (is_adopted, steps) in [(false, &["EndProgram", "HoldTasks"][..]), (true, &["HoldTasks"])] {
        let mut life = Life::at_work();
        life.record.stop(false);
        (life.machine, life.facts.is_adopted) = (Machine::new(&life.record, life.now), is_adopted);
        assert_eq!(life.run(HOUR), steps);
    }
}

//! A hired worker's whole life on real stores, with a sidecar that may die at any step and a machine
//! that may reboot. Its record and its panes are simulated.

use std::time::Duration;

use amp_mesh_host::lifecycle::{Approval, Launch};
use amp_mesh_host::{Environment, Lifecycle, Phase};
use amp_mesh_mailbox::store::Quota;
use amp_mesh_mailbox::{Draft, Transaction};
use amp_mesh_protocol::{Kind, MessageId, Verifier};
use amp_mesh_sidecar::lifecycle::{Facts, Machine, Program, Step, ledger};
use amp_mesh_tasks::task::worker::{self, Report};
use amp_mesh_tasks::task::{self, Cause, Deadline, Side, Terms, books, waiting};

use crate::node::{Died, Fate, Node};
use crate::world::Crashes;

const TICK: Duration = Duration::from_millis(250);
const DAY: Duration = Duration::from_secs(24 * 3600);
const ROOMY: Quota = Quota { messages: 1000, bytes: 1 << 30 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Plot {
    Reports,
    Exits,
    IsDenied,
    /// Its hirer dies before it has sent the task.
    GetsNoTask,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub seed: u64,
    pub plot: Plot,
    pub reboots: usize,
    pub crashes: Crashes,
}

pub(crate) struct Life {
    scenario: Scenario,
    pub fate: Fate,
    /// The person, who has given the task too.
    person: Node,
    worker: Node,
    task: MessageId,
    record: Option<Lifecycle>,
    machine: Option<Machine>,
    /// Every pane that has been opened, and the one that the record names.
    panes: Vec<Program>,
    bound: Option<usize>,
    /// The pane that this sidecar has opened.
    opened: Option<usize>,
    /// Whether the running program has been told of the task.
    knows_task: bool,
    is_approved: bool,
    pub reboots: usize,
    resumes_owed_a_note: usize,
    notes: usize,
}

impl Life {
    /// Runs it to its end, and checks what must hold throughout and then.
    pub(crate) fn run(scenario: Scenario) -> Self {
        let (task, id) = (MessageId::derived(&"task"), MessageId::derived(&"request"));
        let approval = Approval { id, subject: "spawn?".into(), text: "spawn?".into() };
        let record =
            Lifecycle::new(Launch::new(Some(Environment::default())), Some(task), Some(approval));
        let node = |name, seed| Node::following(name, seed, amp_mesh_team::ALL_PATTERNS);
        let mut life = Self {
            scenario,
            fate: Fate::new(scenario.seed, scenario.crashes),
            person: node("me", 1),
            worker: node("worker", 2),
            task,
            record: Some(record),
            machine: None,
            panes: Vec::new(),
            bound: None,
            opened: None,
            knows_task: false,
            is_approved: false,
            reboots: 0,
            resumes_owed_a_note: 0,
            notes: 0,
        };
        for tick in 0.. {
            assert!(tick < 5000, "{scenario:?} does not end");
            life.tick(tick);
            if life.record.as_ref().is_none_or(|it| it.kept_since.is_some()) {
                break;
            }
        }
        life.check_end();
        life
    }

    fn tick(&mut self, tick: u32) {
        self.fate.elapsed += if self.scenario.plot == Plot::GetsNoTask { 20 * TICK } else { TICK };
        if tick == 2 && self.scenario.plot != Plot::GetsNoTask {
            let to = self.worker.party();
            let order = task::order(to.address.clone(), "do it".into(), Terms::default(), DAY);
            let order = Draft { id: self.task, ..order };
            self.person.undisturbed(&self.fate, |store| store.send(order, &to, ROOMY));
        }
        post(&self.fate, &mut self.person, &mut self.worker);
        post(&self.fate, &mut self.worker, &mut self.person);
        self.be_the_person();
        self.be_the_program();
        if self.reboots < self.scenario.reboots && self.fate.one_in(6) {
            self.reboots += 1;
            self.panes.iter_mut().for_each(|pane| *pane = Program::Lost);
            self.lose_sidecar();
        }
        if self.be_the_sidecar().is_err() {
            self.lose_sidecar();
        }
        let running = self.panes.iter().filter(|pane| pane.is_alive()).count();
        assert!(
            running <= usize::from(self.is_approved),
            "{:?} runs {running} programs",
            self.scenario
        );
    }

    /// A pane that waits for its command closes when its sidecar dies.
    fn lose_sidecar(&mut self) {
        (self.machine, self.opened) = (None, None);
        self.panes
            .iter_mut()
            .filter(|it| **it == Program::Unreleased)
            .for_each(|it| *it = Program::Exited);
    }

    fn be_the_person(&mut self) {
        let (fate, plot) = (&mut self.fate, self.scenario.plot);
        let requests = self.person.undisturbed(fate, |store| Side::Worker.all_open(store));
        assert!(requests.len() <= 1, "the person is asked once");
        if let Some(request) = requests.first().filter(|_| fate.one_in(3)) {
            self.is_approved = plot != Plot::IsDenied;
            let cause = if self.is_approved { Cause::Reported } else { Cause::GaveUp };
            self.person.undisturbed(fate, |it| {
                worker::report(it, Some(request.id), Report::new(cause, "so"))
            });
        }
        let is_lost = self.record.as_ref().is_some_and(|it| it.phase == Phase::Lost);
        if is_lost && self.fate.one_in(3) {
            let owed = self.worker.undisturbed(&self.fate, |store| Side::Worker.all_open(store));
            assert!(owed.iter().all(|task| task.waiting_for() == Some(task::WaitingFor::Resume)));
            self.resumes_owed_a_note += owed.iter().filter(|task| task.begun).count();
            self.record
                .iter_mut()
                .for_each(|it| it.resume(Launch::new(Some(Environment::default()))));
        }
    }

    fn be_the_program(&mut self) {
        let Some(pane) = self.bound.filter(|pane| self.panes[*pane].is_alive()) else { return };
        let (fate, task) = (&mut self.fate, self.task);
        for mail in self.worker.undisturbed(fate, |store| store.waiting(1 << 20, false)) {
            let is_note = mail.envelope.content.kind == Kind::system();
            assert!(
                is_note || mail.envelope.id == task,
                "it is shown {:?}",
                mail.envelope.content.body
            );
            self.worker.undisturbed(fate, |store| store.fetched(mail.envelope.id));
            (self.knows_task, self.notes) = (true, self.notes + usize::from(is_note));
        }
        if !(self.knows_task && fate.one_in(4)) {
            return;
        }
        self.knows_task = false;
        self.panes[pane] =
            if self.scenario.plot == Plot::Exits { Program::Exited } else { Program::AtRest };
        if self.scenario.plot == Plot::Reports {
            self.worker
                .undisturbed(fate, |it| worker::conclude(it, task, Cause::Reported, "42".into()));
        }
    }

    fn be_the_sidecar(&mut self) -> Result<(), Died> {
        while let Some(record) = self.record.clone() {
            let facts = self.worker.undisturbed(&self.fate, |store| Facts::read(store, &record));
            let facts =
                facts.with(self.bound.map_or(Program::NeverLaunched, |pane| self.panes[pane]));
            let now = self.fate.now();
            let step = self
                .machine
                .get_or_insert_with(|| Machine::new(&record, now))
                .poll(&record, &facts, now);
            match step {
                Step::Wait(_) => break,
                Step::Exit => {
                    self.lose_sidecar();
                    break;
                }
                _ => self.perform(&step, &record)?,
            }
            self.worker.step(&mut self.fate)?;
            self.bound = self.opened.or(self.bound);
            self.record.iter_mut().for_each(|record| step.apply(record, self.fate.clock()));
            self.worker.step(&mut self.fate)?;
            self.machine.iter_mut().for_each(|machine| machine.on_done(&step, now));
        }
        Ok(())
    }

    fn perform(&mut self, step: &Step, record: &Lifecycle) -> Result<(), Died> {
        let (node, fate, task) = (&mut self.worker, &mut self.fate, self.task);
        let fail = |cause| {
            move |store: &mut Transaction| worker::conclude(store, task, cause, "why".into())
        };
        match step {
            Step::CheckOrder if self.scenario.plot == Plot::GetsNoTask => {
                self.record.iter_mut().for_each(|it| it.enter(Phase::Finished));
            }
            Step::RequestApproval => {
                let request =
                    ledger::request(record.approval.as_ref().unwrap(), Deadline::Fixed(DAY));
                node.transact(fate, |store| store.send(request, &self.person.party(), ROOMY))?;
            }
            Step::Approve => drop(node.transact(fate, |store| ledger::take_answer(store, record))?),
            Step::Refuse => node.transact(fate, fail(Cause::Denied))?,
            Step::FailTasks => node.transact(fate, fail(Cause::Exited))?,
            Step::TellResumed => {
                node.transact(fate, |it| {
                    ledger::tell_resumed(it, record, |_, _| "go on".into(), |_| "go on".into())
                })?;
            }
            Step::Lose | Step::HoldTasks => node.transact(fate, waiting::hold_until_resumed)?,
            Step::OpenPane | Step::Remove => {
                self.bound.into_iter().for_each(|pane| self.panes[pane] = Program::Exited);
                node.step(fate)?;
                if *step == Step::Remove {
                    self.record = None;
                } else {
                    self.opened = Some(self.panes.len());
                    self.panes.push(Program::Unreleased);
                }
            }
            Step::Release => {
                (self.panes[self.opened.unwrap()], self.knows_task) = (Program::Alive, false)
            }
            _ => {}
        }
        Ok(())
    }

    fn check_end(&mut self) {
        let (Scenario { plot, .. }, scenario) = (self.scenario, self.scenario);
        let task = self.person.undisturbed(&self.fate, |store| books::find(store, self.task));
        let wanted = match plot {
            Plot::Reports => Some(Cause::Reported),
            Plot::Exits => Some(Cause::Exited),
            Plot::IsDenied => Some(Cause::Denied),
            Plot::GetsNoTask => None,
        };
        assert_eq!(task.map(|it| it.ending.unwrap().cause), wanted, "{scenario:?}");
        assert_eq!(
            self.record.is_some(),
            plot == Plot::Exits,
            "only a failed worker stays: {scenario:?}"
        );
        assert!(self.record.iter().all(|it| it.launch.environment.is_none()), "{scenario:?}");
        assert!(!self.panes.iter().any(|pane| pane.is_alive()), "{scenario:?}");
        assert!(
            self.panes.is_empty() || matches!(plot, Plot::Reports | Plot::Exits),
            "{scenario:?}"
        );
        assert!(
            self.notes >= self.resumes_owed_a_note.min(1) && self.notes <= self.reboots,
            "{scenario:?}"
        );
    }
}

fn post(fate: &Fate, from: &mut Node, to: &mut Node) {
    let party = to.party();
    let dispatch = from.undisturbed(fate, |store| store.dispatch(&party, 100, &Default::default()));
    let post = dispatch.post.clone().verify(party.key, |from| Verifier::new(from.key)).unwrap();
    let receipt = to.undisturbed(fate, |store| store.receive(&post, ROOMY));
    let receipt = receipt.verify(&Verifier::new(party.key).unwrap()).unwrap();
    from.undisturbed(fate, |store| store.answered(&dispatch, &receipt));
}

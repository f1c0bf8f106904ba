//! Loops of tasks are stopped, and long jobs are not.

use amp_mesh_mailbox::store::Claim;
use amp_mesh_protocol::{Evidence, Kind, Nonce, Status, limits};

use super::pipeline::Stage;
use super::runs::{run_of, step_for};
use super::*;

const LIMIT: usize = limits::CHAIN_MESSAGES as usize;

impl Office {
    fn assign(&self, from: usize, to: usize) {
        let [from, to] = [from, to].map(|it| &self.others[it]);
        from.send(
            to,
            task::order(to.party.address.clone(), "work".into(), Terms::default(), 100 * HOUR),
        );
        from.post(to);
    }

    fn place_order(&self, from: usize, team_order: TeamOrder) {
        let order = task::order(
            self.team.party.address.clone(),
            "work".into(),
            Terms::default(),
            100 * HOUR,
        );
        self.others[from].send(&self.team, team_order.attach_to(order));
    }

    /// The agent is shown its mail up to the next task, and reports on that. False if there is none.
    fn work(&self, agent: usize) -> bool {
        let is_order = |kind: &Kind| *kind == Kind::task();
        let task = self.others[agent].run(|store| {
            while let Some(mail) = store.waiting(0, false)?.pop() {
                store.fetched(mail.envelope.id)?;
                if is_order(&mail.envelope.content.kind) {
                    return Ok(Some(mail.envelope.id));
                }
            }
            Ok(None)
        });
        task.map(|id| self.others[agent].done(Some(id), "ok").unwrap()).is_some()
    }

    /// Has both agents answer each task with `then`, and returns how many they did before it ended.
    fn go_round(&self, then: impl Fn(usize, usize)) -> usize {
        let mut tasks = 0;
        loop {
            let before = tasks;
            for (agent, other) in [(A, B), (B, A)] {
                if self.work(agent) {
                    tasks += 1;
                    self.others[agent].post(&self.others[other]);
                    then(agent, other);
                    self.settle();
                }
            }
            if tasks == before {
                return tasks;
            }
            assert!(tasks < 10 * LIMIT, "it is never stopped");
        }
    }

    fn add_schedule(&self, owner: usize, flow: Flow) {
        let request = Mark::Request(Request::Schedule(Change::Add(Box::new(flow))));
        let draft = Draft::new(self.team.party.address.clone(), Content::text("-"));
        self.others[owner].send(&self.team, request.put_on(Draft { starts_chain: true, ..draft }));
        self.settle();
    }

    fn held(&self) -> u64 {
        self.others.iter().map(|it| it.run(|store| Ok(store.counts().chained))).sum()
    }

    fn release(&self) {
        self.others.iter().for_each(|it| it.run(|store| store.adjust_brakes(Adjustment::Release)));
    }
}

#[test]
fn l4_tasks_that_beget_tasks_are_held_on_every_route_and_go_on_when_released() {
    let worker = || "worker".parse::<Name>().unwrap();
    type Route<'a> = &'a dyn Fn(&Office, usize, usize);
    let routes: [Route; 4] = [
        &Office::assign,
        &|office, from, _| office.place_order(from, TeamOrder::Role(worker())),
        &|office, from, _| {
            let posting = board::Posting { role: Some(worker()), ..Default::default() };
            office.place_order(from, TeamOrder::Board(posting));
        },
        &|office, from, to| {
            office.place_order(from, run_of(Stage::All(vec![step_for(["", "a", "b"][to])])))
        },
    ];
    for route in routes {
        let office = Office::at("2027-01-01T00:00Z");
        office.assign(ME, A);
        assert_eq!(
            (office.go_round(|from, to| route(&office, from, to)), office.held()),
            (LIMIT + 1, 1)
        );
        // Nor can a report on the task that is held keep it going.
        assert!([A, B].iter().all(|agent| office.others[*agent].done(None, "unseen").is_err()));
        office.release();
        assert_eq!((office.go_round(|_, _| ()), office.held()), (1, 0));
    }
}

#[test]
fn l4_a_task_that_is_held_outlasts_its_default_deadline() {
    let mut office = Office::at("2027-01-01T00:00Z");
    office.assign(ME, A);
    let last = std::cell::Cell::new(MessageId::random());
    office.go_round(|from, to| {
        let [from, to] = [from, to].map(|it| &office.others[it]);
        let deadline = task::Deadline::Default(HOUR);
        last.set(from.send(
            to,
            task::order(to.party.address.clone(), "work".into(), Terms::default(), deadline),
        ));
        from.post(to);
        to.post(from);
    });
    // In steps that are too short to pass for sleep.
    (0..30).for_each(|_| office.others.iter_mut().for_each(|it| it.pass(5 * MINUTE)));
    let waits_for = |office: &Office| office.others[A].task(last.get()).waiting_for();
    assert_eq!(waits_for(&office), Some(task::WaitingFor::Brake));
    office.release();
    office.others[B].run(|store| store.fetched(last.get()));
    office.others[B].post(&office.others[A]);
    assert_eq!((waits_for(&office), office.others[A].cause(last.get())), (None, None));
}

#[test]
fn l4_tasks_that_multiply_are_held_too() {
    let office = Office::at("2027-01-01T00:00Z");
    office.assign(ME, A);
    office.go_round(|from, to| (0..2).for_each(|_| office.assign(from, to)));
    assert!(office.held() > 0);
}

#[test]
fn l4_so_are_agents_that_answer_results_with_tasks_as_well() {
    let office = Office::at("2027-01-01T00:00Z");
    office.assign(ME, A);
    let has_mail = |agent: usize| office.others[agent].run(|store| Ok(store.counts().pending > 0));
    let mut turns = 0;
    while has_mail(A) || has_mail(B) {
        // One is quicker than the other, and so gets results with no task behind them.
        for (agent, other) in [(A, B), (B, A), (B, A)] {
            if has_mail(agent) {
                turns += 1;
                office.work(agent);
                office.assign(agent, other);
            }
        }
        assert!(turns < 10 * LIMIT, "it is never stopped");
    }
    assert!(office.held() > 0);
}

#[test]
fn l4_a_lead_is_held_only_after_far_more_than_500_tasks_and_until_the_person_speaks() {
    let office = Office::at("2027-01-01T00:00Z");
    let round = |tasks: u32| {
        let [lead, worker] = [A, B].map(|it| &office.others[it]);
        let order =
            || task::order(worker.party.address.clone(), "work".into(), Terms::default(), HOUR);
        lead.run(|store| (0..tasks).try_for_each(|_| store.post(order(), &worker.party)));
        (0..=tasks / 200).for_each(|_| lead.post(worker));
        while office.work(B) {}
        (0..=tasks / 200).for_each(|_| worker.post(lead));
        office.work(A);
    };
    (0..2 * LIMIT).for_each(|_| round(1));
    round(500);
    assert_eq!(office.held(), 0);

    // The rest is counted, and need not be done.
    let rest = limits::CHAIN_MESSAGES * (limits::TASKS_PER_LINK - 2) - 500;
    let (lead, nobody) = (&office.others[A], Agent::following("nobody", crate::ALL_PATTERNS).party);
    let order = || task::order(nobody.address.clone(), "work".into(), Terms::default(), HOUR);
    lead.run(|store| (1..rest).try_for_each(|_| store.post(order(), &nobody)));
    round(1);
    assert_eq!(office.held(), 0);
    round(1);
    assert_eq!(office.held(), 1);
    office.assign(ME, A);
    assert!(office.work(A));
    round(1);
    assert_eq!(office.held(), 1);
}

#[test]
fn l4_a_long_review_loop_is_not_held() {
    let office = Office::at("2027-01-01T00:00Z");
    let (author, reviewer) = (step_for("a"), step_for("b"));
    office.place_order(A, run_of(Stage::Review { author, reviewer, rounds: 40 }));
    office.settle();
    assert_eq!((office.go_round(|_, _| ()), office.held()), (80, 0));
}

#[test]
fn l4_an_agents_restless_schedule_is_held_and_the_persons_is_not() {
    for (owner, expected) in [(A, LIMIT), (ME, LIMIT + 10)] {
        let mut office = Office::at("2027-01-01T00:00Z");
        office.add_schedule(owner, office.flow("* * * * * *"));
        let runs = |office: &mut Office, seconds| {
            let mut tick = || {
                office.pass(Duration::from_secs(1));
                office.work(A)
            };
            (0..seconds).filter(|_| tick()).count()
        };
        assert_eq!(runs(&mut office, LIMIT + 10), expected);
        office.release();
        assert_eq!(runs(&mut office, 5), 5);
    }
}

#[test]
fn l4_check_ins_without_a_rest_are_held_in_the_end() {
    for (pause, held) in [(MINUTE, 1), (HOUR, 0)] {
        let mut agent = Agent::following("a", crate::ALL_PATTERNS);
        let plan = |store: &mut Transaction, party: &amp_mesh_protocol::Party| {
            let note = Draft::new(party.address.clone(), Content::text("look again"));
            store.post(Draft { delay: Some(pause), ..note }, party)
        };
        let most = limits::CHAIN_MESSAGES * limits::TASKS_PER_LINK;
        agent.run(|store| (0..most).try_for_each(|_| plan(store, &agent.party)));
        (0..2).for_each(|_| agent.pass(pause));
        agent.run(|store| plan(store, &agent.party));
        agent.pass(pause);
        assert_eq!(agent.run(|store| Ok(store.counts().chained)), held);
    }
}

/// Gives a task, and has it stored.
fn give(from: &Agent, to: &Agent) -> MessageId {
    let order = task::order(to.party.address.clone(), "work".into(), Terms::default(), HOUR);
    let id = from.send(to, order);
    from.post(to);
    id
}

/// The agent is shown all that waits for it, in one turn.
fn show(agent: &Agent) {
    agent.run(|store| {
        let messages = store.waiting(1 << 20, false)?.iter().map(|it| it.envelope.id).collect();
        let (id, text, pointers) = (Nonce::random(), String::new(), Vec::new());
        let claim = Claim { id, target: id, text, messages, pointers, open: true };
        store.open_claim(&claim)?;
        store.close_claim(&claim, Status::Delivered(Evidence::Hook))
    });
}

fn report(worker: &Agent, task: MessageId, caller: &Agent) {
    worker.done(Some(task), "ok").unwrap();
    worker.post(caller);
}

/// A task that is done at once, and whose result its caller is shown.
fn hand_off(caller: &Agent, worker: &Agent) {
    let task = give(caller, worker);
    show(worker);
    report(worker, task, caller);
    show(caller);
}

/// Mailboxes that follow the team's rules too, since those feed the chain brake.
fn agents<const N: usize>(names: [&str; N]) -> [Agent; N] {
    names.map(|name| Agent::following(name, crate::ALL_PATTERNS))
}

fn depth_of(task: MessageId, worker: &Agent) -> Option<u32> {
    worker.run(|store| store.envelope(task)).task_depth()
}

#[test]
fn l4_a_leads_tasks_stay_equally_deep_whatever_its_workers_ask_or_delegate() {
    type Habit = fn(&Agent, &Agent, &Agent);
    let habits: [Habit; 3] = [
        |lead, coder, reviewer| {
            (0..2).for_each(|_| hand_off(coder, lead));
            hand_off(coder, reviewer);
        },
        // The lead has to ask another before it can answer.
        |lead, coder, reviewer| {
            let question = give(coder, lead);
            show(lead);
            hand_off(lead, reviewer);
            report(lead, question, coder);
            show(coder);
        },
        |lead, coder, reviewer| {
            let review = give(coder, reviewer);
            show(reviewer);
            hand_off(reviewer, lead);
            report(reviewer, review, coder);
            show(coder);
        },
    ];
    let [lead, coder, reviewer] = agents(["lead", "coder", "reviewer"]);
    for habit in habits.iter().flat_map(|it| [it; 3]) {
        let task = give(&lead, &coder);
        assert_eq!(depth_of(task, &coder), Some(1));
        show(&coder);
        habit(&lead, &coder, &reviewer);
        report(&coder, task, &lead);
        show(&lead);
    }
}

#[test]
fn l4_also_if_each_result_comes_together_with_another_workers_question() {
    let [lead, one, other] = agents(["lead", "one", "other"]);
    let mut task = give(&lead, &one);
    let mut next = give(&lead, &other);
    for (worker, asker) in [(&one, &other), (&other, &one)].repeat(3) {
        [worker, asker].into_iter().for_each(show);
        report(worker, task, &lead);
        let question = give(asker, &lead);
        show(&lead);
        (task, next) = (next, give(&lead, worker));
        assert_eq!(depth_of(next, worker), Some(1));
        report(&lead, question, asker);
    }
}

#[test]
fn l4_a_ring_whose_agents_pass_a_task_on_before_they_report_still_gets_deeper() {
    for size in [2, 3] {
        let ring = agents(["a", "b", "c"]);
        let mut task = give(&ring[size - 1], &ring[0]);
        show(&ring[0]);
        for step in 0..12 {
            let [caller, agent, next] = [size - 1, 0, 1].map(|at| &ring[(step + at) % size]);
            let passed_on = give(agent, next);
            assert_eq!(depth_of(passed_on, next), Some(step as u32 + 2), "in a ring of {size}");
            show(next);
            report(agent, std::mem::replace(&mut task, passed_on), caller);
            // In a ring of two, the result reaches an agent that is in the middle of its turn.
            show(caller);
        }
    }
}

#[test]
fn l4_a_shallow_task_does_not_let_a_lead_that_never_stops_start_afresh() {
    let mut office = Office::at("2027-01-01T00:00Z");
    let (lead, nobody) = (&office.others[A], Agent::following("nobody", crate::ALL_PATTERNS).party);
    let order = || task::order(nobody.address.clone(), "work".into(), Terms::default(), HOUR);
    let most = limits::CHAIN_MESSAGES * limits::TASKS_PER_LINK;
    office.add_schedule(A, office.flow("* * * * *"));
    lead.run(|store| (1..most).try_for_each(|_| store.post(order(), &nobody)));

    office.pass(MINUTE);
    assert!(office.work(A), "its own schedule");
    let [lead, worker] = [A, B].map(|it| &office.others[it]);
    hand_off(worker, lead);
    for _ in 0..2 {
        let order =
            task::order(worker.party.address.clone(), "work".into(), Terms::default(), HOUR);
        lead.run(|store| store.post(order, &worker.party));
    }
    lead.post(worker);
    assert!(office.work(B));
    worker.post(lead);
    assert_eq!(office.held(), 1);
}

#[test]
fn l4_a_schedule_whose_runs_reach_no_worker_is_turned_off_with_one_alert() {
    let mut office = Office::at("2027-01-01T00:00Z");
    let target = Target::Agent("removed".parse().unwrap());
    office.add_schedule(A, Flow { target, ..office.flow("* * * * * *") });
    let woken_after = |office: &mut Office, seconds| {
        (0..seconds).for_each(|_| drop(office.pass(Duration::from_secs(1))));
        office.others[A].waiting().len()
    };
    assert_eq!(woken_after(&mut office, LIMIT + 10), LIMIT);
    let alerts = office.others[ME].waiting();
    assert!(alerts.len() == 1 && alerts[0].contains("amp schedule enable nightly"), "{alerts:?}");

    office.ask(Request::Schedule(Change::Switch("nightly".parse().unwrap(), true)));
    assert_eq!(woken_after(&mut office, 3), LIMIT + 3);
}

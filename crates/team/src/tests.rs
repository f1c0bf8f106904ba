//! A whole team under a simulated clock.

mod board_rules;
mod faults;
mod full;
mod loops;
mod routing;
mod runs;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use amp_mesh_host::Card;
use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::brakes::Adjustment;
use amp_mesh_protocol::{
    AgentState, Content, MessageId, Name, Priority, PublicKey, Result, Timestamp,
};

use super::*;
use crate::job::Target;
use crate::mark::Mark;
use crate::schedule::{Calendar, Change, Flow};
use amp_mesh_tasks::task::{self, Cause, Side, Terms};
use amp_mesh_tasks::testing::{Agent, HOUR};

const MINUTE: Duration = Duration::from_secs(60);
const ME: usize = 0;
const A: usize = 1;
const B: usize = 2;

struct Office {
    team: Agent,
    /// The person, and two agents of the role `worker`.
    others: [Agent; 3],
    views: HashMap<PublicKey, AgentView>,
    /// Those whose cards cannot be read.
    unreadable: BTreeSet<Name>,
    policy: amp_mesh_host::Team,
    /// What is found in the checkout of a worker that has lost its task.
    uncommitted: task::Work,
}

impl Office {
    fn at(start: &str) -> Self {
        let (team, others) = (
            Agent::following("amp-team", crate::ALL_PATTERNS),
            ["me", "a", "b"].map(|name| Agent::following(name, crate::ALL_PATTERNS)),
        );
        let (views, unreadable, policy, uncommitted) = Default::default();
        let mut office = Self { team, others, views, unreadable, policy, uncommitted };
        office.set_clock(Timestamp(
            start.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64
        ));
        [A, B].into_iter().for_each(|agent| office.see(agent, Some(AgentState::Idle)));
        let agents = vec![office.others[A].party.key, office.others[B].party.key];
        office.ask(Request::Enrol(role::Enrol {
            role: "worker".parse().unwrap(),
            agents,
            wanted: true,
        }));
        office
    }

    fn set_clock(&mut self, now: Timestamp) {
        self.others.iter_mut().chain([&mut self.team]).for_each(|it| it.now = now);
    }

    fn see(&mut self, agent: usize, state: Option<AgentState>) {
        let view = AgentView { state, since: self.team.now, load: 0, held: false, phase: None };
        self.views.insert(self.others[agent].party.key, view);
    }

    fn world(&self) -> World {
        let card = |it: &Agent| {
            let (name, key) = (it.party.address.name.clone(), it.party.key);
            let (host, keyring, port, raw, lineage) = Default::default();
            (
                key,
                Card {
                    name,
                    key,
                    host,
                    keyring,
                    port,
                    raw,
                    lineage,
                    outsider: None,
                    paneless: false,
                },
            )
        };
        let is_readable = |it: &&Agent| !self.unreadable.contains(&it.party.address.name);
        let cards = self.others.iter().chain([&self.team]).filter(is_readable).map(card).collect();
        World {
            cards,
            unreadable: self.unreadable.clone(),
            views: self.views.clone(),
            sharing: Default::default(),
            policy: self.policy.clone(),
        }
    }

    /// Calls one of the rules outside a step.
    fn with_context<T>(&self, store: &mut Transaction, work: impl FnOnce(&mut Context) -> T) -> T {
        work(&mut Context { store, world: &self.world(), agenda: &mut Agenda::default() })
    }

    /// Steps until nothing changes. Mail comes in only from those that can be reached.
    fn settle(&self) -> Agenda {
        let is_there =
            |it: &&Agent| self.views.get(&it.party.key).is_none_or(|it| it.state.is_some());
        self.others.iter().filter(is_there).for_each(|other| other.post(&self.team));
        for _ in 0..10 {
            let stepped = self.team.store.transact(self.team.now, |store| {
                let mail = mail(store)?;
                step(store, &self.world(), &mail)
            });
            let (agenda, effects) = stepped.unwrap();
            for wish in &agenda.collect {
                self.team.run(|store| code::collected(store, wish, Ok(self.uncommitted.clone())));
            }
            if !effects.wrote && agenda.collect.is_empty() {
                self.others.iter().filter(is_there).for_each(|other| self.team.post(other));
                return agenda;
            }
        }
        panic!("the team service would never rest");
    }

    fn pass(&mut self, time: Duration) -> Agenda {
        self.set_clock(self.team.now + time);
        self.settle()
    }

    fn ask(&self, request: Request) {
        self.try_asking(request).unwrap();
    }

    fn try_asking(&self, request: Request) -> Result<serde_json::Value> {
        let draft = Draft::new(self.team.party.address.clone(), Content::text("-"));
        let id = self.others[ME].send(&self.team, Mark::Request(request).put_on(draft));
        self.settle();
        self.others[ME].attempt(|store| answer::to(store, id)).map(Option::unwrap_or_default)
    }

    fn add(&self, text: &str) -> MessageId {
        let posting =
            board::Posting { role: Some("worker".parse().unwrap()), ..Default::default() };
        self.give(TeamOrder::Board(posting), text, Priority::Normal)
    }

    /// Gives the team a task as the person.
    fn give(&self, team_order: TeamOrder, text: &str, priority: Priority) -> MessageId {
        let order =
            task::order(self.team.party.address.clone(), text.into(), Terms::default(), 100 * HOUR);
        let order = team_order.attach_to(Draft { priority, ..order });
        let id = self.others[ME].send(&self.team, order);
        self.settle();
        id
    }

    /// Has an agent end the task that it owes, and returns the task's whole text.
    fn end(&self, agent: usize, cause: Cause, result: &str) -> String {
        self.begin(agent);
        let report = task::worker::Report::new(cause, result);
        let order = self.others[agent].run(|store| {
            let id = task::worker::report(store, None, report)?.id;
            store.envelope(id)
        });
        self.settle();
        order.content.body
    }

    /// How a task of the person's has ended, and its result.
    fn outcome(&self, task: MessageId) -> (Cause, String) {
        let ending = self.others[ME].task(task).ending.expect("the task has ended");
        let report = self.others[ME].run(|store| store.envelope(ending.report.unwrap()));
        (ending.cause, report.content.body)
    }

    /// Has an agent read what it owes, and returns the texts.
    fn begin(&self, agent: usize) -> Vec<String> {
        let owed = self.others[agent].run(|store| {
            let owed = Side::Worker.all_open(store)?;
            owed.iter().try_for_each(|task| store.fetched(task.id).map(drop)).map(|()| owed)
        });
        self.settle();
        owed.into_iter().map(|task| task.gist).collect()
    }

    fn flow(&self, cron: &str) -> Flow {
        let calendar = Calendar::new(cron, Some("America/New_York"), self.team.now).unwrap();
        Flow::new(
            "nightly".parse().unwrap(),
            calendar,
            "a".into(),
            Target::Agent("a".parse().unwrap()),
            "[[date]] [[time]]".into(),
            48 * HOUR,
        )
    }

    fn schedule(&self, cron: &str) {
        self.ask(Request::Schedule(Change::Add(Box::new(self.flow(cron)))));
    }

    /// Sleeps as long as the team service asks to, and has the run done.
    fn next_run(&mut self) -> String {
        let wake_at = self.settle().wake_at.unwrap();
        self.pass(wake_at.since(self.team.now));
        self.finish_run()
    }

    fn finish_run(&self) -> String {
        let text = self.begin(A).concat();
        self.others[A].done(None, &text).unwrap();
        self.settle();
        text
    }
}

#[test]
fn a_result_that_comes_after_its_lease_has_lapsed_is_not_the_result() {
    let mut office = Office::at("2027-01-01T00:00Z");
    office.see(B, Some(AgentState::Busy));
    let task = office.add("the job");
    assert_eq!(office.begin(A), ["the job"]);
    office.see(B, Some(AgentState::Idle));
    office.pass(10 * HOUR);
    assert_eq!(office.begin(B), [""; 0], "a worker that can be reached keeps it");

    office.see(A, None);
    office.others[A].done(None, "from a").unwrap();
    office.pass(MINUTE - Duration::from_millis(1));
    assert_eq!(office.begin(B), [""; 0]);
    office.pass(Duration::from_millis(1));
    assert_eq!(office.begin(B), ["the job --- An earlier attempt failed --- a was out of reach."]);
    office.see(A, Some(AgentState::Idle));
    office.settle();
    assert_eq!(office.others[ME].cause(task), None);
    office.others[B].done(None, "from b").unwrap();
    office.settle();
    assert_eq!(office.others[ME].waiting(), ["from b"]);
}

#[test]
fn s7_a_limited_member_keeps_its_task_until_another_can_take_it() {
    let mut office = Office::at("2027-01-01T00:00Z");
    office.see(B, Some(AgentState::Blocked));
    office.add("the job");
    office.begin(A);
    office.see(A, Some(AgentState::Limited));
    (0..20).for_each(|_| drop(office.pass(10 * MINUTE)));
    assert_eq!(office.begin(A), ["the job"]);
    office.see(B, Some(AgentState::Idle));
    office.settle();
    assert_eq!((office.begin(A).len(), office.begin(B).len()), (0, 1));
    assert_eq!(office.others[ME].waiting().len(), 1, "one alert");
}

#[test]
fn c3_a_task_that_every_worker_hands_back_is_not_fed_for_ever() {
    let office = Office::at("2027-01-01T00:00Z");
    let task = office.add("the job");
    for _ in 0..3 {
        let holder = [A, B].into_iter().find(|agent| !office.begin(*agent).is_empty()).unwrap();
        let report = task::worker::Report::new(Cause::Released, "no");
        office.others[holder].run(|store| task::worker::report(store, None, report));
        office.settle();
    }
    assert_eq!(office.others[ME].cause(task), Some(Cause::Attempts));
}

#[test]
fn c2_an_idle_team_does_nothing_in_a_day_and_watches_nobody() {
    let mut office = Office::at("2027-01-01T00:00Z");
    let sent = office.team.run(|store| store.changes(0)).cursor;
    for _ in 0..24 {
        let agenda = office.pass(HOUR);
        assert!(agenda.watch.is_empty() && agenda.wake_at.is_none());
    }
    assert_eq!(office.team.run(|store| store.changes(0)).cursor, sent);
    assert!(office.others.iter().all(|other| other.waiting().is_empty()));
}

#[test]
fn a_flow_gives_one_task_a_night_through_both_changes_of_the_clock() {
    let mut spring = Office::at("2027-03-12T12:00Z");
    spring.schedule("30 2 * * *");
    assert_eq!(
        [(); 3].map(|()| spring.next_run()),
        ["2027-03-13 02:30", "2027-03-14 03:00", "2027-03-15 02:30"]
    );
    let mut autumn = Office::at("2027-11-05T12:00Z");
    autumn.schedule("30 1 * * *");
    let runs = [(); 3].map(|()| autumn.next_run());
    assert_eq!(runs, ["2027-11-06 01:30", "2027-11-07 01:30", "2027-11-08 01:30"]);
    assert_eq!(autumn.others[ME].waiting(), runs);
}

#[test]
fn a_flow_makes_up_once_for_downtime_or_a_pause_also_if_it_is_declared_again() {
    let mut office = Office::at("2027-03-12T12:00Z");
    office.schedule("30 2 * * *");
    office.set_clock(office.team.now + 72 * HOUR);
    office.schedule("30 2 * * *");
    assert_eq!(office.finish_run(), "2027-03-15 08:00");
    assert_eq!(office.next_run(), "2027-03-16 02:30");

    office.team.run(|store| store.adjust_brakes(Adjustment::Pause(store.now())));
    (0..50).for_each(|_| drop(office.pass(HOUR)));
    assert_eq!(office.begin(A), [""; 0]);
    office.team.run(|store| store.adjust_brakes(Adjustment::Release));
    office.settle();
    assert_eq!(office.finish_run(), "2027-03-18 04:30");
}

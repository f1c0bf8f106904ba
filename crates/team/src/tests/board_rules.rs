//! The order in which the board gives out tasks, and what a failure does to them.

use super::board::{Claim, Claimed, Depend, Posting};
use super::*;

impl Office {
    fn post(&self, text: &str, after: &[MessageId]) -> MessageId {
        let posting = Posting { after: after.into(), ..Posting::default() };
        self.give(TeamOrder::Board(posting), text, Priority::Normal)
    }

    fn claim(&self) -> Claimed {
        serde_json::from_value(self.try_asking(Request::Claim(Claim::default())).unwrap()).unwrap()
    }

    fn end_claim(&self, cause: Cause) -> MessageId {
        let (claimed, report) = (self.claim(), task::worker::Report::new(cause, "-"));
        self.others[ME].run(|store| task::worker::report(store, Some(claimed.lease), report));
        self.settle();
        claimed.task
    }
}

#[test]
fn the_most_urgent_task_of_any_role_goes_first_and_then_the_oldest() {
    let mut office = Office::at("2027-01-01T00:00Z");
    let [fourth, second, third, first, fifth] = [
        (None, Priority::Low),
        (Some("x"), Priority::Normal),
        (None, Priority::Normal),
        (Some("y"), Priority::High),
        (None, Priority::Urgent),
    ]
    .map(|(role, priority)| {
        office.pass(MINUTE);
        let posting = Posting { role: role.map(|it| it.parse().unwrap()), ..Posting::default() };
        office.give(TeamOrder::Board(posting), "a task", priority)
    });
    office.ask(Request::Depend(Depend { task: fifth, after: vec![fourth] }));
    let order = [(); 5].map(|()| office.end_claim(Cause::Reported));
    assert_eq!(order, [first, second, third, fourth, fifth]);
}

#[test]
fn a_cycle_is_refused_and_named() {
    let office = Office::at("2027-01-01T00:00Z");
    let a = office.post("a", &[]);
    let b = office.post("b", &[a]);
    let c = office.post("c", &[b]);
    for (last, cycle) in [(c, &[a, c, b, a][..]), (a, &[a, a])] {
        let error = office.try_asking(Request::Depend(Depend { task: a, after: vec![last] }));
        let cycle = Vec::from_iter(cycle.iter().map(|id| id.short())).join(" waits for ");
        assert_eq!(error.unwrap_err().message, format!("that would be a cycle: {cycle}"));
    }
    assert_eq!(office.claim().task, a);
}

#[test]
fn a_failure_ends_all_that_depends_on_it_and_nothing_new_may() {
    let office = Office::at("2027-01-01T00:00Z");
    let a = office.post("a", &[]);
    let c = office.post("c", &[office.post("b", &[a])]);
    office.end_claim(Cause::GaveUp);
    assert_eq!([a, c].map(|task| office.outcome(task).0), [Cause::GaveUp, Cause::Dependency]);
    let (cause, reason) = office.outcome(office.post("late", &[a]));
    assert!(cause == Cause::Refused && reason.contains("is failed"), "{reason}");
}

#[test]
fn c3_a_task_that_kills_its_workers_stops_after_three_and_alerts() {
    let office = Office::at("2027-01-01T00:00Z");
    let task = office.add("poison");
    for _ in 0..3 {
        let holder = [A, B].into_iter().find(|agent| !office.begin(*agent).is_empty()).unwrap();
        office.end(holder, Cause::Exited, "It has exited.");
    }
    assert_eq!(office.outcome(task), (Cause::Exited, "After 3 attempts: It has exited.".into()));
    let mail = office.others[ME].waiting();
    assert_eq!(mail.iter().filter(|it| it.contains("is not tried again")).count(), 1, "{mail:?}");
}

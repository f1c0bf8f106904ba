use amp_mesh_mailbox::brakes::Adjustment;
use std::time::Duration;

use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Content, ErrorCode, MessageId, Priority};

use super::worker::{self, Report};
use super::*;
use crate::testing::{Agent, HOUR, agents};

impl Agent {
    fn give(&self, to: &Self, purpose: Purpose) -> MessageId {
        let terms = Terms { purpose, ..Terms::default() };
        self.send(to, order(to.party.address.clone(), "do it".into(), terms, HOUR))
    }

    /// Gives a task, which the worker then reads.
    fn start(&self, to: &Self, purpose: Purpose) -> MessageId {
        let id = self.give(to, purpose);
        self.post(to);
        to.run(|store| store.fetched(id));
        to.post(self);
        id
    }

    fn interruption(&self, id: MessageId) -> Option<MessageId> {
        self.run(|store| caller::wait(store, id, true))?.interrupted_by
    }
}

#[test]
fn a_task_runs_once_it_is_shown_and_ends_with_its_one_report() {
    let [lead, worker] = agents();
    let id = lead.give(&worker, Purpose::Assign);
    lead.post(&worker);
    assert_eq!(lead.task(id).state(), State::Open);
    worker.run(|store| store.fetched(id));
    worker.post(&lead);
    assert_eq!(lead.task(id).state(), State::Running);

    let report = Report::new(Cause::Reported, "42");
    for _ in 0..2 {
        assert_eq!(worker.run(|store| worker::report(store, None, report.clone())).id, id);
    }
    assert_eq!(worker.done(Some(id), "43").unwrap_err().code, ErrorCode::Conflict);
    worker.post(&lead);
    assert_eq!((lead.task(id).state(), lead.waiting()), (State::Done, vec!["42".into()]));
}

#[test]
fn done_means_the_task_that_was_shown_and_never_guesses_between_two() {
    let [lead, worker] = agents();
    let first = lead.start(&worker, Purpose::Assign);
    lead.give(&worker, Purpose::Assign);
    lead.post(&worker);
    assert_eq!(worker.done(None, "one").unwrap().id, first);
    lead.start(&worker, Purpose::Assign);
    lead.start(&worker, Purpose::Assign);
    assert_eq!(worker.done(None, "which?").unwrap_err().message, "\"a1\" has 2 open tasks");
}

#[test]
fn only_the_worker_can_end_a_task() {
    let [lead, worker, stranger] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    assert_eq!(lead.done(Some(id), "mine").unwrap_err().code, ErrorCode::NotAllowed);
    let (task, text) = (lead.task(id), Content::text("forged"));
    stranger.send(
        &lead,
        Meaning::Report(Cause::Reported).about(&task, &lead.party.address, text.clone()),
    );
    stranger
        .send(&worker, Meaning::Recall(Cause::Cancelled).about(&task, &worker.party.address, text));
    stranger.post(&lead);
    stranger.post(&worker);
    assert_eq!((lead.cause(id), worker.cause(id)), (None, None));
}

#[test]
fn a_task_that_is_cancelled_before_it_is_shown_starts_no_turn_on_either_side() {
    for arrives_first in [true, false] {
        let [lead, worker] = agents();
        let id = lead.give(&worker, Purpose::Assign);
        if arrives_first {
            lead.post(&worker);
        }
        lead.run(|store| caller::cancel(store, id, false));
        lead.post(&worker);
        worker.post(&lead);
        assert_eq!([lead.cause(id), worker.cause(id)], [Some(Cause::Cancelled); 2]);
        assert_eq!([lead.waiting(), worker.waiting()], [[""; 0]; 2]);
    }
}

#[test]
fn a_report_that_crosses_a_cancel_changes_nothing_and_is_kept() {
    let [lead, worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    let report = worker.done(None, "42").unwrap().ending.unwrap().report.unwrap();
    lead.run(|store| caller::cancel(store, id, false));
    lead.post(&worker);
    worker.post(&lead);
    assert_eq!(lead.cause(id), Some(Cause::Cancelled));
    assert_eq!(lead.run(|store| store.read(report)).content.body, "42");
    assert_eq!([lead.waiting(), worker.waiting()], [[""; 0]; 2]);
}

#[test]
fn the_deadline_fails_a_task_and_a_late_result_still_arrives() {
    let [mut lead, mut worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    lead.pass(HOUR / 3);
    assert_eq!(lead.cause(id), None);
    lead.pass(HOUR);
    worker.now = lead.now;
    lead.post(&worker);
    assert!(worker.waiting()[0].ends_with("Stop working on it."));

    worker.done(Some(id), "42").unwrap();
    worker.post(&lead);
    assert_eq!(lead.cause(id), Some(Cause::Deadline));
    let notice = format!("Task {} for a1 failed: its deadline passed.", id.short());
    assert_eq!(lead.waiting(), [&notice, "42"]);
}

#[test]
fn a_handoffs_report_starts_a_turn_only_if_no_waiter_takes_it() {
    let [mut lead, worker] = agents();
    for text in ["taken", "left"] {
        lead.start(&worker, Purpose::Handoff);
        let report = worker.done(None, text).unwrap().ending.unwrap().report.unwrap();
        worker.post(&lead);
        assert_eq!(lead.waiting(), [""; 0]);
        if text == "taken" {
            lead.run(|store| store.fetched(report));
        }
    }
    lead.pass(Duration::from_secs(1));
    assert_eq!(lead.waiting(), ["left"]);
}

#[test]
fn some_wait_of_a_ring_yields_and_one_that_only_has_a_queue_does_not() {
    let mut ring: [Agent; 3] = agents();
    let mut ids = Vec::new();
    for index in 0..3 {
        ring.iter_mut().for_each(|agent| agent.pass(Duration::from_millis(1)));
        let (from, to) = (&ring[index], &ring[(index + 1) % 3]);
        ids.push(from.give(to, Purpose::Handoff));
        from.post(to);
    }
    let interruptions: Vec<_> =
        ring.iter().zip(&ids).map(|(it, &id)| it.interruption(id)).collect();
    assert_eq!(interruptions, [Some(ids[2]), None, None]);
}

#[test]
fn a_wait_yields_to_its_worker_and_to_urgent_mail_but_not_to_other_mail() {
    for (from_worker, priority, yields) in [
        (true, Priority::Low, true),
        (false, Priority::Urgent, true),
        (false, Priority::High, false),
    ] {
        let [lead, worker, other] = agents();
        let earlier = lead.start(&worker, Purpose::Assign);
        let id = lead.start(&worker, Purpose::Handoff);
        worker.done(Some(earlier), "another task's result").unwrap();
        worker.post(&lead);
        let sender = if from_worker { &worker } else { &other };
        let draft = Draft::new(lead.party.address.clone(), Content::text("which file?"));
        let mail = sender.send(&lead, Draft { priority, ..draft });
        sender.post(&lead);
        assert_eq!(lead.interruption(id), yields.then_some(mail));
    }
}

#[test]
fn a_silent_worker_is_reminded_once_and_both_its_answers_are_returned() {
    let [lead, worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    for answer in ["It is 42.", "About other mail."] {
        worker.run(|store| stall::on_answer(store, answer, worker.now, |_| true));
        worker.run(|store| stall::remind(store, id, "report".into()));
    }
    assert_eq!(worker.waiting(), ["report"]);
    worker.run(|store| stall::on_answer(store, "As I said.", worker.now, |_| true));
    worker.run(|store| stall::give_up(store, id));
    worker.post(&lead);
    assert_eq!(lead.cause(id), Some(Cause::Unreported));
    for part in ["ended without result", "last answer:\n\nAs I said.", "It is 42."] {
        assert!(lead.waiting()[0].contains(part), "{part}");
    }
}

#[test]
fn removing_a_mailbox_ends_the_tasks_on_both_its_sides() {
    let [lead, middle, worker] = agents();
    let upper = lead.start(&middle, Purpose::Assign);
    let lower = middle.start(&worker, Purpose::Assign);
    middle.run(|store| store.fail_pending());
    middle.post(&lead);
    middle.post(&worker);
    assert_eq!(lead.cause(upper), Some(Cause::Removed));
    assert_eq!(worker.cause(lower), Some(Cause::Cancelled));
}

#[test]
fn an_ended_task_is_forgotten_with_the_history_and_an_open_one_is_not() {
    let [mut lead, worker] = agents();
    let (ended, open) =
        (lead.start(&worker, Purpose::Assign), lead.start(&worker, Purpose::Assign));
    lead.run(|store| caller::cancel(store, ended, false));
    lead.pass(HOUR / 2);
    lead.run(|store| store.prune(lead.now, 0));
    assert_eq!(lead.run(|store| books::find(store, ended)), None);
    assert_eq!(lead.run(|store| caller::cancel(store, open, false)).state(), State::Cancelled);
}

#[test]
fn h3_a_report_without_an_id_never_ends_a_task_that_is_queued_behind_its_own() {
    let [lead, worker] = agents();
    let first = lead.start(&worker, Purpose::Assign);
    let second = lead.give(&worker, Purpose::Assign);
    lead.run(|store| caller::cancel(store, first, false));
    lead.post(&worker);
    assert_eq!(worker.done(None, "of the first").unwrap_err().code, ErrorCode::Conflict);

    let third = lead.give(&worker, Purpose::Assign);
    lead.post(&worker);
    worker.run(|store| store.fetched(second));
    assert_eq!(worker.done(None, "of the second").unwrap().id, second);
    assert_eq!(worker.done(None, "of the second").unwrap_err().code, ErrorCode::Conflict);
    assert_eq!(worker.cause(third), None);
}

#[test]
fn a_report_without_an_id_reaches_the_caller_after_the_deadline() {
    let [mut lead, worker] = agents();
    let late = lead.start(&worker, Purpose::Assign);
    lead.pass(2 * HOUR);
    let next = lead.give(&worker, Purpose::Assign);
    lead.post(&worker);
    assert_eq!(worker.done(None, "at last").unwrap().id, late);
    worker.post(&lead);
    assert!(lead.waiting().contains(&"at last".into()));
    assert_eq!(lead.cause(next), None);
}

#[test]
fn h4_a_cycle_is_broken_even_when_every_order_has_been_seen() {
    let [mut a, mut b] = agents();
    let first = a.start(&b, Purpose::Assign);
    a.pass(Duration::from_secs(1));
    b.pass(Duration::from_secs(1));
    let second = b.start(&a, Purpose::Handoff);
    assert_eq!((a.interruption(first), b.interruption(second)), (Some(second), None));
}

#[test]
fn w2_a_question_in_plain_text_after_the_reminder_goes_to_the_caller_and_the_task_waits() {
    let [lead, worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    worker.run(|store| stall::remind(store, id, "report".into()));
    worker.run(|store| stall::on_answer(store, "Which database?", worker.now, |_| true));
    worker.run(|store| stall::give_up(store, id));
    worker.post(&lead);
    assert_eq!((lead.cause(id), lead.waiting()), (None, vec!["Which database?".into()]));
    assert!(worker.task(id).asked[0].is_question);

    let answer =
        lead.send(&worker, Draft::new(worker.party.address.clone(), Content::text("redb")));
    lead.post(&worker);
    assert_eq!(worker.task(id).asked.len(), 1);
    worker.run(|store| store.fetched(answer));
    assert_eq!((worker.task(id).asked, worker.task(id).reminded), (Vec::new(), false));
}

#[test]
fn w5_a_job_reports_on_the_task_that_it_was_started_for() {
    let [mut lead, mut worker] = agents();
    let launched_at = worker.now;
    let mut times = Vec::new();
    let [first, _] = [(); 2].map(|()| {
        [&mut lead, &mut worker].into_iter().for_each(|it| it.pass(Duration::from_secs(1)));
        times.push(worker.now);
        lead.start(&worker, Purpose::Assign)
    });
    let of_job = |started_at: &[Timestamp]| {
        let ancestry = Ancestry { launched_at, started_at: started_at.into() };
        worker.run(|store| attribution::of_job(store, &ancestry))
    };
    assert_eq!(of_job(&[times[1], times[0], launched_at]), Some(first));
    assert_eq!(of_job(&[times[1], launched_at]), None);
}

#[test]
fn w6_a_late_result_is_found_from_its_task() {
    let [lead, worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    worker.run(|store| stall::give_up(store, id));
    worker.done(Some(id), "42").unwrap();
    worker.post(&lead);
    let late = lead.task(id).late_result.unwrap();
    assert_eq!(lead.run(|store| store.read(late)).content.body, "42");
}

impl Agent {
    fn start_with_default_deadline(&self, to: &Self) -> MessageId {
        let deadline = Deadline::Default(24 * HOUR);
        let id =
            self.send(to, order(to.party.address.clone(), "it".into(), Terms::default(), deadline));
        self.post(to);
        id
    }

    fn stay_awake(&mut self, hours: u32) {
        (0..12 * hours).for_each(|_| self.pass(HOUR / 12));
    }
}

#[test]
fn w7_a_default_deadline_leaves_out_sleep_and_a_chosen_one_does_not() {
    let [mut lead, mut worker] = agents();
    let (default, chosen) =
        (lead.start_with_default_deadline(&worker), lead.give(&worker, Purpose::Assign));
    lead.pass(60 * HOUR);
    worker.pass(60 * HOUR);
    assert_eq!([lead.cause(default), lead.cause(chosen)], [None, Some(Cause::Deadline)]);
    assert_eq!(worker.waiting(), ["it"]);
    lead.stay_awake(23);
    assert_eq!(lead.cause(default), None);
    lead.stay_awake(1);
    assert_eq!(lead.cause(default), Some(Cause::Deadline));
}

#[test]
fn w7_a_default_deadline_stands_still_while_the_person_is_waited_for() {
    for (reason, ends) in [(WaitingFor::Permission, false), (WaitingFor::Background, true)] {
        let [mut lead, worker] = agents();
        let id = lead.start_with_default_deadline(&worker);
        worker.run(|store| waiting::set(store, id, Some(Waiting::new(reason, "waits".into()))));
        worker.post(&lead);
        assert_eq!((lead.task(id).waiting_for(), lead.waiting()), (Some(reason), Vec::new()));
        lead.stay_awake(25);
        assert_eq!(lead.cause(id).is_some(), ends);

        worker.run(|store| waiting::set(store, id, None));
        worker.post(&lead);
        lead.stay_awake(23);
        assert_eq!(lead.cause(id).is_some(), ends);
        lead.stay_awake(1);
        assert_eq!(lead.cause(id), Some(Cause::Deadline));
    }
}

#[test]
fn w7_a_default_deadline_leaves_out_the_sleep_of_a_worker_on_another_host() {
    let (mut lead, mut worker) = (Agent::named("lead"), Agent::named("worker@far"));
    let [kept, abandoned] = [(); 2].map(|()| lead.start_with_default_deadline(&worker));
    worker
        .run(|store| [kept, abandoned].into_iter().try_for_each(|id| store.fetched(id).map(drop)));
    worker.post(&lead);
    lead.stay_awake(60);
    worker.pass(60 * HOUR);
    worker.stay_awake(23);
    assert_eq!([lead.cause(kept), worker.cause(kept)], [None; 2]);
    worker.done(Some(kept), "42").unwrap();
    worker.post(&lead);
    assert_eq!(lead.cause(kept), Some(Cause::Reported));

    worker.stay_awake(1);
    assert_eq!(worker.cause(abandoned), Some(Cause::Deadline));
    assert!(worker.waiting()[0].ends_with("Stop working on it."));
    // That news never arrives.
    lead.stay_awake(8 * 24 - 61);
    assert_eq!(lead.cause(abandoned), None);
    lead.stay_awake(1);
    assert_eq!(lead.cause(abandoned), Some(Cause::Deadline));
}

#[test]
fn w1_a_reminder_is_owed_again_after_a_job_and_after_a_task_of_the_workers_own() {
    let [lead, worker, helper] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    worker.run(|store| stall::remind(store, id, "report".into()));
    assert!(worker.task(id).reminded);
    let job = Waiting::new(WaitingFor::Background, "waits".into());
    worker.run(|store| waiting::set(store, id, Some(job)));
    assert!(!worker.task(id).reminded);

    worker.run(|store| stall::remind(store, id, "report".into()));
    worker.give(&helper, Purpose::Assign);
    assert!(!worker.task(id).reminded);
}

#[test]
fn w1_a_note_to_oneself_is_waited_for_until_it_comes() {
    let [lead, mut worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    let note = Draft::new(worker.party.address.clone(), Content::text("Is the build done?"));
    let note = worker.send(&worker, Draft { delay: Some(HOUR), ..note });
    let task = worker.task(id);
    assert!(task.asked[0].is_for_itself(&task) && !task.asked[0].is_question);
    worker.pass(HOUR);
    worker.run(|store| store.fetched(note));
    assert_eq!(worker.task(id).asked, []);
}

#[test]
fn w2_only_a_person_is_sent_any_number_of_questions_in_plain_text() {
    for (caller, cause) in [("me", None), ("lead", Some(Cause::Unreported))] {
        let (caller, worker) = (Agent::named(caller), Agent::named("worker"));
        let id = caller.start(&worker, Purpose::Assign);
        for _ in 0..4 {
            assert_eq!(worker.cause(id), None);
            worker.run(|store| stall::on_answer(store, "Anything else?", worker.now, |_| true));
            worker.run(|store| stall::give_up(store, id));
        }
        assert_eq!(worker.cause(id), cause);
    }
}

#[test]
fn a_worker_with_no_tools_can_fail_or_ask_by_its_first_word() {
    for (answer, cause, asks) in [
        ("No test FAILED: all pass.", Some(Cause::Answered), false),
        ("**FAILED:** there is no such file", Some(Cause::GaveUp), false),
        ("QUESTION: tell me which file", None, true),
    ] {
        let [lead, worker] = agents();
        let id = lead.start(&worker, Purpose::Assign);
        worker.run(|store| stall::on_answer(store, answer, worker.now, |_| true));
        assert_eq!(worker.run(stall::accept_answers), [id]);
        worker.post(&lead);
        assert_eq!((lead.cause(id), lead.waiting()), (cause, vec![answer.into()]));
        assert_eq!(worker.task(id).asked.iter().any(|it| it.is_question), asks);
    }
}

#[test]
fn w2_a_question_in_plain_text_reaches_the_caller_past_a_server_that_never_ends() {
    let [lead, worker] = agents();
    let id = lead.start(&worker, Purpose::Assign);
    for _ in 0..2 {
        worker.run(|store| stall::on_answer(store, "Which database?", worker.now, |_| true));
        worker.run(|store| stall::check_in(store, id, "still waiting".into()));
    }
    worker.post(&lead);
    assert_eq!((lead.cause(id), lead.waiting()), (None, vec!["Which database?".into()]));
}

#[test]
fn y3_a_task_that_its_callers_rate_holds_back_waits_for_the_brake_until_it_has_arrived() {
    let [mut lead, mut worker] = agents();
    lead.run(|store| store.adjust_brakes(Adjustment::Rate("1/5m".parse().ok())));
    let [first, second] = [(); 2].map(|()| lead.give(&worker, Purpose::Assign));
    lead.post(&worker);
    assert_eq!(
        [first, second].map(|id| lead.task(id).waiting_for()),
        [None, Some(WaitingFor::Brake)]
    );
    [&mut lead, &mut worker].into_iter().for_each(|agent| agent.pass(HOUR / 10));
    lead.post(&worker);
    assert_eq!((lead.task(second).waiting_for(), worker.task(second).state()), (None, State::Open));
}

#[test]
fn y6_a_worker_is_a_correspondent_for_as_long_as_its_task_is_open() {
    let [lead, worker, other] = agents();
    lead.start(&worker, Purpose::Assign);
    (0..100).for_each(|_| {
        _ = lead.send(&other, Draft::new(other.party.address.clone(), Content::text("x")))
    });
    assert!(lead.run(|store| store.correspondents()).contains(&worker.party));
}

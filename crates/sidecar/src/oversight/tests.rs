use std::time::{Duration, Instant};

use amp_mesh_protocol::{MessageId, Name, Party, PublicKey};
use amp_mesh_tasks::task::{Task, WaitingFor};
use serde_json::json;

use super::situation::{Doing, Situation};
use super::stall_detector::{Action, StallDetector};
use crate::delivery::Turn;

const SECOND: Duration = Duration::from_secs(1);
const RESTING: Doing = Doing::Resting(Turn::Unreported);

fn party(name: &str) -> Party {
    Party { address: name.parse().unwrap(), key: PublicKey([name.bytes().last().unwrap(); 32]) }
}

fn task(opened_at: u64) -> Task {
    let task = json!({
        "id": MessageId::random(), "caller": party("me"), "worker": party("a"), "gist": "",
        "terms": {}, "opened_at": opened_at, "deadline": u64::MAX, "begun": true,
    });
    serde_json::from_value(task).unwrap()
}

fn has_written(to: &str, is_question: bool) -> Task {
    let id = MessageId::random();
    let asked =
        json!([{"id": id, "thread": id, "to": party(to), "text": "", "is_question": is_question}]);
    Task { asked: serde_json::from_value(asked).unwrap(), ..task(1) }
}

fn name() -> Name {
    "a".parse().unwrap()
}

fn at(doing: Doing, owed: &[Task]) -> Situation {
    Situation { doing, owed: owed.to_vec(), ..Situation::default() }
}

/// All that is done within an hour, and after how many seconds. The agent takes a second over each
/// thing that it is told, and then is as it was.
fn hour_of(mut situation: Situation) -> Vec<(String, u64)> {
    let start = Instant::now();
    let mut detector = StallDetector::new(name(), 5 * SECOND, start);
    let mut log = Vec::new();
    for second in 0..3600 {
        let now = start + SECOND * second;
        detector.on_situation(situation.clone(), now);
        while let Some(action) = detector.poll(now) {
            let word = match &action {
                Action::Announce(_, waiting) => {
                    situation.owed[0].waiting.clone_from(waiting);
                    waiting.as_ref().map_or("nothing", |it| it.reason.as_str()).to_owned()
                }
                other => format!("{other:?}").split('(').next().unwrap().to_owned(),
            };
            log.push((word, u64::from(second)));
            if let Action::CheckIn(_) = action {
                situation.owed[0].check_ins += 1;
            }
            if action == Action::Retry {
                detector
                    .on_situation(Situation { doing: Doing::Working, ..situation.clone() }, now);
            }
            detector.on_situation(situation.clone(), now);
        }
    }
    log
}

#[track_caller]
fn assert_hour(situation: Situation, wanted: &[(&str, u64)]) {
    let done = hour_of(situation);
    assert_eq!(Vec::from_iter(done.iter().map(|(word, at)| (word.as_str(), *at))), wanted);
}

#[test]
fn c2_an_idle_agent_with_no_task_causes_nothing_in_an_hour() {
    assert_hour(Situation { given: vec![task(1)], ..at(RESTING, &[]) }, &[]);
}

#[test]
fn a_resting_worker_is_prodded_sooner_or_later_on_a_hooks_word_and_not_before_it_has_begun() {
    let owed = [task(1), Task { begun: false, ..task(2) }];
    assert_hour(at(RESTING, &owed), &[("Remind", 5)]);
    assert_hour(at(Doing::Resting(Turn::Ended), &owed), &[("Remind", 2)]);
    assert_hour(at(Doing::Resting(Turn::Begun), &owed), &[("Remind", 30)]);
}

#[test]
fn a_worker_may_wait_for_a_task_that_it_gave_later_but_not_for_an_earlier_one() {
    let with = |given| Situation { given: vec![task(given)], ..at(RESTING, &[task(5)]) };
    assert_hour(with(6), &[("answer", 0)]);
    assert_hour(with(4), &[("Remind", 5)]);
}

#[test]
fn a_dialog_and_a_limit_are_told_once_however_long_they_last() {
    let owed = [task(1)];
    assert_hour(at(Doing::Asking, &owed), &[("permission", 3), ("ReportDialog", 3)]);
    assert_hour(at(Doing::Limited { asking: false }, &owed), &[("api", 0), ("ReportLimit", 0)]);
    let all = [("api", 0), ("ReportLimit", 0), ("ReportDialog", 0)];
    assert_hour(at(Doing::Limited { asking: true }, &owed), &all);
    assert_hour(at(Doing::Held, &owed), &[("brake", 0)]);
}

#[test]
fn w1_background_work_earns_check_ins_with_growing_pauses_and_never_a_failure() {
    let situation = Situation { background: true, ..at(RESTING, &[task(1)]) };
    let check_ins = [60, 180, 420, 900, 1860].map(|second| ("CheckIn", second));
    assert_hour(situation.clone(), &[&[("background", 0)], &check_ins[..]].concat());

    let limited = Situation { doing: Doing::Limited { asking: false }, ..situation };
    let waiting = limited.waiting(&name(), &limited.owed[0]).unwrap();
    assert_eq!(waiting.reason, WaitingFor::Background);
}

#[test]
fn w2_a_question_to_the_person_waits_in_silence_and_one_to_a_colleague_is_checked_on() {
    assert_hour(at(RESTING, &[has_written("me", true)]), &[("answer", 0)]);
    let checked = [("answer", 0), ("CheckIn", 600), ("CheckIn", 1800)];
    assert_hour(at(RESTING, &[has_written("reviewer", false)]), &checked);
}

#[test]
fn w2_a_message_to_the_caller_with_no_question_mark_earns_reminders_and_never_a_failure() {
    let news = has_written("me", false);
    assert_hour(at(RESTING, std::slice::from_ref(&news)), &[("answer", 0), ("Remind", 5)]);
    let check_ins = [60, 180, 420, 900, 1860].map(|second| ("CheckIn", second));
    let wanted = [&[("answer", 0)], &check_ins[..]].concat();
    assert_hour(at(RESTING, &[Task { reminded: true, ..news }]), &wanted);
}

#[test]
fn w1_a_worker_waits_for_the_note_that_it_has_sent_itself() {
    let wanted = [("background", 0), ("CheckIn", 600), ("CheckIn", 1800)];
    assert_hour(at(RESTING, &[has_written("a", false)]), &wanted);
}

#[test]
fn a_question_for_the_person_is_not_shown_to_a_caller_outside_this_host() {
    let is_shown = |task: Task| {
        let waiting = at(RESTING, &[]).waiting(&name(), &task);
        waiting.unwrap().question.is_some()
    };
    let task = Task { caller: party("lead"), ..has_written("me", true) };
    assert!(is_shown(task.clone()));
    assert!(!is_shown(Task { is_external: true, ..task.clone() }));
    let author = "lead@far".parse().ok();
    assert!(!is_shown(Task { caller: party("amp-team"), author, ..task }));
}

#[test]
fn w3_an_outage_is_retried_with_growing_pauses_and_a_bad_key_ends_the_task() {
    let failing =
        |error: &str, owed: &[Task]| Situation { error: Some(error.into()), ..at(RESTING, owed) };
    let retries = |seconds: &[u64]| Vec::from_iter(seconds.iter().map(|second| ("Retry", *second)));
    let wanted = [
        vec![("api", 0)],
        retries(&[5, 15, 35, 75]),
        vec![("ReportError", 75)],
        retries(&[155, 315, 635, 1235, 1835, 2435, 3035]),
    ];
    assert_hour(failing("529 Overloaded", &[task(1)]), &wanted.concat());
    let wanted = [("api", 0), ("Retry", 5), ("ReportError", 5), ("GiveUp", 5)];
    assert_hour(failing("401 invalid key", &[task(1)]), &wanted);
    // The person's own conversation.
    assert_hour(failing("529 Overloaded", &[]), &[]);
}

#[test]
fn an_interrupted_worker_is_left_alone_for_longer_whatever_its_hooks_say() {
    let ended = at(Doing::Resting(Turn::Ended), &[task(1)]);
    assert_hour(Situation { was_interrupted: true, ..ended }, &[("Remind", 30)]);
}

#[test]
fn w3_a_task_waits_for_the_api_while_its_cli_retries() {
    let retrying = Some("529 Overloaded".into());
    assert_hour(Situation { retrying, ..at(Doing::Working, &[task(1)]) }, &[("api", 2)]);
}

#[test]
fn w3_an_answer_ends_an_outage_so_the_next_error_is_tried_again() {
    let failing = |error: &str| Situation { error: Some(error.into()), ..at(RESTING, &[]) };
    let failing = |error| Situation { by_mail: true, ..failing(error) };
    let (start, mut actions) = (Instant::now(), Vec::new());
    let mut detector = StallDetector::new(name(), 5 * SECOND, start);
    detector.on_situation(at(Doing::Working, &[]), start);
    let answered = Situation { has_answered: true, ..at(Doing::Working, &[]) };
    for (minute, situation) in (0..).zip([failing("529"), answered, failing("401")]) {
        detector.on_situation(situation, start + 60 * SECOND * minute);
        actions.extend(detector.poll(start + 60 * SECOND * minute + 5 * SECOND));
    }
    assert_eq!(actions, [Action::Retry, Action::Retry]);
}

//! What is done about a worker whose turn has ended without a report.

use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, Kind, MessageId, Priority, Timestamp, excerpt, limits};

use super::questions::ends_on_question;
use super::worker::conclude;
use super::{Cause, Meaning, Side, Task};
use crate::book::Book;

/// What a worker answered to the order itself, which is often the real result.
const FIRST_ANSWERS: Book<String> = Book::named("task/answer");
const LAST_ANSWERS: Book<String> = Book::named("task/last-answer");

/// How much of a worker's last answer is quoted in a notice to its caller.
const QUOTED_CHARS: usize = 500;

/// An agent answers such questions automatically, so without a limit two agents could loop.
const PLAIN_QUESTIONS_FOR_AN_AGENT: u32 = 3;

/// How a worker that has no tools starts an answer which is not the result.
pub const FAILED: &str = "FAILED:";
pub const QUESTION: &str = "QUESTION:";

/// Records the `answer` of a turn that ended `at`, on each task that the turn `is_about`.
pub(crate) fn on_answer(
    store: &mut Transaction,
    answer: &str,
    at: Timestamp,
    is_about: impl Fn(&Task) -> bool,
) -> Outcome<()> {
    let answer = answer[..answer.floor_char_boundary(limits::BODY_BYTES)].to_owned();
    for task in Side::Worker.all_open(store)? {
        if store.shown_at(task.id)?.is_none_or(|shown| shown > at) || !is_about(&task) {
            continue;
        }
        if FIRST_ANSWERS.get(store, task.id)?.is_none() {
            FIRST_ANSWERS.put(store, task.id, &answer)?;
        }
        LAST_ANSWERS.put(store, task.id, &answer)?;
        let last_said = Some(excerpt(&answer, QUOTED_CHARS));
        Side::Worker.save(store, &Task { last_said, ..task })?;
    }
    Ok(())
}

pub(super) fn forget_answers(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    FIRST_ANSWERS.remove(store, id)?;
    LAST_ANSWERS.remove(store, id)
}

/// Takes the last answers of a worker that has no way to report as its results. Returns the tasks
/// that had an answer.
pub fn accept_answers(store: &mut Transaction) -> Outcome<Vec<MessageId>> {
    let mut answered = Vec::new();
    for task in Side::Worker.all_open(store)? {
        let Some(answer) = LAST_ANSWERS.get(store, task.id)? else { continue };
        answered.push(task.id);
        // A model likes to put such a word in bold, or into a heading.
        let start = answer.trim_start_matches(|ch: char| !ch.is_alphanumeric());
        if start.starts_with(QUESTION) && may_ask(&task) {
            ask_caller(store, task, answer)?;
        } else if start.starts_with(QUESTION) || start.starts_with(FAILED) {
            conclude(store, task.id, Cause::GaveUp, answer)?;
        } else {
            conclude(store, task.id, Cause::Answered, answer)?;
        }
    }
    Ok(answered)
}

/// The worker's last answer, if that ends on a question which its caller should get.
fn plain_question(store: &Transaction, task: &Task) -> Outcome<Option<String>> {
    Ok(LAST_ANSWERS.get(store, task.id)?.filter(|it| ends_on_question(it) && may_ask(task)))
}

fn may_ask(task: &Task) -> bool {
    let is_for_a_person = task.from().name.is_me() || task.is_external;
    is_for_a_person || task.plain_questions < PLAIN_QUESTIONS_FOR_AN_AGENT
}

fn ask_caller(store: &mut Transaction, task: Task, question: String) -> Outcome<()> {
    let content = Content { kind: Kind::request(), ..Content::text(question) };
    let draft = Draft::new(task.caller.address.clone(), content);
    LAST_ANSWERS.remove(store, task.id)?;
    store.post(Draft { reply_to: Some(task.id), thread: Some(task.id), ..draft }, &task.caller)?;
    let plain_questions = task.plain_questions.saturating_add(1);
    Side::Worker.save(store, &Task { plain_questions, ..task })
}

/// Tells the worker, once, that it has yet to report.
pub fn remind(store: &mut Transaction, id: MessageId, text: String) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)?.filter(|task| !task.reminded) else {
        return Ok(());
    };
    LAST_ANSWERS.remove(store, id)?;
    nudge(store, &task, text)?;
    Side::Worker.save(store, &Task { reminded: true, ..task })
}

/// Asks a worker that has waited long whether it still must, and tells its caller the first time.
/// If the worker answered an earlier check-in with a question, the caller gets that instead.
pub fn check_in(store: &mut Transaction, id: MessageId, text: String) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    if let Some(question) = plain_question(store, &task)?.filter(|_| task.check_ins > 0) {
        return ask_caller(store, task, question);
    }
    if let Some(waiting) = &task.waiting {
        let said = task.last_said.as_ref().map(|said| format!(" It last said: {said}"));
        let said = said.unwrap_or_default();
        let text = format!(
            "Task {} is still open: {}. It is being reminded, so do not give the task again.{said}",
            task.public_id().short(),
            waiting.detail
        );
        // The notice quotes the worker, so it is not marked as amp's own words.
        store.post(notice(&task, "still waiting", text), &task.caller)?;
    }
    nudge(store, &task, text)?;
    let check_ins = task.check_ins.saturating_add(1);
    Side::Worker.save(store, &Task { check_ins, ..task })
}

/// A reminder is owed again after a turn that failed, and after the worker has delegated.
pub fn forget_reminders(store: &mut Transaction) -> Outcome<()> {
    let mut reminded = Side::Worker.all_open(store)?.into_iter().filter(|task| task.reminded);
    reminded.try_for_each(|task| Side::Worker.save(store, &Task { reminded: false, ..task }))
}

pub(super) fn nudge(store: &mut Transaction, task: &Task, text: String) -> Outcome<()> {
    store.tell_reader(for_worker(task, text))
}

/// Tells the worker something about `task`, once for each `occasion`.
pub fn tell_worker(
    store: &mut Transaction,
    task: &Task,
    occasion: &str,
    text: String,
) -> Outcome<()> {
    let key = Some(format!("task/{}/{occasion}", task.id));
    store.tell_reader(Draft { key, ..for_worker(task, text) })
}

/// Tells the worker with its next mail, and starts no turn.
pub fn note(store: &mut Transaction, task: &Task, text: String) -> Outcome<()> {
    store.tell_reader(Draft { quiet: true, ..for_worker(task, text) })
}

fn for_worker(task: &Task, text: String) -> Draft {
    let content = Content { kind: Kind::system(), ..Content::text(text) };
    // The message must come before any waiting task, or the worker would have two tasks at once.
    Draft { priority: Priority::High, ..Meaning::Remark.about(task, &task.worker.address, content) }
}

/// Handles a worker that has stopped again after its reminder. If it ended on a question, the
/// caller is asked. Otherwise the task fails, with what the worker said.
pub fn give_up(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    if let Some(question) = plain_question(store, &task)? {
        return ask_caller(store, task, question);
    }
    let (first, last) = (FIRST_ANSWERS.get(store, id)?, LAST_ANSWERS.get(store, id)?);
    let name = &store.party().address;
    let start = format!("The task ended without result: {name} stopped and did not report.");
    let text = match (first.filter(|first| Some(first) != last.as_ref()), last) {
        (None, None) => format!("{start} `amp peek {name}` shows its screen."),
        (None, Some(last)) | (Some(last), None) => format!("{start} Its last answer:\n\n{last}"),
        (Some(first), Some(last)) => {
            format!("{start} Its last answer:\n\n{last}\n\nIts first answer:\n\n{first}")
        }
    };
    conclude(store, id, Cause::Unreported, text)
}

/// Tells the caller of `task` why the task is held up, once for each `occasion`.
pub fn tell_caller(
    store: &mut Transaction,
    task: &Task,
    occasion: &str,
    text: String,
) -> Outcome<()> {
    store.post(Draft { from_amp: true, ..notice(task, occasion, text) }, &task.caller)
}

fn notice(task: &Task, occasion: &str, text: String) -> Draft {
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let key = Some(format!("task/{}/{occasion}", task.id));
    Draft { key, ..Meaning::Remark.about(task, &task.caller.address, content) }
}

//! What is done about a worker whose turn has ended without a report.

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{Content, Kind, MessageId, Priority, Timestamp, excerpt, limits};

use super::questions::has_question;
use super::worker::conclude;
use super::{Cause, Meaning, Side, Task};
use crate::book::Book;

/// What a worker answered to the order itself, which is often the real result.
const FIRST_ANSWERS: Book<String> = Book::named("task/answer");
const LAST_ANSWERS: Book<String> = Book::named("task/last-answer");

/// Of a worker's last answer, in a notice to its caller.
const QUOTED_CHARS: usize = 500;

/// The worker ended a turn with `answer` at this time.
pub(crate) fn on_answer(store: &mut Transaction, answer: &str, at: Timestamp) -> Outcome<()> {
    let answer = answer[..answer.floor_char_boundary(limits::BODY_BYTES)].to_owned();
    for Task { id, .. } in Side::Worker.all_open(store)? {
        if store.shown_at(id)?.is_some_and(|shown| shown <= at) {
            if FIRST_ANSWERS.get(store, id)?.is_none() {
                FIRST_ANSWERS.put(store, id, &answer)?;
            }
            LAST_ANSWERS.put(store, id, &answer)?;
        }
    }
    Ok(())
}

pub(super) fn forget_answers(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    FIRST_ANSWERS.remove(store, id)?;
    LAST_ANSWERS.remove(store, id)
}

/// For a worker that has no way to report, so that its answer is the result.
pub fn accept_answers(store: &mut Transaction) -> Outcome<()> {
    for Task { id, .. } in Side::Worker.all_open(store)? {
        if let Some(answer) = LAST_ANSWERS.get(store, id)? {
            conclude(store, id, Cause::Answered, answer)?;
        }
    }
    Ok(())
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

/// Asks a worker that has long been waiting whether it still must. Its caller hears of the first time.
pub fn check_in(store: &mut Transaction, id: MessageId, text: String) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    if let Some(waiting) = &task.waiting {
        let said = LAST_ANSWERS.get(store, id)?.map(|answer| excerpt(&answer, QUOTED_CHARS));
        let said = said.map(|said| format!(" It last said: {said}")).unwrap_or_default();
        let text = format!(
            "Task {} is still open: {}. It is being reminded, so do not give the task again.{said}",
            task.public_id().short(),
            waiting.detail
        );
        // It quotes the worker, so it is not in amp's own words.
        let draft = notice(&task, "still waiting", text);
        store.post(draft, &task.caller)?;
    }
    nudge(store, &task, text)?;
    let check_ins = task.check_ins.saturating_add(1);
    Side::Worker.save(store, &Task { check_ins, ..task })
}

/// A reminder that was spent on a turn which failed is owed again.
pub fn forget_reminders(store: &mut Transaction) -> Outcome<()> {
    let mut reminded = Side::Worker.all_open(store)?.into_iter().filter(|task| task.reminded);
    reminded.try_for_each(|task| Side::Worker.save(store, &Task { reminded: false, ..task }))
}

pub(super) fn nudge(store: &mut Transaction, task: &Task, text: String) -> Outcome<()> {
    let content = Content { kind: Kind::system(), ..Content::text(text) };
    // Ahead of any task that waits, which would leave the worker with two.
    let draft = Meaning::Remark.about(task, &task.worker.address, content);
    store.tell_reader(Draft { priority: Priority::High, ..draft })
}

/// For a worker that has stopped again after its reminder. If it has ended on a question, the caller
/// is asked. Otherwise the task fails, with what the worker said.
pub fn give_up(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    let (first, last) = (FIRST_ANSWERS.get(store, id)?, LAST_ANSWERS.get(store, id)?);
    let ends_on_question = |text: &&String| text.trim().rsplit("\n\n").take(2).any(has_question);
    if let Some(question) = last.as_ref().filter(ends_on_question) {
        let content = Content { kind: Kind::request(), ..Content::text(question) };
        let draft = Draft::new(task.caller.address.clone(), content);
        LAST_ANSWERS.remove(store, id)?;
        return store.post(Draft { reply_to: Some(id), thread: Some(id), ..draft }, &task.caller);
    }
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

/// Tells the caller of `task` why it is held up. The same `occasion` is told once.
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

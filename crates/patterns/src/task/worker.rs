//! The side that owes a report. What is public here is for whoever watches over the worker.

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_mailbox::{Draft, Relayed};
use amp_mesh_protocol::{
    Content, Envelope, Error, ErrorCode, Kind, MessageId, Priority, Source, Status, limits, marks,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::books::{self, Side};
use super::{Cause, Meaning, Purpose, Task, Terms, Whereabouts};

/// What a worker answered to the order itself, which is often the real result.
const FIRST_ANSWERS: &str = "task/answer";

/// The one entry that names the task which last ended after the worker had seen it.
const LAST_SEEN: (&str, MessageId) = ("task/last", MessageId([0; 16]));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Of the message. Chosen by the client, so that a repeated request reports nothing new.
    pub id: MessageId,
    pub cause: Cause,
    pub text: String,
    /// For a caller that did not know whom it gave the task to.
    #[serde(default)]
    pub whereabouts: Whereabouts,
    /// Who has written it, if the worker is a door.
    #[serde(default)]
    pub source: Option<Source>,
    /// What they signed in another protocol.
    #[serde(default)]
    pub proof: Option<serde_json::Value>,
}

impl Report {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self {
            id: MessageId::random(),
            cause,
            text: text.into(),
            whereabouts: Whereabouts::default(),
            source: None,
            proof: None,
        }
    }

    /// For text that nobody could be asked to shorten.
    fn fitted(cause: Cause, mut text: String) -> Self {
        text.truncate(text.floor_char_boundary(limits::BODY_BYTES));
        Self::new(cause, text)
    }
}

pub(super) fn on_order(
    store: &mut Transaction,
    order: &Envelope,
    terms: Terms,
    status: Status,
) -> Outcome<()> {
    let task = Task::new(order, terms, store.now());
    Side::Worker.save(store, &task)?;
    on_moved(store, task, status)
}

pub(super) fn on_moved(store: &mut Transaction, mut task: Task, status: Status) -> Outcome<()> {
    match status {
        Status::Queued | Status::Stored => Ok(()),
        Status::Delivered(_) | Status::Uncertain => {
            task.begun = true;
            Side::Worker.save(store, &task)
        }
        Status::Withdrawn => {
            let report = Report::new(Cause::Cancelled, "The order was withdrawn.");
            end(store, task, report).map(drop)
        }
        // The caller learns these from the receipt.
        Status::Expired => close(store, task, Cause::Deadline, None).map(drop),
        Status::Failed(_) => close(store, task, Cause::Undelivered, None).map(drop),
    }
}

pub(super) fn on_recall(store: &mut Transaction, recall: &Envelope, cause: Cause) -> Outcome<()> {
    let task = recall.reply_to.map(|id| Side::Worker.open(store, id)).transpose()?.flatten();
    let Some(task) = task.filter(|task| task.caller.key == recall.from.key) else {
        return store.discard(recall.id);
    };
    if !note_if_seen(store, &task)? {
        store.discard(recall.id)?;
    }
    store.discard(task.id)?;
    close(store, task, cause, None).map(drop)
}

/// Reports on task `id`, or else on the one that is being worked on.
///
/// The result of a task that has failed meanwhile is passed on as a remark, and changes nothing.
pub fn report(store: &mut Transaction, id: Option<MessageId>, report: Report) -> Outcome<Task> {
    if let Ok(earlier) = store.summary(report.id) {
        return books::require(store, earlier.thread);
    }
    let task = match id {
        Some(id) => books::require(store, id)?,
        None => current(store)?,
    };
    if task.worker.key != store.party().key {
        let message = format!("task {} is for \"{}\"", task.id.short(), task.worker.address);
        let error = Error::new(ErrorCode::NotAllowed, message);
        return Err(error.hint("only its worker reports; `amp task cancel` ends it").into());
    }
    match task.ending.as_ref().map(|ending| ending.cause) {
        None => end(store, task, report),
        Some(Cause::Deadline | Cause::Unreported | Cause::Exited)
            if report.cause.is_workers_word() && !task.caller.address.name.is_team() =>
        {
            let content = result(&task, "late result of a task that had failed", report.text);
            let draft = Meaning::Remark.about(&task, &task.caller.address, content);
            store.post(Draft { id: report.id, ..draft }, &task.caller)?;
            Ok(task)
        }
        Some(Cause::Lapsed | Cause::Released) => {
            let message = format!(
                "the result is refused: the lease on task {} has ended",
                task.public_id().short()
            );
            Err(Error::new(ErrorCode::Conflict, message)
                .hint("`amp task board` shows who has it now")
                .into())
        }
        Some(cause) => {
            let message =
                format!("task {} has already ended: {}", task.public_id().short(), cause.phrase());
            let caller = task.author.as_ref().unwrap_or(&task.caller.address);
            let hint = format!("to add something, send a message to \"{caller}\"");
            Err(Error::new(ErrorCode::Conflict, message).hint(hint).into())
        }
    }
}

/// The one open task that the reader has been shown, or failing that its only one.
fn current(store: &Transaction) -> Outcome<Task> {
    let mut owed = Side::Worker.all_open(store)?;
    owed.retain(|task| task.terms.purpose != Purpose::Approval);
    let is_shown = |task: &Task| store.was_shown(task.id).unwrap_or_default();
    if owed.iter().any(is_shown) {
        owed.retain(is_shown);
    } else if let Some(ended) = still_in_mind(store, &owed)? {
        return Ok(ended);
    }
    let name = &store.party().address;
    let (message, hint) = match &owed[..] {
        [only] => return Ok(only.clone()),
        [] => (format!("\"{name}\" has no open task"), "`amp task ls` lists the tasks".into()),
        several => {
            let ids: Vec<_> = several.iter().take(8).map(|task| task.public_id().short()).collect();
            let hint = format!("name the task that this is for: {}", ids.join(", "));
            (format!("\"{name}\" has {} open tasks", several.len()), hint)
        }
    };
    Err(Error::new(ErrorCode::Conflict, message).hint(hint).into())
}

/// An ended task that a report is likelier to be about than any of the `unseen`: the worker may not
/// have heard of its end, or may be reporting twice.
fn still_in_mind(store: &Transaction, unseen: &[Task]) -> Outcome<Option<Task>> {
    let id = store.entry(LAST_SEEN.0, LAST_SEEN.1)?;
    let task = id.map(|id| books::find(store, id)).transpose()?.flatten();
    Ok(task.filter(|task| {
        task.ending.as_ref().is_some_and(|ending| {
            !ending.cause.is_workers_word() || unseen.iter().any(|it| it.opened_at <= ending.at)
        })
    }))
}

fn note_if_seen(store: &mut Transaction, task: &Task) -> Outcome<bool> {
    let seen = store.was_shown(task.id)?;
    if seen && task.terms.purpose != Purpose::Approval {
        store.put_entry(LAST_SEEN.0, LAST_SEEN.1, &task.id)?;
    }
    Ok(seen)
}

pub(super) fn end(store: &mut Transaction, task: Task, report: Report) -> Outcome<Task> {
    end_as(store, task, report, None)
}

/// Ends task `id` with what a team has come to, unless it has ended.
pub(crate) fn pass_on(
    store: &mut Transaction,
    id: MessageId,
    cause: Cause,
    text: String,
    relayed: Option<Relayed>,
    whereabouts: Whereabouts,
) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    end_as(store, task, Report { whereabouts, ..Report::fitted(cause, text) }, relayed).map(drop)
}

fn end_as(
    store: &mut Transaction,
    mut task: Task,
    report: Report,
    relayed: Option<Relayed>,
) -> Outcome<Task> {
    let Report { id, cause, text, source, proof, whereabouts: Whereabouts { branch, checkout } } =
        report;
    if task.terms.branch.is_none() && task.is_with_a_team() {
        (task.terms.branch, task.terms.checkout) = (branch, checkout);
    }
    note_if_seen(store, &task)?;
    let content = result(&task, &format!("task {}", cause.phrase()), text);
    let mut draft = Meaning::Report(cause).about(&task, &task.caller.address, content);
    draft.extensions.extend(proof.map(|proof| (marks::PROOF.into(), marks::encode(&proof))));
    // The others may quote the worker or its screen.
    let from_amp = matches!(cause, Cause::Cancelled | Cause::Removed);
    store.post(Draft { id, from_amp, relayed, source, ..draft }, &task.caller)?;
    match cause.is_workers_word() {
        true => store.take_as_read(task.id)?,
        false => store.discard(task.id)?,
    }
    close(store, task, cause, Some(id))
}

fn result(task: &Task, subject: &str, body: String) -> Content {
    let Terms { branch, checkout, .. } = &task.terms;
    Content {
        kind: Kind::response(),
        subject: Some(subject.into()),
        context: branch
            .as_ref()
            .map(|_| json!({"branch": branch, "checkout": checkout}).to_string()),
        ..Content::text(body)
    }
}

fn close(
    store: &mut Transaction,
    task: Task,
    cause: Cause,
    report: Option<MessageId>,
) -> Outcome<Task> {
    store.remove_entry(FIRST_ANSWERS, task.id)?;
    Side::Worker.end(store, task, cause, report)
}

/// Ends task `id` on its worker's behalf, unless it has ended.
pub fn conclude(store: &mut Transaction, id: MessageId, cause: Cause, text: String) -> Outcome<()> {
    let task = Side::Worker.open(store, id)?;
    task.map_or(Ok(()), |task| end(store, task, Report::fitted(cause, text)).map(drop))
}

/// The worker ended a turn with `answer`. If it can only answer `in_place`, that is its result.
pub fn on_answer(store: &mut Transaction, answer: &str, in_place: bool) -> Outcome<()> {
    for task in Side::Worker.all_open(store)?.into_iter().filter(|task| task.begun) {
        if in_place {
            conclude(store, task.id, Cause::Answered, answer.into())?;
        } else if store.entry::<String>(FIRST_ANSWERS, task.id)?.is_none() {
            store.put_entry(FIRST_ANSWERS, task.id, &answer)?;
        }
    }
    Ok(())
}

/// Tells the worker, once, that it has yet to report.
pub fn remind(store: &mut Transaction, id: MessageId, text: String) -> Outcome<()> {
    let Some(mut task) = Side::Worker.open(store, id)?.filter(|task| !task.reminded) else {
        return Ok(());
    };
    task.reminded = true;
    Side::Worker.save(store, &task)?;
    nudge(store, &task, text)
}

pub(super) fn nudge(store: &mut Transaction, task: &Task, text: String) -> Outcome<()> {
    let content = Content { kind: Kind::system(), ..Content::text(text) };
    // Ahead of any task that waits, which would leave the worker with two.
    let draft = Meaning::Remark.about(task, &task.worker.address, content);
    store.tell_reader(Draft { priority: Priority::High, ..draft })
}

/// Ends a task whose worker has stopped again after its reminder, with what it said, labelled.
pub fn give_up(store: &mut Transaction, id: MessageId, answer: Option<String>) -> Outcome<()> {
    let earlier: Option<String> = store.entry(FIRST_ANSWERS, id)?;
    let name = &store.party().address;
    let start = format!("The task ended without result: {name} stopped and did not report.");
    let text = match (earlier.filter(|earlier| Some(earlier) != answer.as_ref()), answer) {
        (None, None) => format!("{start} `amp peek {name}` shows its screen."),
        (None, Some(last)) | (Some(last), None) => format!("{start} Its last answer:\n\n{last}"),
        (Some(earlier), Some(last)) => {
            format!("{start} Its last answer:\n\n{last}\n\nIts first answer:\n\n{earlier}")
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
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let draft = Meaning::Remark.about(task, &task.caller.address, content);
    let key = Some(format!("task/{}/{occasion}", task.id));
    store.post(Draft { key, from_amp: true, ..draft }, &task.caller)
}

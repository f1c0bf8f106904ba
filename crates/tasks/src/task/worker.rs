//! The side that owes a report. What is public here is for whoever watches over the worker.

use amp_mesh_mailbox::{Draft, Outcome, Relayed, Transaction};
use amp_mesh_protocol::{Content, Envelope, Kind, MessageId, Source, Status, err, limits, marks};
use serde::{Deserialize, Serialize};

use super::attribution::{current, note_if_seen};
use super::books::{self, Side};
use super::{
    Cause, Meaning, State, Task, Terms, Waiting, Work, checkout, deadline, stall, waiting, work,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The id of the report's message. The client chooses it, so that a repeat changes nothing.
    pub id: MessageId,
    pub cause: Cause,
    pub text: String,
    /// Where the work is, for a caller that does not know which worker got the task.
    #[serde(default, rename = "whereabouts")]
    pub work: Work,
    /// Replaces the usual subject, which says how the task has ended.
    #[serde(default)]
    pub subject: Option<String>,
    /// The report's author, if the worker's mailbox speaks for an outsider.
    #[serde(default)]
    pub source: Option<Source>,
    /// What that outsider signed, in another protocol.
    #[serde(default)]
    pub proof: Option<serde_json::Value>,
    /// The worker whose words a team passes on. This is never sent, so no client can set it.
    #[serde(skip)]
    pub relayed: Option<Relayed>,
}

impl Report {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self {
            id: MessageId::random(),
            cause,
            text: text.into(),
            work: Work::default(),
            subject: None,
            source: None,
            proof: None,
            relayed: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.cause.state() == State::Done
    }
}

pub(super) fn on_order(
    store: &mut Transaction,
    order: &Envelope,
    terms: Terms,
    status: Status,
) -> Outcome<()> {
    let mut task = Task::new(order, terms, store.now());
    if store.party().address.name.is_team() {
        // The caller alone knows how far a default deadline has moved, and recalls the task then.
        task.deadline = order.expires_at;
    } else if let Some(time) = task.terms.working_time {
        // The order may have been on its way while its caller slept.
        task.deadline = store.now() + time;
    }
    deadline::start(store, Side::Worker, &task)?;
    if store.is_held_as_a_loop(task.id)? {
        return waiting::set(store, task.id, Some(Waiting::as_a_loop(&task.worker.address.name)));
    }
    on_moved(store, task, status)
}

pub(super) fn on_moved(store: &mut Transaction, mut task: Task, status: Status) -> Outcome<()> {
    match status {
        Status::Queued | Status::Stored => Ok(()),
        Status::Delivered(_) | Status::Uncertain => {
            task.begun = true;
            Side::Worker.save(store, &task)?;
            let was_held = task.waiting == Some(Waiting::as_a_loop(&task.worker.address.name));
            if was_held { waiting::set(store, task.id, None) } else { Ok(()) }
        }
        Status::Withdrawn => {
            let report = Report::new(Cause::Cancelled, "The order was withdrawn.");
            end(store, task, report).map(drop)
        }
        // The caller learns these from the receipt.
        Status::Expired => Side::Worker.end(store, task, Cause::Deadline, None).map(drop),
        Status::Failed(_) => Side::Worker.end(store, task, Cause::Undelivered, None).map(drop),
    }
}

pub(super) fn on_alarm(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    if !deadline::has_passed(store, Side::Worker, &task)? {
        return Ok(());
    }
    let text = format!("Task {} {}.", task.public_id().short(), Cause::Deadline.phrase());
    stall::nudge(store, &task, format!("{text} Stop working on it."))?;
    end(store, task, Report::new(Cause::Deadline, text)).map(drop)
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
    Side::Worker.end(store, task, cause, None).map(drop)
}

/// Reports on task `id`, or else on the one that is being worked on.
///
/// The result of a task that has failed meanwhile is passed on as a remark, and changes nothing.
pub fn report(store: &mut Transaction, id: Option<MessageId>, report: Report) -> Outcome<Task> {
    if let Ok(earlier) = store.summary(report.id) {
        return books::require(store, earlier.thread);
    }
    if let Some(task) = checkout::holding(store, report.id)? {
        return books::require(store, task);
    }
    let task = match id {
        Some(id) => books::require(store, id)?,
        None => current(store)?,
    };
    if task.worker.key != store.party().key {
        let error = err!(NotAllowed, "task {} is for \"{}\"", task.id.short(), task.worker.address);
        return Err(error.hint("only its worker reports; `amp task cancel` ends it").into());
    }
    match task.ending.as_ref().map(|ending| ending.cause) {
        None => end(store, task, report),
        Some(cause) if cause.takes_late_result() && report.cause.is_workers_word() => {
            let content = result(&task, "late result of a task that had failed", report.text);
            let draft = Meaning::Remark.about(&task, &task.caller.address, content);
            store.post(Draft { id: report.id, ..draft }, &task.caller)?;
            Ok(task)
        }
        Some(Cause::Lapsed | Cause::Released) => {
            let id = task.public_id().short();
            let error = err!(Conflict, "the result is refused: the lease on task {id} has ended");
            Err(error.hint("`amp task board` shows who has it now").into())
        }
        Some(cause) => {
            let id = task.public_id().short();
            let caller = task.author.as_ref().unwrap_or(&task.caller.address);
            let hint = format!(
                "to add something, send a message to \"{caller}\"; if this is for another task, \
                 name that"
            );
            Err(err!(Conflict, "task {id} has already ended: {}", cause.phrase()).hint(hint).into())
        }
    }
}

/// Ends task `id` with the result that a team got from its worker, unless the task has ended.
pub fn pass_on(store: &mut Transaction, id: MessageId, mut report: Report) -> Outcome<()> {
    let Some(task) = Side::Worker.open(store, id)? else { return Ok(()) };
    // Text that is too long is cut, since nobody could be asked to shorten it.
    report.text.truncate(report.text.floor_char_boundary(limits::BODY_BYTES));
    end(store, task, report).map(drop)
}

pub(super) fn end(store: &mut Transaction, mut task: Task, report: Report) -> Outcome<Task> {
    let (id, cause) = (report.id, report.cause);
    if task.terms.work.branch.is_none() && task.is_with_a_team() {
        task.terms.work = report.work.clone();
    }
    note_if_seen(store, &task)?;
    if let Some(report) = checkout::hold(store, task.id, report)? {
        send(store, &task, report)?;
    }
    match cause.is_workers_word() {
        true => store.take_as_read(task.id)?,
        false => store.discard(task.id)?,
    }
    Side::Worker.end(store, task, cause, Some(id))
}

pub(super) fn send(store: &mut Transaction, task: &Task, report: Report) -> Outcome<()> {
    let Report { id, cause, text, subject, source, proof, relayed, .. } = report;
    let content =
        result(task, &subject.unwrap_or_else(|| format!("task {}", cause.phrase())), text);
    let mut draft = Meaning::Report(cause).about(task, &task.caller.address, content);
    draft.extensions.extend(proof.map(|proof| (marks::PROOF.into(), marks::encode(&proof))));
    if task.terms.work.repository.is_some() {
        draft.extensions.insert(work::MARK.into(), marks::encode(&task.terms.work));
    }
    // Reports with any other cause may quote the worker or its screen.
    let from_amp = matches!(cause, Cause::Cancelled | Cause::Removed);
    store.post(Draft { id, from_amp, relayed, source, ..draft }, &task.caller)
}

fn result(task: &Task, subject: &str, body: String) -> Content {
    let (kind, subject) = (Kind::response(), Some(subject.into()));
    Content { kind, subject, context: task.terms.work.context(), ..Content::text(body) }
}

/// Ends task `id` on its worker's behalf, unless it has ended.
pub fn conclude(store: &mut Transaction, id: MessageId, cause: Cause, text: String) -> Outcome<()> {
    pass_on(store, id, Report::new(cause, text))
}

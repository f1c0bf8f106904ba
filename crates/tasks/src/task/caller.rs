//! The side that gives a task.

use std::collections::HashSet;
use std::time::Duration;

use amp_mesh_mailbox::{Draft, Outcome, Summary, Transaction};
use amp_mesh_protocol::{Content, Envelope, Kind, MessageId, Priority, PublicKey, Status, err};

use super::books::{self, Side};
use super::{
    Cause, Meaning, Purpose, Task, Terms, Waited, Waiting, Work, deadline, stall, waiting,
};

/// A handoff's report starts no turn for this long, so that whoever waits for it gets it alone.
const WAITERS_HEAD_START: Duration = Duration::from_secs(1);

pub(super) fn on_order(store: &mut Transaction, order: &Envelope, terms: Terms) -> Outcome<()> {
    let mut task = Task::new(order, terms, store.now());
    let is_for_person = task.to().name.is_me();
    if is_for_person && task.terms.working_time.is_some() && task.terms.purpose != Purpose::Approval
    {
        task.paused_at = Some(store.now());
    }
    store.count_asking(is_for_person.into());
    if !task.caller.address.name.is_team() {
        stall::forget_reminders(store)?;
    }
    deadline::start(store, Side::Caller, &task)?;
    if store.is_throttled(task.id)? {
        let waiting = Some(Waiting::for_rate(&task.caller.address.name));
        waiting::record(store, Side::Caller, Task { waiting, ..task })?;
    }
    Ok(())
}

pub(super) fn on_moved(store: &mut Transaction, mut task: Task, status: Status) -> Outcome<()> {
    if status != Status::Queued
        && task.waiting == Some(Waiting::for_rate(&task.caller.address.name))
    {
        waiting::record(store, Side::Caller, Task { waiting: None, ..task.clone() })?;
        task = books::require(store, task.id)?;
    }
    match status {
        // A worker whose order is withdrawn reports on that.
        Status::Queued | Status::Stored | Status::Withdrawn => Ok(()),
        Status::Delivered(_) | Status::Uncertain => {
            task.begun = true;
            Side::Caller.save(store, &task)
        }
        Status::Expired => fail(store, task, Cause::Deadline),
        Status::Failed(_) => fail(store, task, Cause::Undelivered),
    }
}

pub(super) fn on_report(store: &mut Transaction, report: &Envelope, cause: Cause) -> Outcome<()> {
    let task = report.reply_to.map(|id| books::find(store, id)).transpose()?.flatten();
    let Some(mut task) = task.filter(|task| task.worker.key == report.from.key) else {
        return Ok(());
    };
    match task.ending.as_ref().map(|ending| ending.cause) {
        None => {
            let work = Work::in_report(report);
            if work != Work::default() || report.relay().is_some() {
                task.terms.work = work;
            }
            if report.relay().is_some() {
                task.author = Some(report.author());
            }
            if task.terms.purpose != Purpose::Assign {
                store.set_quiet(report.id, true)?;
            }
            if task.terms.purpose == Purpose::Handoff {
                store.set_alarm(store.now() + WAITERS_HEAD_START, task.id)?;
            }
            Side::Caller.end(store, task, cause, Some(report.id)).map(drop)
        }
        // The report crossed our recall. A real result is kept, and any other report is dropped.
        Some(ours) if matches!(cause, Cause::Reported | Cause::Answered | Cause::GaveUp) => {
            store.set_quiet(report.id, ours == Cause::Cancelled)?;
            books::add_late_result(store, task, report.id)
        }
        Some(_) => store.discard(report.id),
    }
}

/// A remark that is a response is the result of a task which has failed meanwhile.
pub(super) fn on_remark(store: &mut Transaction, remark: &Envelope) -> Outcome<()> {
    let task = remark.reply_to.map(|id| books::find(store, id)).transpose()?.flatten();
    let is_late_result = |task: &Task| {
        let is_workers = task.worker.key == remark.from.key;
        is_workers && task.ending.is_some() && remark.content.kind == Kind::response()
    };
    task.filter(is_late_result).map_or(Ok(()), |it| books::add_late_result(store, it, remark.id))
}

pub(super) fn on_alarm(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    if let Some(task) = Side::Caller.open(store, id)? {
        let has_passed = deadline::has_passed(store, Side::Caller, &task)?;
        return if has_passed { fail(store, task, Cause::Deadline) } else { Ok(()) };
    }
    let handoff = books::find(store, id)?.filter(|task| task.terms.purpose == Purpose::Handoff);
    match handoff.and_then(|task| task.ending?.report) {
        Some(report) => store.set_quiet(report, false),
        None => Ok(()),
    }
}

/// Fails the tasks of removed workers, whose own reports of the removal may never have arrived.
pub(super) fn on_gone(store: &mut Transaction, workers: &HashSet<PublicKey>) -> Outcome<()> {
    let mut orphans = Side::Caller.all_open(store)?;
    orphans.retain(|task| workers.contains(&task.worker.key));
    orphans.into_iter().try_for_each(|task| fail(store, task, Cause::Removed))
}

/// With `notify`, this mailbox's reader is told, which it needs if somebody else cancels its task.
pub(super) fn cancel(store: &mut Transaction, id: MessageId, notify: bool) -> Outcome<Task> {
    let task = books::require(store, id)?;
    if task.caller.key != store.party().key {
        let error =
            err!(NotAllowed, "only \"{}\" or the person can cancel it", task.caller.address);
        return Err(error.hint("a worker gives a task up with `amp done --failed`").into());
    }
    match task.ending {
        Some(_) => Ok(task),
        None => recall(store, task, Cause::Cancelled, notify),
    }
}

/// Ends task `id` for a caller that has no reader to tell, unless it has ended.
pub fn take_back(store: &mut Transaction, id: MessageId, cause: Cause) -> Outcome<()> {
    let task = Side::Caller.open(store, id)?;
    task.map_or(Ok(()), |task| recall(store, task, cause, false).map(drop))
}

fn fail(store: &mut Transaction, task: Task, cause: Cause) -> Outcome<()> {
    recall(store, task, cause, true).map(drop)
}

/// Ends a task without a report, and takes the order back or tells the worker to stop.
fn recall(store: &mut Transaction, task: Task, cause: Cause, notify: bool) -> Outcome<Task> {
    let (id, phrase) = (task.id.short(), cause.phrase());
    // An order that is no longer here was settled long ago.
    if !task.begun && store.summary(task.id).is_ok() {
        store.withdraw(task.id)?;
    }
    if !matches!(cause, Cause::Undelivered | Cause::Removed) {
        let on_board =
            task.terms.stands_for.map(|it| format!(", which is {} on the board,", it.short()));
        let text =
            format!("Task {id}{} {phrase}. Stop working on it.", on_board.unwrap_or_default());
        let content = Content { kind: Kind::status(), ..Content::text(text) };
        let draft = Meaning::Recall(cause).about(&task, &task.worker.address, content);
        store.post(Draft { priority: Priority::Urgent, from_amp: true, ..draft }, &task.worker)?;
    }
    let mut report = None;
    if notify {
        let text = format!("Task {id} for {} {phrase}.", task.worker.address);
        let content = Content { kind: Kind::status(), ..Content::text(text) };
        let draft = Meaning::Remark.about(&task, &task.caller.address, content);
        report = Some(draft.id);
        store.tell_reader(Draft { quiet: task.terms.purpose == Purpose::Approval, ..draft })?;
    }
    Side::Caller.end(store, task, cause, report)
}

/// Checks on a wait for task `id`. Returns `None` while the wait should go on.
///
/// A waiting agent is busy, so nothing is typed to it. It therefore yields to any open task that
/// came after its own, seen or not: the last task of a cycle always does, so no cycle can hang. It
/// also yields to urgent mail, and to its worker, who may be asking something.
pub(super) fn wait(store: &Transaction, id: MessageId, yields: bool) -> Outcome<Option<Waited>> {
    let task = books::require(store, id)?;
    if task.ending.is_some() {
        return Ok(Some(Waited { task, interrupted_by: None }));
    }
    if !yields {
        return Ok(None);
    }
    // The person's wait holds up nobody, except a worker who has given the person a task.
    let is_person = store.party().address.name.is_me();
    let is_later = |owed: &Task| {
        let is_workers = owed.caller.key == task.worker.key && owed.terms.stands_for.is_none();
        owed.opened_at >= task.opened_at && (!is_person || is_workers)
    };
    let mut interrupted_by =
        Side::Worker.all_open(store)?.into_iter().find(is_later).map(|it| it.id);
    if interrupted_by.is_none() && !is_person {
        let is_other_report = |mail: &Summary| {
            let about = mail.reply_to.filter(|about| *about != id);
            about.is_some_and(|about| books::find(store, about).is_ok_and(|it| it.is_some()))
        };
        let matters = |mail: &Summary| {
            // A team's mailbox also brings what is published, which is no question from a worker.
            let is_about_it = !mail.from.address.name.is_team() || mail.reply_to == Some(id);
            mail.priority == Priority::Urgent
                || (mail.from.key == task.worker.key && is_about_it && !is_other_report(mail))
        };
        interrupted_by = store.waiting_since(id)?.into_iter().find(matters).map(|mail| mail.id);
    }
    Ok(interrupted_by.is_some().then_some(Waited { task, interrupted_by }))
}

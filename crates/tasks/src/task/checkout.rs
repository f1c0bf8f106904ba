//! The steps around a task that need git, and so are taken by the worker's sidecar.
//!
//! The order is not shown until its checkout is ready, and the report is not sent until it can name
//! the commit.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Commit, MessageId, Timestamp, limits};
use serde::{Deserialize, Serialize};

use super::worker::{self, Report};
use super::{Cause, Side, Task, Work, books};
use crate::book::Book;

const CHECKOUTS: Book<Checkout> = Book::named("task/checkout");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkout {
    pub task: MessageId,
    /// `None` while it is being prepared.
    pub ready: Option<Ready>,
    pub has_ended: bool,
    /// The report that waits for the commit.
    pub report: Option<Report>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ready {
    /// Where the task is done, and from which commit.
    pub work: Work,
    pub at: Timestamp,
    /// What the worker is told about the code, on one line.
    pub note: Option<String>,
    /// A short diff to show with the order.
    pub diff: Option<String>,
    /// The files with conflict markers that the worker has to resolve.
    pub conflicts: Vec<String>,
    /// The files in conflict that git could not mark. A worker that reports has seen to them.
    pub unmarked: Vec<String>,
    /// The commit and the base that the agent's own worktree had before the task.
    pub way_back: Option<(Commit, Commit)>,
}

/// What has come of saving a task's work.
#[derive(Default)]
pub struct Saved {
    /// `None` for a task that was not done in a repository.
    pub work: Option<Work>,
    /// Is added to the result.
    pub remark: Option<String>,
    /// The task cannot count as done, since what follows would go on without its work.
    pub has_failed: bool,
}

pub fn of(store: &Transaction, task: MessageId) -> Outcome<Option<Checkout>> {
    CHECKOUTS.get(store, task)
}

/// What is ready for a task that is owed. `None` if its order has to wait for that.
pub fn ready(store: &Transaction, id: MessageId, has_worktree: bool) -> Outcome<Option<Ready>> {
    let needs_one = |task: &Task| has_worktree || task.terms.start.is_some() || task.terms.hands_on;
    Ok(match (of(store, id)?, Side::Worker.open(store, id)?) {
        (Some(checkout), Some(_)) => checkout.ready,
        (None, Some(task)) if needs_one(&task) && !task.begun => None,
        _ => Some(Ready::default()),
    })
}

/// As [`ready`], and asks the sidecar for what is not.
pub fn request(
    store: &mut Transaction,
    id: MessageId,
    has_worktree: bool,
) -> Outcome<Option<Ready>> {
    let ready = ready(store, id, has_worktree)?;
    if ready.is_none() && of(store, id)?.is_none() {
        let checkout = Checkout { task: id, ready: None, has_ended: false, report: None };
        CHECKOUTS.put(store, id, &checkout)?;
    }
    Ok(ready)
}

/// The next that needs the sidecar. One that has ended comes first, since it frees a checkout.
pub fn next_due(store: &Transaction) -> Outcome<Option<Checkout>> {
    let due = CHECKOUTS.all(store)?.into_iter().filter(|it| it.has_ended || it.ready.is_none());
    Ok(due.min_by_key(|it| !it.has_ended))
}

/// Whether another task is being done in the checkout at `path`.
pub fn is_taken(store: &Transaction, path: &str, but_for: MessageId) -> Outcome<bool> {
    for task in Side::Worker.all_open(store)?.iter().filter(|it| it.id != but_for) {
        let is_there = match of(store, task.id)?.and_then(|it| it.ready) {
            Some(ready) => ready.work.checkout.as_deref() == Some(path),
            None => task.begun,
        };
        if is_there {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn on_ready(store: &mut Transaction, id: MessageId, ready: Ready) -> Outcome<()> {
    let Some(checkout) = of(store, id)? else { return Ok(()) };
    CHECKOUTS.put(store, id, &Checkout { ready: Some(ready), ..checkout })
}

/// Sends the report that has waited, now that the work is known.
pub fn on_saved(store: &mut Transaction, id: MessageId, saved: Saved) -> Outcome<()> {
    let Saved { work, remark, has_failed } = saved;
    let Some(Checkout { report, .. }) = of(store, id)? else { return Ok(()) };
    CHECKOUTS.remove(store, id)?;
    let Some(mut task) = books::find(store, id)? else { return Ok(()) };
    task.terms.work = work.unwrap_or(task.terms.work);
    books::amend(store, &task)?;
    let Some(mut report) = report else { return Ok(()) };
    if let Some(remark) = remark {
        let text = &report.text;
        report.text =
            if has_failed { format!("{remark}\n\n{text}") } else { format!("{text}\n\n{remark}") };
        report.text.truncate(report.text.floor_char_boundary(limits::BODY_BYTES));
    }
    if has_failed && report.is_done() {
        report.cause = Cause::GaveUp;
    }
    worker::send(store, &task, report)
}

/// Keeps a report until the sidecar has seen to the checkout, or gives it back to be sent now.
pub(super) fn hold(
    store: &mut Transaction,
    id: MessageId,
    report: Report,
) -> Outcome<Option<Report>> {
    // A task can end in these ways while its agent has no sidecar.
    let cannot_wait = matches!(report.cause, Cause::Deadline | Cause::Cancelled | Cause::Removed);
    match of(store, id)?.filter(|it| it.ready.is_some() && !cannot_wait) {
        Some(it) => {
            CHECKOUTS.put(store, id, &Checkout { report: Some(report), ..it }).map(|()| None)
        }
        None => Ok(Some(report)),
    }
}

pub(super) fn on_ended(store: &mut Transaction, id: MessageId) -> Outcome<()> {
    let Some(checkout) = of(store, id)? else { return Ok(()) };
    CHECKOUTS.put(store, id, &Checkout { has_ended: true, ..checkout })
}

/// The task whose report has this id and is being held.
pub(super) fn holding(store: &Transaction, report: MessageId) -> Outcome<Option<MessageId>> {
    let is_it = |it: &Checkout| it.report.as_ref().is_some_and(|it| it.id == report);
    Ok(CHECKOUTS.all(store)?.into_iter().find(is_it).map(|it| it.task))
}

/// A mailbox that is being removed sends what it holds.
pub(super) fn release_all(store: &mut Transaction) -> Outcome<()> {
    CHECKOUTS.all(store)?.iter().try_for_each(|it| on_saved(store, it.task, Saved::default()))
}

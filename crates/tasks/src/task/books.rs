//! Where a mailbox keeps its tasks. Open ones have a book of their own, which stays small.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Timestamp, err, limits};
use serde::{Deserialize, Serialize};

use super::{Cause, Ending, Task, checkout, stall};
use crate::book::Book;

const ENDED: Book<Task> = Book::named("task/ended");

/// In a team's mailbox, the tasks that have ended and that the team has not yet acted on.
pub const NEWLY_ENDED: Book<MessageId> = Book::named("task/newly-ended");

/// A mailbox's part in a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Caller,
    Worker,
}

impl Side {
    fn book(self) -> Book<Task> {
        Book::named(match self {
            Self::Caller => "task/given",
            Self::Worker => "task/owed",
        })
    }

    pub fn open(self, store: &Transaction, id: MessageId) -> Outcome<Option<Task>> {
        self.book().get(store, id)
    }

    /// Every open task, oldest first.
    pub fn all_open(self, store: &Transaction) -> Outcome<Vec<Task>> {
        let mut tasks = self.book().all(store)?;
        tasks.sort_by_key(|task| task.opened_at);
        Ok(tasks)
    }

    pub(super) fn save(self, store: &mut Transaction, task: &Task) -> Outcome<()> {
        self.book().put(store, task.id, task)
    }

    pub(super) fn end(
        self,
        store: &mut Transaction,
        mut task: Task,
        cause: Cause,
        report: Option<MessageId>,
    ) -> Outcome<Task> {
        if self == Self::Worker {
            stall::forget_answers(store, task.id)?;
            checkout::on_ended(store, task.id)?;
        }
        (task.waiting, task.asked) = (None, Vec::new());
        task.ending = Some(Ending { cause, at: store.now(), report });
        self.book().remove(store, task.id)?;
        ENDED.put(store, task.id, &task)?;
        store.count_asking(-i64::from(self == Self::Caller && task.to().name.is_me()));
        if self == Self::Worker && store.party().address.name.is_team() {
            NEWLY_ENDED.put(store, task.id, &task.id)?;
        }
        Ok(task)
    }

    /// One page of the open tasks of `side` or, with `None`, of all ended tasks. Sorted by id.
    pub(super) fn page(
        side: Option<Self>,
        store: &Transaction,
        after: Option<MessageId>,
    ) -> Outcome<Vec<Task>> {
        side.map_or(ENDED, Self::book).page(store, after, limits::BATCH_MESSAGES)
    }
}

/// Saves a change to a task that has ended.
pub(super) fn amend(store: &mut Transaction, task: &Task) -> Outcome<()> {
    if task.ending.is_some() { ENDED.put(store, task.id, task) } else { Ok(()) }
}

/// Notes a result that has come after the task ended.
pub(super) fn add_late_result(store: &mut Transaction, task: Task, id: MessageId) -> Outcome<()> {
    ENDED.put(store, task.id, &Task { late_result: Some(id), ..task })
}

pub fn find(store: &Transaction, id: MessageId) -> Outcome<Option<Task>> {
    let books = [Side::Caller.book(), Side::Worker.book(), ENDED];
    books.iter().find_map(|book| book.get(store, id).transpose()).transpose()
}

pub fn require(store: &Transaction, id: MessageId) -> Outcome<Task> {
    find(store, id)?.ok_or_else(|| {
        let error =
            err!(UnknownMessage, "\"{}\" has no task {}", store.party().address, id.short());
        error.hint("`amp task ls` lists the tasks").into()
    })
}

pub(super) fn prune(store: &mut Transaction, before: Timestamp) -> Outcome<()> {
    let is_old = |task: &Task| task.ending.as_ref().is_some_and(|ending| ending.at < before);
    let old: Vec<_> = ENDED.all(store)?.into_iter().filter(is_old).collect();
    old.iter().try_for_each(|task| ENDED.remove(store, task.id))
}

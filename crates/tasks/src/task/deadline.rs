//! When a task runs out of time. A deadline that somebody chose goes by the wall clock. A default
//! deadline does not count time that the machine slept or was off, or that the task waited for the
//! person.

use std::time::Duration;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Timestamp};

use super::{Side, Task};
use crate::book::Book;

/// When the mailbox last noted that it was running.
const AWAKE_AT: Book<Timestamp> = Book::named("task/awake");

/// The id of that entry, and of the alarm that renews it.
const HEARTBEAT: MessageId = MessageId([0; 16]);

const BEAT_EVERY: Duration = Duration::from_secs(5 * 60);

/// A longer gap between two heartbeats was spent asleep.
const LONGEST_BEAT: Duration = Duration::from_secs(7 * 60);

/// How much longer than a default deadline its order may wait to be shown.
const LONGEST_EXTENSION: Duration = Duration::from_secs(30 * 24 * 3600);

/// How long past a default deadline a caller waits for a worker's host, which may be gone for good.
const LONGEST_ABSENCE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Fixed(Duration),
    Default(Duration),
}

impl Deadline {
    pub fn chosen_or(chosen: Option<Duration>, default: Duration) -> Self {
        chosen.map_or(Self::Default(default), Self::Fixed)
    }

    /// The time to live of the order.
    pub fn ttl(self) -> Duration {
        match self {
            Self::Fixed(time) => time,
            Self::Default(time) => time.saturating_add(LONGEST_EXTENSION),
        }
    }

    pub(super) fn working_time(self) -> Option<Duration> {
        if let Self::Default(time) = self { Some(time) } else { None }
    }
}

impl From<Duration> for Deadline {
    fn from(time: Duration) -> Self {
        Self::Fixed(time)
    }
}

/// Saves a new task, and starts its clock.
pub(super) fn start(store: &mut Transaction, side: Side, task: &Task) -> Outcome<()> {
    if task.terms.working_time.is_some() {
        catch_up(store)?;
        if AWAKE_AT.get(store, HEARTBEAT)?.is_none() {
            beat(store)?;
        }
    }
    save(store, side, task)
}

/// Saves `task`, and stops its clock or restarts it, by whether the task waits for the person.
pub(super) fn follow_wait(store: &mut Transaction, side: Side, mut task: Task) -> Outcome<()> {
    let now = store.now();
    let on_person = task.waiting.as_ref().is_some_and(|it| it.on_person);
    if on_person && task.terms.working_time.is_some() {
        task.paused_at.get_or_insert(now);
    } else if let Some(since) = task.paused_at.take() {
        task.deadline = task.deadline + now.since(since);
    }
    save(store, side, &task)
}

/// Only a worker on another host knows how long that host has slept, so it ends the task itself.
pub(super) fn is_kept_by_worker(task: &Task) -> bool {
    let (caller, worker) = (&task.caller.address, &task.worker.address);
    let is_agent = !worker.name.is_team() && !worker.name.is_me();
    task.terms.working_time.is_some() && caller.host != worker.host && is_agent
}

/// Whether `side` is to end the task now. Call after [`catch_up`].
pub(super) fn has_passed(store: &mut Transaction, side: Side, task: &Task) -> Outcome<bool> {
    if task.paused_at.is_some() || task.deadline > store.now() {
        return Ok(false);
    }
    let is_workers = task.begun && is_kept_by_worker(task);
    let latest = task.deadline + LONGEST_ABSENCE;
    if side == Side::Caller && is_workers && latest > store.now() {
        return store.set_alarm(latest, task.id).map(|()| false);
    }
    Ok(side == Side::Caller || is_workers)
}

/// Gives the open tasks back the time that the mailbox has slept through.
pub(super) fn catch_up(store: &mut Transaction) -> Outcome<()> {
    let now = store.now();
    let Some(awake_at) = AWAKE_AT.get(store, HEARTBEAT)? else { return Ok(()) };
    if awake_at <= now && now.since(awake_at) < BEAT_EVERY {
        return Ok(());
    }
    let mut any_open = false;
    for side in [Side::Caller, Side::Worker] {
        any_open |= !Side::page(Some(side), store, None)?.is_empty();
        if now.since(awake_at) <= LONGEST_BEAT {
            continue;
        }
        let runs = |task: &Task| task.terms.working_time.is_some() && task.paused_at.is_none();
        for mut task in side.all_open(store)?.into_iter().filter(runs) {
            task.deadline = task.deadline + now.since(awake_at.max(task.opened_at));
            save(store, side, &task)?;
        }
    }
    if any_open { beat(store) } else { AWAKE_AT.remove(store, HEARTBEAT) }
}

fn beat(store: &mut Transaction) -> Outcome<()> {
    let now = store.now();
    AWAKE_AT.put(store, HEARTBEAT, &now)?;
    store.set_alarm(now + BEAT_EVERY, HEARTBEAT)
}

fn save(store: &mut Transaction, side: Side, task: &Task) -> Outcome<()> {
    if (side == Side::Caller || is_kept_by_worker(task)) && task.paused_at.is_none() {
        store.set_alarm(task.deadline, task.id)?;
    }
    side.save(store, task)
}

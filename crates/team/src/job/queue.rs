//! Indexes the jobs, so that a step costs the same however long the board is.
//!
//! A job on the board is either *blocked* or *free*. A blocked job is read when a task that it
//! waits for ends. A free job is read when it nears the front of its role's queue, or *lane*. Every
//! other job is *active*, and is read in every step.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Name};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use super::{JOBS, Job, Target};

const ACTIVE: Book<MessageId> = Book::named("team/job/active");
/// The free jobs, sorted by lane and then in the order in which they are given out.
const FREE: Book<Ticket> = Book::named("team/job/free");
/// For each task, the jobs that wait for it.
const WAITERS: Book<Vec<MessageId>> = Book::named("team/job/waiters");

/// How far into a lane we look for a job that suits a worker.
const FRONT: usize = 16;

/// The bytes of a key that stand for the role and the project.
const LANE: usize = 4;

#[derive(Serialize, Deserialize)]
struct Ticket {
    key: MessageId,
    job: MessageId,
    role: Option<Name>,
}

fn ticket(job: &Job) -> Option<Ticket> {
    let Target::Board(role) = &job.target else { return None };
    let (priority, time, sequence) = job.place;
    let lane = match &job.project {
        Some(project) => MessageId::derived(&(role, &project.file)),
        None => MessageId::derived(role),
    };
    let parts = [
        &lane.0[..LANE],
        &[priority as u8],
        &time.0.to_be_bytes()[2..],
        &sequence.to_be_bytes()[6..],
        &job.id.0[..3],
    ];
    let bytes = parts.concat();
    let key = MessageId(std::array::from_fn(|index| bytes[index]));
    Some(Ticket { key, job: job.id, role: role.clone() })
}

/// Puts a job into the index that fits its current state.
pub(super) fn file(store: &mut Transaction, job: &Job) -> Outcome<()> {
    remove(store, job)?;
    match ticket(job).filter(|_| job.attempt.is_none() && job.uncollected.is_none()) {
        None => ACTIVE.put(store, job.id, &job.id),
        Some(ticket) if job.after.is_empty() => FREE.put(store, ticket.key, &ticket),
        Some(_) => Ok(()),
    }
}

pub(super) fn remove(store: &mut Transaction, job: &Job) -> Outcome<()> {
    ACTIVE.remove(store, job.id)?;
    ticket(job).map_or(Ok(()), |ticket| FREE.remove(store, ticket.key))
}

/// Has `job` wait for these open tasks too.
pub(crate) fn block(store: &mut Transaction, job: &mut Job, tasks: &[MessageId]) -> Outcome<()> {
    for &task in tasks {
        if !job.after.contains(&task) {
            let mut waiters = WAITERS.get(store, task)?.unwrap_or_default();
            waiters.push(job.id);
            WAITERS.put(store, task, &waiters)?;
            job.after.push(task);
        }
    }
    Ok(())
}

/// Returns the jobs that wait for `task`, and drops that index entry. Their `after` is unchanged.
pub(crate) fn take_waiters(store: &mut Transaction, task: MessageId) -> Outcome<Vec<Job>> {
    let waiters = WAITERS.get(store, task)?.unwrap_or_default();
    WAITERS.remove(store, task)?;
    in_order(store, waiters)
}

fn in_order(store: &Transaction, ids: Vec<MessageId>) -> Outcome<Vec<Job>> {
    let jobs = ids.into_iter().filter_map(|id| JOBS.get(store, id).transpose());
    let mut jobs: Vec<Job> = jobs.collect::<Outcome<_>>()?;
    jobs.sort_by_key(|job| job.place);
    Ok(jobs)
}

pub(crate) fn active(store: &Transaction) -> Outcome<Vec<Job>> {
    in_order(store, ACTIVE.all(store)?)
}

/// The first few free jobs of each role that is `wanted`.
pub(crate) fn front(
    store: &Transaction,
    wanted: impl Fn(&Option<Name>) -> bool,
) -> Outcome<Vec<Job>> {
    let (mut ids, mut after) = (Vec::new(), None);
    while let page @ [first, ..] = &FREE.page(store, after, FRONT)?[..] {
        let lane = page.iter().filter(|it| it.key.0[..LANE] == first.key.0[..LANE]);
        ids.extend(lane.filter(|ticket| wanted(&ticket.role)).map(|ticket| ticket.job));
        let mut end = first.key;
        end.0[LANE..].fill(u8::MAX);
        after = Some(end);
    }
    in_order(store, ids)
}

/// How many jobs are blocked.
pub(crate) fn blocked(store: &Transaction) -> Outcome<usize> {
    Ok(JOBS.count(store)?.saturating_sub(ACTIVE.count(store)? + FREE.count(store)?))
}

//! Tasks that wait for each other, and then for whoever takes them.

use std::collections::HashMap;
use std::time::Duration;

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{
    Address, Error, ErrorCode, IdPrefix, MessageId, Name, Party, Timestamp, err,
};
use amp_mesh_tasks::task::{Side, State, Whereabouts, books};
use serde::{Deserialize, Serialize};

use crate::breaker::circuit_of;
use crate::job::{self, Attempt, JOBS, Job, Patron, Target, queue};
use crate::{World, role};

/// A claimer reads its order at once. If it has died since it asked, the order is typed after all.
const CLAIMERS_HEAD_START: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Posting {
    pub role: Option<Name>,
    pub after: Vec<MessageId>,
    pub lease: Option<Duration>,
    pub attempts: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    /// This task and no other.
    pub task: Option<MessageId>,
    /// Only tasks of this role.
    pub role: Option<Name>,
    pub lease: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Claimed {
    pub task: MessageId,
    /// The order, which has the text.
    pub lease: MessageId,
    pub lapses_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Depend {
    pub task: MessageId,
    pub after: Vec<MessageId>,
}

/// An open task that was given to the team.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub task: MessageId,
    pub gist: String,
    pub from: Address,
    pub role: Option<Name>,
    /// Those that it still waits for.
    pub after: Vec<MessageId>,
    pub holder: Option<Address>,
    pub failed_attempts: usize,
}

pub(super) fn post(store: &mut Transaction, job: Job, posting: Posting) -> Outcome<Job> {
    let Posting { role, after, lease, attempts } = posting;
    // Nothing can wait for a new task, but itself.
    refuse_cycle(store, job.id, &Vec::from_iter(after.iter().copied().filter(|id| *id == job.id)))?;
    let (after, most_attempts) =
        (unfinished(store, &after)?, attempts.unwrap_or(job.most_attempts));
    let mut job = Job { target: Target::Board(role), lease, most_attempts, ..job };
    queue::block(store, &mut job, &after).map(|()| job)
}

pub(super) fn depend(store: &mut Transaction, Depend { task, after }: &Depend) -> Outcome<()> {
    let job = JOBS.get(store, *task)?.filter(|job| matches!(job.target, Target::Board(_)));
    let Some(mut job) = job.filter(|job| job.attempt.is_none()) else {
        return Err(err!(Conflict, "task {} does not wait on the board", task.short())
            .hint("`amp task board` shows it")
            .into());
    };
    let after = unfinished(store, after)?;
    refuse_cycle(store, *task, &after)?;
    queue::block(store, &mut job, &after)?;
    job.save(store)
}

/// Those that have yet to be done. Refuses one that never will be.
fn unfinished(store: &Transaction, tasks: &[MessageId]) -> Outcome<Vec<MessageId>> {
    let mut unfinished = Vec::new();
    for &id in tasks {
        match books::require(store, find(store, &id.into())?)?.state() {
            State::Done => {}
            State::Open | State::Running => unfinished.push(id),
            state => {
                let error = err!(Conflict, "task {} is {state}", id.short());
                return Err(error
                    .hint("what waits for it could never start; add that task again")
                    .into());
            }
        }
    }
    Ok(unfinished)
}

fn refuse_cycle(store: &Transaction, task: MessageId, after: &[MessageId]) -> Outcome<()> {
    // By which of its dependents each task was reached.
    let mut reached: HashMap<_, _> = after.iter().map(|id| (*id, task)).collect();
    let mut frontier = after.to_vec();
    while let Some(id) = frontier.pop().filter(|_| !reached.contains_key(&task)) {
        for next in JOBS.get(store, id)?.into_iter().flat_map(|job| job.after) {
            reached.entry(next).or_insert_with(|| {
                frontier.push(next);
                id
            });
        }
    }
    let Some(&last) = reached.get(&task) else { return Ok(()) };
    let back =
        std::iter::successors(Some(last), |id| reached.get(id).copied().filter(|_| *id != task));
    let mut cycle: Vec<_> = [task].into_iter().chain(back).map(MessageId::short).collect();
    cycle.reverse();
    Err(err!(Conflict, "that would be a cycle: {}", cycle.join(" waits for "))
        .hint("none of them could ever start")
        .into())
}

/// A task that was given to the team, open or ended.
pub(super) fn find(store: &Transaction, prefix: &IdPrefix) -> Outcome<MessageId> {
    let mut known = Vec::new();
    for id in prefix.whole().map_or_else(|| store.find(prefix), |id| Ok(vec![id]))? {
        known.extend(
            books::find(store, id)?.filter(|it| it.worker.key == store.party().key).map(|it| it.id),
        );
    }
    prefix.choose(&known).map_err(|error| match error.code {
        ErrorCode::UnknownMessage => {
            Error::new(error.code, format!("the board has no task {prefix}"))
                .hint("`amp task board` lists those that are open")
                .into()
        }
        _ => error.into(),
    })
}

/// One step takes the requests one after the other, which is all that makes a claim atomic.
pub(super) fn claim(
    store: &mut Transaction,
    world: &World,
    asker: &Party,
    claim: &Claim,
) -> Outcome<Claimed> {
    let (card, roles, now) =
        (world.agent(asker.key)?, role::roles_of(store, asker.key)?, store.now());
    let is_theirs = |role: &Option<Name>| match &claim.role {
        Some(_) => claim.role == *role,
        None => asker.address.name.is_me() || role.as_ref().is_none_or(|it| roles.contains(it)),
    };
    let candidates = match claim.task {
        Some(id) => Vec::from_iter(JOBS.get(store, id)?),
        None => queue::front(store, is_theirs)?,
    };
    let is_free = |job: &Job| {
        matches!(job.target, Target::Board(_)) && job.attempt.is_none() && job.after.is_empty()
    };
    let Some(mut job) = candidates.into_iter().find(|job| is_free(job) && job.suits(card)) else {
        let taken = queue::active(store)?
            .iter()
            .filter(|job| matches!(job.target, Target::Board(_)))
            .count();
        let message = match claim.task {
            Some(id) => format!("task {} is not free", id.short()),
            None => format!(
                "no task is free for you ({taken} taken, {} waiting for others)",
                queue::blocked(store)?
            ),
        };
        return Err(Error::new(ErrorCode::Conflict, message)
            .hint("`amp task board` shows the board")
            .into());
    };
    let attempt = Attempt::new(circuit_of(asker), claim.lease.or(job.lease), now);
    let claimed = Claimed { task: job.id, lease: attempt.id, lapses_at: attempt.lapses_at };
    job.attempt = Some(Attempt { claimed: true, ..attempt });
    job.send_order(store, asker.clone(), Whereabouts::default(), Some(CLAIMERS_HEAD_START))?;
    Ok(claimed)
}

pub(super) fn list(store: &Transaction) -> Outcome<Vec<Row>> {
    let mut rows = Vec::new();
    for job in job::all(store)?.into_iter().filter(|job| job.patron == Patron::Caller) {
        let Some(task) = Side::Worker.open(store, job.id)? else { continue };
        let role = match job.target {
            Target::Board(role) => role,
            Target::Role(role) => Some(role),
            Target::Agent(_) | Target::Profile(_) => None,
        };
        rows.push(Row {
            task: job.id,
            gist: task.gist,
            from: task.caller.address,
            role,
            after: job.after,
            holder: job.attempt.and_then(|attempt| Some(attempt.worker?.address)),
            failed_attempts: job.setbacks.len(),
        });
    }
    Ok(rows)
}

//! Tasks that wait for each other, and then for whoever takes them.

use std::collections::HashMap;
use std::time::Duration;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{
    Address, ErrorCode, IdPrefix, MessageId, Name, Party, Project, Timestamp, err,
};
use amp_mesh_tasks::task::{Side, State, books};
use serde::{Deserialize, Serialize};

use crate::breaker::circuit_of;
use crate::job::{self, Attempt, JOBS, Job, Requester, Target, queue};
use crate::{Context, role};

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
    /// The id of the order, whose body is the task's text.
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
    /// The tasks that this one still waits for.
    pub after: Vec<MessageId>,
    pub holder: Option<Address>,
    pub failed_attempts: usize,
    #[serde(default)]
    pub project: Option<Project>,
}

pub(super) fn post(store: &mut Transaction, mut job: Job, posting: Posting) -> Outcome<Job> {
    let Posting { mut role, after, lease, attempts } = posting;
    if let Some(name) = &role
        && let Some(found) = role::find(&role::members(store)?, name, job.project.as_ref())?
    {
        (role, job.project) = (Some(found.name), found.project.or(job.project));
    }
    job.follow(&after);
    // No other task can wait for a new one yet, so the only possible cycle is with itself.
    refuse_cycle(store, job.id, &Vec::from_iter(after.iter().copied().filter(|id| *id == job.id)))?;
    let after = unfinished(store, &after)?;
    let most_attempts = attempts.unwrap_or(job.most_attempts);
    let mut job = Job { target: Target::Board(role), lease, most_attempts, ..job };
    queue::block(store, &mut job, &after).map(|()| job)
}

pub(super) fn depend(store: &mut Transaction, Depend { task, after }: &Depend) -> Outcome<()> {
    let job = JOBS.get(store, *task)?.filter(|job| matches!(job.target, Target::Board(_)));
    let Some(mut job) = job.filter(|job| job.attempt.is_none()) else {
        let error = err!(Conflict, "task {} does not wait on the board", task.short());
        return Err(error.hint("`amp task board` shows it").into());
    };
    job.follow(after);
    let after = unfinished(store, after)?;
    refuse_cycle(store, *task, &after)?;
    queue::block(store, &mut job, &after)?;
    job.save(store)
}

impl Job {
    fn follow(&mut self, tasks: &[MessageId]) {
        for task in tasks {
            self.predecessors.retain(|it| it != task);
            self.predecessors.push(*task);
        }
    }
}

/// Returns the `tasks` that are not done yet. Refuses a task that has failed or was cancelled.
fn unfinished(store: &Transaction, tasks: &[MessageId]) -> Outcome<Vec<MessageId>> {
    let mut unfinished = Vec::new();
    for &id in tasks {
        match books::require(store, find(store, &id.into())?)?.state() {
            State::Done => {}
            State::Open | State::Running => unfinished.push(id),
            state => {
                let hint = "what waits for it could never start; add that task again";
                return Err(err!(Conflict, "task {} is {state}", id.short()).hint(hint).into());
            }
        }
    }
    Ok(unfinished)
}

fn refuse_cycle(store: &Transaction, task: MessageId, after: &[MessageId]) -> Outcome<()> {
    // Maps each task to the dependent task from which the search reached it.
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
    let error = err!(Conflict, "that would be a cycle: {}", cycle.join(" waits for "));
    Err(error.hint("none of them could ever start").into())
}

/// Resolves `prefix` among the tasks that were given to the team, whether open or ended.
pub(super) fn find(store: &Transaction, prefix: &IdPrefix) -> Outcome<MessageId> {
    let mut known = Vec::new();
    for id in prefix.whole().map_or_else(|| store.find(prefix), |id| Ok(vec![id]))? {
        let task = books::find(store, id)?;
        known.extend(task.filter(|it| it.worker.key == store.party().key).map(|it| it.id));
    }
    prefix.choose(&known).map_err(|error| match error.code {
        ErrorCode::UnknownMessage => err!(UnknownMessage, "the board has no task {prefix}")
            .hint("`amp task board` lists those that are open")
            .into(),
        _ => error.into(),
    })
}

/// Gives the asker a free task. A claim is atomic because a step handles one request at a time.
pub(super) fn claim(
    cx: &mut Context,
    asker: &Party,
    project: Option<Project>,
    claim: &Claim,
) -> Outcome<Claimed> {
    let card = cx.world.agent(asker.key)?;
    let roles = role::roles_of(cx.store, asker.key)?;
    let is_theirs = |role: &Option<Name>| match &claim.role {
        Some(_) => claim.role == *role,
        None => asker.address.name.is_me() || role.as_ref().is_none_or(|it| roles.contains(it)),
    };
    let mut candidates = match claim.task {
        Some(id) => Vec::from_iter(JOBS.get(cx.store, id)?),
        None => queue::front(cx.store, is_theirs)?,
    };
    // Somebody who is in no project gets a task of one only by its id, or while no other has any.
    let mut projects = candidates.iter().filter_map(|job| job.project.clone());
    let project =
        project.or_else(|| projects.next().filter(|first| projects.all(|it| it == *first)));
    candidates.retain(|job| job.project.is_none() || job.project == project);
    let is_on_board = |job: &Job| matches!(job.target, Target::Board(_));
    let is_free = |job: &Job| is_on_board(job) && job.attempt.is_none() && job.after.is_empty();
    let Some(mut job) = candidates.into_iter().find(|job| is_free(job) && job.suits(card)) else {
        let taken = queue::active(cx.store)?.into_iter().filter(is_on_board).count();
        let error = match claim.task {
            Some(id) => err!(Conflict, "task {} is not free", id.short()),
            None => {
                let blocked = queue::blocked(cx.store)?;
                err!(
                    Conflict,
                    "no task is free for you ({taken} taken, {blocked} waiting for others)"
                )
            }
        };
        return Err(error.hint("`amp task board` shows the board").into());
    };
    let attempt = Attempt::new(circuit_of(asker), claim.lease.or(job.lease), cx.store.now());
    let claimed = Claimed { task: job.id, lease: attempt.id, lapses_at: attempt.lapses_at };
    job.attempt = Some(Attempt { claimed: true, chosen: Some(asker.clone()), ..attempt });
    job.save(cx.store)?;
    job.proceed(cx)?;
    Ok(claimed)
}

pub(super) fn list(store: &Transaction) -> Outcome<Vec<Row>> {
    let mut rows = Vec::new();
    for job in job::all(store)?.into_iter().filter(|job| job.requester == Requester::Caller) {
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
            project: job.project,
        });
    }
    Ok(rows)
}

//! What a task of the team is waiting for.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Address, MessageId, Name};
use serde::{Deserialize, Serialize};

use crate::breaker::{self, Position};
use crate::job::{JOBS, Job, Target};
use crate::pipeline;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holdup {
    Worker(Address),
    Tasks(Vec<MessageId>),
    Pause,
    Claim,
    /// A member of this role who can take it.
    Member(Name),
    /// The open breakers that block every engine of the job.
    Breakers(Vec<String>),
    /// A worker is being hired. Holds the reason why the last try failed, if it did.
    Hire(Option<String>),
}

/// Returns one holdup for a task or, for a pipeline's run, one for each step that is under way.
pub(super) fn of(store: &Transaction, task: MessageId) -> Outcome<Vec<Holdup>> {
    let ids = pipeline::jobs_of(store, task)?;
    let jobs = ids.into_iter().filter_map(|id| JOBS.get(store, id).transpose());
    jobs.map(|job| of_job(store, job?)).collect()
}

fn of_job(store: &Transaction, job: Job) -> Outcome<Holdup> {
    let mut open = Vec::new();
    for (circuit, _) in job.engines() {
        if breaker::of(store, &circuit)?.position(store.now()) == Position::Open {
            open.push(circuit);
        }
    }
    let all_open = job.attempt.is_none() && open.len() == job.engines().len();
    Ok(match (job.attempt.and_then(|attempt| attempt.worker), job.target) {
        (Some(worker), _) => Holdup::Worker(worker.address),
        _ if !job.after.is_empty() => Holdup::Tasks(job.after),
        (_, Target::Board(None)) => Holdup::Claim,
        _ if store.standstill().is_some() => Holdup::Pause,
        (_, Target::Board(Some(role)) | Target::Role(role)) => Holdup::Member(role),
        (_, Target::Agent(agent)) => Holdup::Worker(agent),
        (_, Target::Profile(_)) if all_open => Holdup::Breakers(open),
        (_, Target::Profile(_)) => Holdup::Hire(job.obstacle),
    })
}

//! Who hears of a job's end: its patron, and the jobs that waited for it.

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_tasks::task::books::{self, NEWLY_ENDED};
use amp_mesh_tasks::task::{Cause, State, worker};

use crate::job::{Finish, JOBS, Job, Requester, queue};
use crate::refusal::isolated;
use crate::{pipeline, schedule};

impl Job {
    pub(super) fn finish(self, store: &mut Transaction, finish: Finish) -> Outcome<()> {
        let (id, requester) = (self.id, self.requester.clone());
        self.abandon(store)?;
        match requester {
            Requester::Caller => {
                let Finish { cause, text, relayed, location } = finish;
                worker::pass_on(store, id, cause, text, relayed, location)
            }
            Requester::Run => pipeline::on_result(store, id, &finish),
            Requester::Flow { name, owner } => {
                schedule::on_result(store, &name, &owner, id, finish)
            }
        }
    }
}

/// Drops the job of each task that has ended, and frees or fails those that waited for it.
pub(super) fn follow_all(store: &mut Transaction) -> Outcome<()> {
    while let Some(id) = NEWLY_ENDED.page(store, None, 1)?.pop() {
        NEWLY_ENDED.remove(store, id)?;
        JOBS.get(store, id)?.map(|job| isolated(store, |store| job.abandon(store))).transpose()?;
        let state = books::find(store, id)?.map_or(State::Failed, |task| task.state());
        for mut job in queue::take_waiters(store, id)? {
            job.after.retain(|task| *task != id);
            let text = || format!("It waited for task {}, which is {state}.", id.short());
            isolated(store, |store| match state {
                State::Done => job.save(store),
                _ => job.finish(store, Finish::ours(Cause::Dependency, text())),
            })?;
        }
    }
    Ok(())
}

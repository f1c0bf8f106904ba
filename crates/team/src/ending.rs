//! Who hears of a job's end: its requester, and the jobs that waited for it.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_tasks::task::books::{self, NEWLY_ENDED};
use amp_mesh_tasks::task::worker::{self, Report};
use amp_mesh_tasks::task::{Cause, State};

use crate::job::{JOBS, Job, Requester, queue};
use crate::{Context, pipeline, schedule};

impl Job {
    pub(super) fn finish(mut self, store: &mut Transaction, mut report: Report) -> Outcome<()> {
        self.hand_on(store, &mut report)?;
        let (id, requester) = (self.id, self.requester.clone());
        self.abandon(store)?;
        match requester {
            Requester::Caller => worker::pass_on(store, id, report),
            Requester::Run => pipeline::on_result(store, id, &report),
            Requester::Flow { name, owner } => {
                schedule::on_result(store, &name, &owner, id, report)
            }
        }
    }
}

/// Drops the job of each task that has ended, and frees or fails those that waited for it.
pub(super) fn follow_all(cx: &mut Context) -> Outcome<()> {
    while let Some(id) = NEWLY_ENDED.page(cx.store, None, 1)?.pop() {
        NEWLY_ENDED.remove(cx.store, id)?;
        JOBS.get(cx.store, id)?.map(|job| cx.isolated(|cx| job.abandon(cx.store))).transpose()?;
        let state = books::find(cx.store, id)?.map_or(State::Failed, |task| task.state());
        for mut job in queue::take_waiters(cx.store, id)? {
            job.after.retain(|task| *task != id);
            let text = || format!("It waited for task {}, which is {state}.", id.short());
            cx.isolated(|cx| match state {
                State::Done => job.save(cx.store),
                _ => job.finish(cx.store, Report::new(Cause::Dependency, text())),
            })?;
        }
    }
    Ok(())
}

//! Tells the caller of a job what the job's worker is waiting for.

use std::collections::HashMap;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::MessageId;
use amp_mesh_tasks::book::Book;
use amp_mesh_tasks::task::{Side, Waiting, waiting};

use crate::job::{Requester, queue};
use crate::{pipeline, relay};

/// The team's tasks whose callers have been told of a wait.
const TOLD: Book<MessageId> = Book::named("team/waiting");

pub(super) fn pass_on(store: &mut Transaction) -> Outcome<()> {
    let (mut of_tasks, mut of_steps) = (HashMap::new(), HashMap::new());
    for job in queue::active(store)? {
        let attempt = job.attempt_id().map(|id| Side::Caller.open(store, id)).transpose()?;
        let Some(mut waiting) = attempt.flatten().and_then(|task| task.waiting) else { continue };
        if let Some(question) = waiting.question.as_mut().filter(|it| store.summary(it.id).is_ok())
        {
            question.id = relay::passed_on_as(question.id);
        }
        match job.requester {
            Requester::Caller => drop(of_tasks.insert(job.id, waiting)),
            Requester::Run => drop(of_steps.insert(job.id, waiting)),
            Requester::Flow { .. } => {}
        }
    }
    if !of_steps.is_empty() {
        for (run, steps) in pipeline::all_under_way(store)? {
            // If several steps wait, report the one that the person can do something about.
            let waits = steps.iter().filter_map(|step| of_steps.remove(step));
            let urgency = |it: &Waiting| (it.question.is_none(), !it.on_person);
            of_tasks.extend(waits.min_by_key(urgency).map(|waiting| (run, waiting)));
        }
    }
    let told = TOLD.all(store)?;
    for &id in told.iter().filter(|id| !of_tasks.contains_key(id)) {
        TOLD.remove(store, id)?;
        waiting::set(store, id, None)?;
    }
    for (id, news) in of_tasks {
        if !told.contains(&id) {
            TOLD.put(store, id, &id)?;
        }
        waiting::set(store, id, Some(news))?;
    }
    Ok(())
}

//! For an OpenTelemetry gateway: each task that ends becomes a note in its own inbox, whose body is
//! the task's id. So an export is as durable, and as patient with an outage, as any other post.

use std::convert::Infallible;

use amp_mesh_mailbox::Draft;
use amp_mesh_monitor::Feed;
use amp_mesh_protocol::{Content, Kind, Result};
use amp_mesh_tasks::task::{Purpose, Task};

use super::{Runner, ledger};
use crate::Service;

const CURSOR: &str = "exported";

pub(super) async fn run(runner: &Runner) -> Infallible {
    if runner.gateway.settings.service != Service::Otlp {
        std::future::pending::<()>().await;
    }
    loop {
        let Err(error) = follow(runner).await;
        runner.pause_after(&error).await;
    }
}

/// Only the caller's host exports a task, so that each task is exported once.
fn is_due(task: &Task) -> bool {
    task.ending.is_some()
        && task.caller.address.host.is_none()
        && task.terms.purpose != Purpose::Approval
}

async fn follow(runner: &Runner) -> Result<Infallible> {
    let cursor = runner.mailbox.transact(|store| ledger::recall(store, CURSOR)).await?;
    let mut feed = Feed::open(runner.mailbox.home(), cursor).await?;
    let mut ended = Vec::<Task>::new();
    loop {
        let cursor = feed.cursor;
        let noting = runner.mailbox.transact(move |store| {
            for Task { id, .. } in ended {
                if ledger::is_new(store, &[format!("{CURSOR}/{id}")])? {
                    let note =
                        Content { kind: Kind::housekeeping(), ..Content::text(id.to_string()) };
                    store.tell_reader(Draft::new(store.party().address.clone(), note))?;
                }
            }
            ledger::remember(store, CURSOR, &cursor)
        });
        noting.await?;
        ended = Vec::new();
        while ended.is_empty() {
            ended.extend(feed.next().await?.tasks.into_iter().filter(is_due));
        }
    }
}

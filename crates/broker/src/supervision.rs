//! Starting amp's other processes, and starting them again.

use std::convert::Infallible;
use std::path::Path;

use amp_mesh_host::daemon::{self, RESTART_PAUSE};
use amp_mesh_host::{Home, Lock, Process};
use amp_mesh_protocol::{IoContext, Result};
use tokio::sync::Notify;

/// Sees that `job` holds `lock` while it `is_wanted`, which is asked again upon `news`.
pub(crate) async fn keep_process(
    home: &Home,
    job: &[&str],
    lock: &Path,
    is_wanted: impl Fn() -> bool,
    news: &Notify,
) -> Infallible {
    loop {
        while is_wanted() {
            match Lock::holder(lock) {
                Some(holder) if holder.is_stopped() => holder.kill(),
                Some(_) => {}
                None => drop(spawn(home, job)),
            }
            tokio::time::sleep(RESTART_PAUSE).await;
        }
        news.notified().await;
    }
}

pub(crate) fn spawn(home: &Home, job: &[&str]) -> Result<Option<Process>> {
    let mut command = daemon::command(home, job);
    let mut child = command.spawn().cannot("run", daemon::executable())?;
    let process = child.id().and_then(Process::find);
    tracing::info!(pid = child.id(), "started a {}", job.join(" for "));
    tokio::spawn(async move { child.wait().await });
    Ok(process)
}

//! Sidecars bring a dead broker back. A host in a mesh may have none, and nobody there to run a
//! command, so it keeps a process that does nothing else.

use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_host::daemon::{self, RESTART_PAUSE};
use amp_mesh_host::{Home, Lock, Process};
use amp_mesh_net::Mesh;
use amp_mesh_protocol::Result;

fn is_wanted(home: &Home) -> bool {
    home.membership().exists() && !home.down_marker().exists()
}

/// Is that process, unless there is one.
pub async fn run(home: &Home) -> Result<()> {
    if let Some(_lock) = Lock::try_take(&home.standby_lock())? {
        daemon::keep_broker_running(home, || is_wanted(home)).await;
    }
    Ok(())
}

/// The broker's side of the bargain.
pub(crate) async fn keep(home: &Home, mesh: &Mesh) -> Infallible {
    loop {
        mesh.joined().await;
        if is_wanted(home)
            && Lock::holder(&home.standby_lock()).is_none()
            && let Ok(mut child) = daemon::command(home, &["standby"]).spawn()
        {
            let _ = child.wait().await;
        }
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

pub(crate) async fn end(home: &Home) {
    let standby = Vec::from_iter(Lock::holder(&home.standby_lock()));
    Process::end_all(&standby, Duration::from_secs(1)).await;
}

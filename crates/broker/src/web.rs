//! Keeps the HTTP server's process running for as long as it is turned on.

use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_host::{Home, Lock, Process};
use tokio::sync::Notify;

use crate::supervision::keep_process;

pub(crate) async fn keep(home: &Home, turned_on: &Notify) -> Infallible {
    let is_wanted = || home.web_settings().exists() && !home.down_marker().exists();
    keep_process(home, &["server"], &home.web_lock(), is_wanted, turned_on).await
}

pub(crate) async fn end(home: &Home) {
    Process::end_all(&Vec::from_iter(Lock::holder(&home.web_lock())), Duration::from_secs(1)).await;
}

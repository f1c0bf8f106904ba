//! What a sidecar, a gateway and the team service have in common: each owns one mailbox.

use std::sync::Arc;

use amp_mesh_mailbox::{Mailbox, Outlet};
use amp_mesh_protocol::Result;

use crate::Direct;

/// Serves `mailbox` to this host and the mesh until `work` ends, and then closes it.
pub async fn serve_during(
    mailbox: &Mailbox,
    outlet: impl Outlet,
    work: impl Future<Output = ()>,
) -> Result<()> {
    let direct = Direct::new(mailbox);
    let serving = tokio::spawn(mailbox.serve(outlet, Arc::new(direct.clone()))?);
    tracing::info!(pid = std::process::id(), "serving the mailbox");
    work.await;
    serving.abort();
    direct.close().await;
    mailbox.close().await;
    tracing::info!("closed the mailbox");
    Ok(())
}

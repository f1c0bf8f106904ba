//! The signals that would end us.

use amp_mesh_protocol::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Resolves at the first signal that asks us to end. From this call on, none of them kills us.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|cause| Error::io("handle signals", &cause));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// Lets a command that is run in an agent's own pane outlive that pane.
pub(crate) fn ignore_hangup() {
    // tokio's handler stays in place when the stream is dropped.
    let _ = signal(SignalKind::hangup());
}

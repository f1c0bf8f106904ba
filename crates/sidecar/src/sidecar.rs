//! The life of a sidecar process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_host::{Home, daemon};
use amp_mesh_mailbox::{Mailbox, Outlet, Presence};
use amp_mesh_net::Direct;
use amp_mesh_protocol::{AgentState, Error, ErrorCode, Name, Result};
use tokio::sync::{mpsc, oneshot, watch};

use crate::driver::{Driver, Question};
use crate::oversight;

/// Questions that wait for the driver's attention. Further askers wait for room.
const QUESTIONS: usize = 16;

/// How long a sidecar that is told to end goes on with a delivery that it has begun.
const FINISH_WITHIN: Duration = Duration::from_secs(1);

struct PaneOutlet(mpsc::Sender<Question>);

impl Outlet for PaneOutlet {
    async fn presence(&self, until: Vec<AgentState>, with_screen: bool) -> Result<Presence> {
        let ending = || Error::new(ErrorCode::Unreachable, "the sidecar is ending");
        let (reply, answer) = oneshot::channel();
        self.0.send(Question { until, with_screen, reply }).await.map_err(|_| ending())?;
        answer.await.map_err(|_| ending())
    }
}

/// Owns the agent's mailbox and delivers it into its pane, until `interrupted` or until the agent
/// is stopped. Returns at once if the mailbox has an owner.
pub async fn run(home: &Home, name: &Name, interrupted: impl Future<Output = ()>) -> Result<()> {
    let files = home.mailbox(name);
    let Some(mailbox) = Mailbox::open(home, name, amp_mesh_team::ALL_PATTERNS)? else {
        return Err(Error::new(ErrorCode::Conflict, format!("\"{name}\" already has an owner"))
            .hint("the broker starts sidecars by itself"));
    };
    let (ask, asking) = mpsc::channel(QUESTIONS);
    let ((see, seen), (attend, attending)) = (watch::channel(None), watch::channel(0));
    let driver = Driver::new(mailbox.clone(), asking, see, attending)?;
    let direct = Direct::new(&mailbox);
    let serving = tokio::spawn(mailbox.serve(PaneOutlet(ask), Arc::new(direct.clone()))?);
    tracing::info!(pid = std::process::id(), "the sidecar is up");

    let (stop, stopping) = watch::channel(None);
    let supervise = async {
        tokio::select! {
            () = interrupted => {}
            () = daemon::keep_broker_running(home, || files.is_running()) => {}
            never = oversight::run(mailbox.clone(), seen, attend) => match never {},
        }
        stop.send_replace(Some(Instant::now() + FINISH_WITHIN));
    };
    tokio::join!(driver.run(stopping), supervise);
    if !files.is_running() {
        let _ = oversight::note_stop(&mailbox).await;
    }
    serving.abort();
    direct.close().await;
    mailbox.close().await;
    tracing::info!("the sidecar is down");
    Ok(())
}

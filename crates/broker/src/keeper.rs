//! Sees that one mailbox has an owner: a sidecar while its agent runs, else the broker itself.
//! A fresh worker is also kept a foreman. The team's mailbox and a gateway's always have a process
//! of their own for a sidecar.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_host::daemon::RESTART_PAUSE;
use amp_mesh_host::{Directory, Home, Lock, Process};
use amp_mesh_mailbox::{Client, Mailbox, Presence, catch_panic};
use amp_mesh_net::Mesh;
use amp_mesh_protocol::{AgentState, IoContext, Name, Result};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, timeout};

use crate::feed::Feed;
use crate::supervision::{keep_process, spawn};

/// How often a sidecar is checked for having been suspended. This does not wake it.
const CHECK_EVERY: Duration = Duration::from_millis(1500);

/// Every so many checks it must also answer, which finds one that hangs in any other way.
const ASK_EVERY: u32 = 10;

/// Generous, because a machine under load is no reason to kill anything.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// Lets a sidecar finish the delivery that it has begun.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(3);

const LOAN_CHECK: Duration = Duration::from_millis(50);

pub(crate) struct Keeper {
    dismiss: oneshot::Sender<()>,
    hired: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Keeper {
    /// The keepers of one broker share an `epoch`, so that their checks share a wake-up.
    pub(crate) fn start(
        home: Home,
        name: Name,
        feed: Feed,
        mesh: Arc<Mesh>,
        epoch: Instant,
    ) -> Self {
        let (dismiss, dismissed) = oneshot::channel();
        let hired = Arc::new(Notify::new());
        let news = hired.clone();
        let task = tokio::spawn(async move {
            let mut owned: Option<Mailbox> = None;
            let duty = async {
                while is_lent(&home, &name) {
                    tokio::time::sleep(LOAN_CHECK).await;
                }
                let mut backoff = Backoff::default();
                loop {
                    let keeping = async {
                        match owners_job(&home, &name)? {
                            Some(job) => Ok(keep_sidecar(&home, &name, &job, epoch).await),
                            None => Ok(own(&home, &name, mesh.clone(), &mut owned).await),
                        }
                    };
                    let Err(error) = catch_panic(keeping).await.and_then(|ended| ended);
                    if let Some(mailbox) = &owned {
                        mailbox.close().await;
                    }
                    owned = None;
                    backoff.pause(&name, Err(error)).await;
                }
            };
            tokio::select! {
                _ = dismissed => {}
                () = duty => {}
                never = keep_foreman(&home, &name, &news) => match never {},
                never = feed.track(&name) => match never {},
            }
            if let Some(mailbox) = owned {
                mailbox.close().await;
            }
        });
        Self { dismiss, hired, task }
    }

    /// A hire has been put on file.
    pub(crate) fn tend(&self) {
        self.hired.notify_one();
    }

    /// Returns once the broker has let go of the mailbox. A sidecar is left running.
    pub(crate) async fn dismiss(self) {
        drop(self.dismiss);
        let _ = self.task.await;
    }
}

pub(crate) fn is_lent(home: &Home, name: &Name) -> bool {
    Lock::holder(&home.mailbox(name).loan_lock()).is_some()
}

/// Ends the sidecars that own these mailboxes.
pub(crate) async fn end_sidecars(home: &Home, names: &[Name]) {
    let owners = names.iter().filter_map(|name| Lock::holder(&home.mailbox(name).lock()));
    let sidecars: Vec<Process> = owners.filter(|owner| owner.pid != std::process::id()).collect();
    Process::end_all(&sidecars, STOP_GRACE).await;
}

pub(crate) async fn end_foremen(home: &Home, names: &[Name]) {
    let foremen = names.iter().filter_map(|name| Lock::holder(&home.mailbox(name).foreman_lock()));
    Process::end_all(&foremen.collect::<Vec<_>>(), STOP_GRACE).await;
}

async fn keep_foreman(home: &Home, name: &Name, hired: &Notify) -> Infallible {
    let (files, job) = (home.mailbox(name), ["foreman", name.as_str()]);
    keep_process(home, &job, &files.foreman_lock(), || files.hire().exists(), hired).await
}

async fn own(home: &Home, name: &Name, mesh: Arc<Mesh>, owned: &mut Option<Mailbox>) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        end_sidecars(home, std::slice::from_ref(name)).await;
        let opened = match owned.take() {
            Some(mailbox) => Ok(Some(mailbox)),
            None => Mailbox::open(home, name, amp_mesh_team::ALL_PATTERNS),
        };
        let serving = opened.and_then(|mailbox| {
            *owned = mailbox;
            let serve = |mailbox: &Mailbox| {
                mailbox.status_cell().show(absence(home, name));
                mailbox.serve(mailbox.status_cell().clone(), mesh.clone())
            };
            owned.as_ref().map(serve).transpose()
        });
        match serving {
            Ok(Some(serving)) => return serving.await,
            other => backoff.pause(name, other.map(drop)).await,
        }
    }
}

fn absence(home: &Home, name: &Name) -> Presence {
    let (state, rule, advice) = if name.is_me() {
        let advice = "`amp inbox` lists it, and `amp read ID` takes it";
        (AgentState::Idle, "your own mail waits until you read it", advice.into())
    } else if Directory(home).card(name).is_ok_and(|card| card.outsider.is_some()) {
        (AgentState::Idle, "it is outside, and comes over HTTP", "it fetches its mail".into())
    } else if home.mailbox(name).paneless_marker().exists() {
        (
            AgentState::Idle,
            "it has no pane",
            "it gets its mail when it calls the tool `wait`".into(),
        )
    } else if home.mailbox(name).hire().exists() {
        let advice = format!("if the person was asked about it, `amp approve {name}` starts it");
        (AgentState::Stopped, "the agent is hired, and has not started", advice)
    } else {
        (AgentState::Stopped, "the agent is stopped", format!("`amp resume {name}` starts it"))
    };
    Presence::new(state, rule.into(), advice)
}

/// `None` if the broker itself is to own the mailbox. Since it would end any sidecar for that, it
/// does not guess.
fn owners_job<'a>(home: &Home, name: &'a Name) -> Result<Option<Vec<&'a str>>> {
    let marker = home.mailbox(name).running_marker();
    let is_running = marker.try_exists().cannot("read", &marker)?;
    Ok(if name.is_team() {
        Some(vec!["team-service"])
    } else if is_running && !Directory(home).is_gateway(name) {
        Some(vec!["sidecar", name.as_str()])
    } else {
        Directory(home).card(name)?.is_gateway().then(|| vec!["run-gateway", name.as_str()])
    })
}

async fn keep_sidecar(home: &Home, name: &Name, job: &[&str], epoch: Instant) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        let result = async {
            let sidecar = match Lock::holder(&home.mailbox(name).lock()) {
                Some(holder) => Some(holder),
                None => spawn(home, job)?,
            };
            if let Some(sidecar) = sidecar.filter(|it| it.pid != std::process::id()) {
                outlive(home, name, sidecar, epoch).await;
            }
            Ok(())
        };
        let result = result.await;
        if began.elapsed() > RESTART_PAUSE {
            backoff = Backoff::default();
        }
        backoff.pause(name, result).await;
    }
}

/// Returns once `sidecar` has ended, which it is made to do if it freezes.
async fn outlive(home: &Home, name: &Name, sidecar: Process, epoch: Instant) {
    let hangs_up = async {
        loop {
            if let Ok(mut link) = amp_mesh_link::connect(&home.mailbox(name).socket()).await {
                link.closed().await;
            }
            if Process::all_gone(&[sidecar], Duration::from_millis(50)).await {
                return;
            }
        }
    };
    let freezes = async {
        let mut checks = tokio::time::interval_at(epoch.into(), CHECK_EVERY);
        checks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for check in 1_u32.. {
            checks.tick().await;
            if sidecar.is_stopped() || (check % ASK_EVERY == 0 && !answers(home, name).await) {
                return;
            }
        }
    };
    tokio::select! {
        () = hangs_up => tracing::warn!(%name, pid = sidecar.pid, "a sidecar ended"),
        () = freezes => {
            tracing::warn!(%name, pid = sidecar.pid, "replacing a frozen sidecar");
            sidecar.kill();
            Process::all_gone(&[sidecar], STOP_GRACE).await;
        }
    }
}

/// Whether the mailbox has an owner that answers, now or soon.
pub(crate) async fn answers(home: &Home, name: &Name) -> bool {
    let mut client = Client::impatient(home, name);
    let asking = async {
        while client.info().await.is_err() {
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    };
    timeout(ANSWER_WITHIN, asking).await.is_ok()
}

#[derive(Default)]
struct Backoff {
    attempts: u32,
}

impl Backoff {
    async fn pause(&mut self, name: &Name, attempt: Result<()>) {
        // The same failure every second would bury the log.
        if let (Err(error), 0) = (attempt, self.attempts % 3600) {
            tracing::error!(%name, %error, "the mailbox has no owner");
        }
        let pause = Duration::from_millis(10 << self.attempts.min(7));
        self.attempts = self.attempts.wrapping_add(1);
        tokio::time::sleep(pause.min(RESTART_PAUSE)).await;
    }
}

//! The tasks that a node keeps running: each is begun when the membership calls for it, and again
//! whenever it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_mailbox::catch_panic;
use amp_mesh_protocol::{Backoff, HostId, Result};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::api::Call;
use crate::membership::Membership;
use crate::node::{Duty, Node, State};
use crate::{links, nats, ssh};

/// How often the interfaces and the sidecars' ports are looked at.
const DESCRIBE_EVERY: Duration = Duration::from_secs(3);

/// How often each host's clock is compared with ours.
const PING_EVERY: Duration = Duration::from_secs(60);

/// The most hosts that one host dials.
const DIALLED: usize = 32;

impl Node {
    pub(crate) async fn run(self: Arc<Self>) -> Infallible {
        let inform = async {
            loop {
                if let Err(error) = self.describe() {
                    tracing::debug!(%error, "cannot bring our record up to date");
                }
                if timeout(DESCRIBE_EVERY, self.roster_changed.notified()).await.is_ok() {
                    self.tell_mailboxes().await;
                }
            }
        };
        tokio::select! {
            never = inform => never,
            never = self.clone().assign_duties() => never,
        }
    }

    async fn assign_duties(self: Arc<Self>) -> Infallible {
        let (mut changes, mut tasks) = (self.changes.subscribe(), JoinSet::new());
        let mut running = BTreeMap::<Duty, AbortHandle>::new();
        loop {
            let wanted = duties(&self.membership());
            for (duty, task) in running.extract_if(.., |duty, _| !wanted.contains(duty)) {
                task.abort();
                self.note_attempt(duty, Ok(()));
            }
            for duty in wanted {
                running.entry(duty).or_insert_with(|| tasks.spawn(self.clone().perform(duty)));
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(_) = tasks.join_next() => {}
            }
        }
    }

    async fn perform(self: Arc<Self>, duty: Duty) -> Infallible {
        const FIRST_PAUSE: Duration = Duration::from_millis(100);
        let longest = Duration::from_secs(if matches!(duty, Duty::Ssh(_)) { 10 } else { 2 });
        let mut failures = 0_u32;
        loop {
            let began = Instant::now();
            let attempt = async {
                match duty {
                    Duty::Listen => links::listen(&self).await,
                    Duty::Dial(host) => links::dial(&self, host).await,
                    Duty::Ssh(host) => ssh::keep(&self, host).await,
                    Duty::Nats => nats::keep(&self).await,
                    Duty::Clock(host) => self.follow_clock(host).await,
                }
            };
            let Err(error) = catch_panic(attempt).await.and_then(|ended| ended);
            self.note_attempt(duty, Err(error));
            failures = if began.elapsed() > 10 * longest { 0 } else { failures.saturating_add(1) };
            sleep(Backoff::new(FIRST_PAUSE, longest).pause(failures)).await;
        }
    }

    /// Pings the host now and then. Every answer carries its time, which updates the known skew.
    async fn follow_clock(&self, host: HostId) -> Result<Infallible> {
        loop {
            let by_link = |state: &State| state.table.contains_key(&host);
            self.until(|state| by_link(state) || state.nats_for(host).is_some()).await;
            let linked = by_link(&self.state());
            let answered = self.call::<String>(host, &Call::Ping).await;
            if linked {
                answered?;
            }
            let _ = timeout(PING_EVERY, self.until(|state| by_link(state) != linked)).await;
        }
    }
}

fn duties(membership: &Membership) -> BTreeSet<Duty> {
    let Membership { members, sponsor, listen, ssh, nats, .. } = membership;
    let mut duties = BTreeSet::from_iter(listen.map(|_| Duty::Listen));
    duties.extend(nats.as_ref().map(|_| Duty::Nats));
    for host in members.others() {
        duties.insert(Duty::Clock(host.id));
        // We have reached our sponsor before, which may not be true of the hosts chosen below.
        duties.extend((*sponsor == Some(host.id)).then_some(Duty::Dial(host.id)));
        duties.extend(ssh.contains_key(&host.id).then_some(Duty::Ssh(host.id)));
    }
    // Every host picks the same ones, which then relay for the rest.
    let listening = members.others().filter(|host| !host.addresses.is_empty());
    duties.extend(listening.take(DIALLED).map(|host| Duty::Dial(host.id)));
    duties
}

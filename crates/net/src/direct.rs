//! A sidecar's own connections to the sidecars of other hosts, with its broker as the fallback.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use amp_mesh_host::{Directory, Roster, files};
use amp_mesh_link::{Channel, Endpoint, Frame};
use amp_mesh_mailbox::{Answer, Carrier, Forward, Mailbox, Outlet, locked};
use amp_mesh_protocol::{Backoff, Error, ErrorCode, HostId, PublicKey, Result, err};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::gate::Gate;
use crate::unreachable;

/// The most connections, dials and handshakes at once. Further mail goes through the brokers.
const CONNECTIONS: usize = 64;

/// A connection that has carried no mail for this long is closed, so that a quiet sidecar sleeps.
const UNUSED_FOR: Duration = Duration::from_secs(300);

/// The pause between failed dials.
const REDIAL: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

/// A connection gets this long to answer, plus a second for each `SLOW_LINK_BYTES`. Then the
/// brokers are tried as well, which does no harm, since a mailbox takes mail only once.
const HEAD_START: Duration = Duration::from_secs(2);
const SLOW_LINK_BYTES: usize = 50_000;

/// How long a dial is waited for once the broker has failed.
const DIAL_GRACE: Duration = Duration::from_millis(500);

/// Serves `mailbox` to this host and the mesh until `work` ends, and then closes it. A sidecar,
/// a gateway and the team service each run their mailbox this way.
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

#[derive(Clone)]
pub struct Direct {
    mailbox: Mailbox,
    dialled: Arc<Notify>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    endpoint: Option<Endpoint>,
    peers: HashMap<PublicKey, Peer>,
    tasks: JoinSet<()>,
    gate: Gate,
}

enum Peer {
    Dialling,
    Unreachable { until: Instant, failures: u32, addresses: Vec<SocketAddr> },
    Open { channel: Channel, proven: PublicKey, used_at: Instant },
}

impl Peer {
    fn is_in_use(&self, by: &Channel) -> bool {
        matches!(self, Self::Open { channel, used_at, .. } if channel.is(by) && used_at.elapsed() < UNUSED_FOR)
    }
}

impl Direct {
    /// Opens no socket unless this host is in a mesh and listens.
    pub fn new(mailbox: &Mailbox) -> Self {
        let direct =
            Self { mailbox: mailbox.clone(), dialled: Arc::default(), state: Arc::default() };
        direct.refresh();
        direct
    }

    pub async fn close(&self) {
        let State { endpoint, .. } = std::mem::take(&mut *self.state());
        if let Some(endpoint) = endpoint {
            endpoint.close().await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn roster(&self) -> Option<Arc<Roster>> {
        Roster::load(self.mailbox.home()).ok().flatten()
    }

    fn endpoint(&self, roster: &Roster) -> Result<Endpoint> {
        if let Some(endpoint) = &self.state().endpoint {
            return Ok(endpoint.clone());
        }
        let (home, name) = (self.mailbox.home(), self.mailbox.name());
        let key = Directory(home).secret_key(&Directory(home).card(name)?)?;
        let (ip, path) =
            (roster.listen.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), home.mailbox(name).port());
        let bind = |port| Endpoint::bind(SocketAddr::new(ip, port), &key, roster.listen.is_some());
        let earlier = files::read_json(&path).ok().flatten();
        let endpoint = bind(earlier.unwrap_or(0)).or_else(|_| bind(0))?;
        if earlier != Some(endpoint.port()) {
            files::write_json(&path, &endpoint.port())?;
        }
        let state = &mut *self.state();
        state.tasks.spawn(self.clone().listen(endpoint.clone()));
        Ok(state.endpoint.insert(endpoint).clone())
    }

    /// Spawns `task` unless the limit is reached, and returns whether it did.
    fn start(&self, task: impl Future<Output = ()> + Send + 'static) -> bool {
        let tasks = &mut self.state().tasks;
        while tasks.try_join_next().is_some() {}
        (tasks.len() < CONNECTIONS).then(|| tasks.spawn(task)).is_some()
    }

    async fn listen(self, endpoint: Endpoint) {
        loop {
            let (incoming, direct) = (endpoint.accept().await, self.clone());
            self.start(async move {
                let admitted = incoming.establish().await.and_then(|(channel, proven)| {
                    let roster = direct.roster();
                    let mut cards = roster.iter().flat_map(|it| it.cards());
                    let listed = cards.find(|(_, card)| card.current_key() == proven);
                    listed.map(|(_, card)| (channel, card.key, proven)).ok_or_else(unwelcome)
                });
                match admitted {
                    Ok((channel, peer, proven)) => direct.attend(peer, proven, channel).await,
                    Err(error) => direct.state().gate.note(&error),
                }
            });
        }
    }

    /// Starts a dial, unless there is a connection, a dial or a recent failure.
    fn reach_for(&self, peer: PublicKey) -> Option<()> {
        let roster = self.roster()?;
        let (host, card) = roster.holder_of(peer)?;
        let (port, key) = (card.port?, card.current_key());
        let addresses = Vec::from_iter(host.addresses.iter().map(|ip| SocketAddr::new(*ip, port)));
        let failures = match self.state().peers.get(&peer) {
            Some(Peer::Unreachable { addresses: tried, .. }) if *tried != addresses => 0,
            Some(Peer::Unreachable { until, failures, .. }) if *until <= Instant::now() => {
                failures.saturating_add(1)
            }
            Some(_) => return None,
            None => 0,
        };
        let (endpoint, direct) = (self.endpoint(&roster).ok()?, self.clone());
        let dialling = async move {
            match endpoint.dial(&addresses, move |proven| proven == key).await {
                Ok((channel, _)) => direct.attend(peer, key, channel).await,
                Err(error) => {
                    tracing::debug!(%error, "no direct path");
                    let until = Instant::now() + REDIAL.pause(failures);
                    let failed = Peer::Unreachable { until, failures, addresses };
                    // The peer may have connected to us meanwhile.
                    if let Some(entry @ Peer::Dialling) = direct.state().peers.get_mut(&peer) {
                        *entry = failed;
                    }
                    direct.dialled.notify_waiters();
                }
            }
        };
        self.start(dialling).then(|| self.state().peers.insert(peer, Peer::Dialling)).map(drop)
    }

    /// Serves a connection, whoever dialled it, and uses it for our own mail too.
    async fn attend(&self, peer: PublicKey, proven: PublicKey, channel: Channel) {
        channel.admit();
        let open = Peer::Open { channel: channel.clone(), proven, used_at: Instant::now() };
        self.state().peers.insert(peer, open);
        self.dialled.notify_waiters();
        let unused = async {
            loop {
                tokio::time::sleep(UNUSED_FOR).await;
                if !self.state().peers.get(&peer).is_some_and(|it| it.is_in_use(&channel)) {
                    return;
                }
            }
        };
        let direct = self.clone();
        tokio::select! {
            _ = channel.serve(move |frame| direct.clone().answer(peer, proven, frame)) => {}
            () = unused => channel.close(),
        }
        let is_this =
            |it: &Peer| matches!(it, Peer::Open { channel: open, .. } if open.is(&channel));
        self.state().peers.retain(|_, it| !is_this(it));
    }

    async fn answer(
        self,
        peer: PublicKey,
        proven: PublicKey,
        frame: Result<Frame>,
    ) -> Result<Frame> {
        let answering = async {
            let (frame, mailbox) = (frame?, &self.mailbox);
            let host =
                self.roster().and_then(|it| host_of(&it, peer, proven)).ok_or_else(unwelcome)?;
            let bytes = frame.payload.len();
            self.state().gate.admit(host, bytes, &mailbox.config().peers, Instant::now())?;
            self.open_channel(peer);
            mailbox.answer_host(host, frame).await
        };
        answering.await.inspect_err(|error| self.state().gate.note(error))
    }

    /// Returns the open connection to `peer`, and marks it as just used.
    fn open_channel(&self, peer: PublicKey) -> Option<Channel> {
        let mut state = self.state();
        let Peer::Open { channel, used_at, .. } = state.peers.get_mut(&peer)? else { return None };
        *used_at = Instant::now();
        Some(channel.clone())
    }

    async fn directly(&self, peer: PublicKey, frame: &Frame) -> Result<Frame> {
        loop {
            let dialled = self.dialled.notified();
            if let Some(channel) = self.open_channel(peer) {
                return channel.ask(frame).await;
            }
            if !matches!(self.state().peers.get(&peer), Some(Peer::Dialling)) {
                return Err(unreachable("there is no direct path"));
            }
            dialled.await;
        }
    }

    async fn by_broker(&self, peer: PublicKey, frame: &Frame) -> Result<Frame> {
        let mut broker = amp_mesh_link::connect(&self.mailbox.home().broker_socket()).await?;
        broker.exchange(&Forward::wrap(peer, None, frame.clone())).await
    }

    async fn by_either(&self, peer: PublicKey, frame: &Frame) -> Result<Frame> {
        self.reach_for(peer);
        let (open, mut directly) = (self.open_channel(peer), pin!(self.directly(peer, frame)));
        let by_broker = async {
            if open.is_some() {
                let allowance = Duration::from_secs((frame.payload.len() / SLOW_LINK_BYTES) as u64);
                tokio::time::sleep(HEAD_START + allowance).await;
            }
            self.by_broker(peer, frame).await
        };
        let mut by_broker = pin!(by_broker);
        let is_lost = |answer: &Result<Frame>| {
            answer.as_ref().is_err_and(|it| it.code == ErrorCode::Unreachable)
        };
        tokio::select! {
            biased;
            answer = &mut directly => match (is_lost(&answer), &open) {
                (false, _) => answer,
                (true, Some(_)) => self.by_broker(peer, frame).await,
                (true, None) => by_broker.await,
            },
            answer = &mut by_broker => match (is_lost(&answer), &open) {
                (false, open) => answer.inspect(|_| open.iter().for_each(Channel::close)),
                (true, Some(_)) => directly.await,
                (true, None) => tokio::time::timeout(DIAL_GRACE, directly).await.unwrap_or(answer),
            },
        }
    }
}

/// The host of `peer`. `None` once that host is revoked, or `peer` has rotated the `proven` key.
fn host_of(roster: &Roster, peer: PublicKey, proven: PublicKey) -> Option<HostId> {
    roster.holder_of(peer).filter(|(_, card)| card.current_key() == proven).map(|(host, _)| host.id)
}

fn unwelcome() -> Error {
    err!(NotAllowed, "no member of the mesh lists that key")
}

impl Carrier for Direct {
    fn carry<'a>(&'a self, to: PublicKey, frame: &'a Frame) -> Answer<'a> {
        Box::pin(self.by_either(to, frame))
    }

    fn refresh(&self) {
        let Some(roster) = self.roster() else {
            return drop(std::mem::take(&mut *self.state()));
        };
        let is_gone = |key: &PublicKey, peer: &mut Peer| match peer {
            Peer::Open { proven, .. } => host_of(&roster, *key, *proven).is_none(),
            _ => roster.holder_of(*key).is_none(),
        };
        for (_, gone) in self.state().peers.extract_if(is_gone) {
            if let Peer::Open { channel, .. } = gone {
                channel.close();
            }
        }
        if let Some(Err(error)) = roster.listen.map(|_| self.endpoint(&roster)) {
            tracing::warn!(%error, "other hosts can reach this agent only through the broker");
        }
    }

    fn dropped(&self) -> BTreeMap<String, u64> {
        self.state().gate.dropped.clone()
    }
}

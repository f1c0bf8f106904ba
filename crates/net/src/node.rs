//! A broker's part in a mesh while it runs: what it knows, and how that changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use amp_mesh_host::{Directory, Home, Settings};
use amp_mesh_link::{Channel, Endpoint, within};
use amp_mesh_mailbox::status_feed::StatusFeed;
use amp_mesh_mailbox::{Client, locked};
use amp_mesh_protocol::{
    Error, ErrorCode, HostId, HostRecord, MessageId, Name, PublicKey, Result, Signed, Timestamp,
    err,
};
use futures_util::future::join_all;
use tokio::sync::{Notify, Semaphore, watch};

use crate::api::{AgentStatus, Route};
use crate::gate::Gate;
use crate::membership::Membership;
use crate::parcel::Epoch;
use crate::routes::Path;
use crate::{Mesh, Routes, nats};

/// A mailbox that misses a change reads the roster at its next post.
const MAILBOX_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

/// Commands that run for other hosts at one time. Further ones wait.
const API_CALLS: usize = 4;

/// The most long polls for an agent's state that stay open, since each takes up a call on a link.
/// Further ones are answered at once, and the caller asks again.
const LONG_POLLS: usize = 8;

/// The most long polls of dashboards. They have their own limit so as not to crowd out a team's.
const DASHBOARDS: usize = 12;

pub(crate) struct Node {
    pub home: Home,
    pub id: HostId,
    /// Tells this run of the broker from the last, whose links are dead.
    pub boot: MessageId,
    pub settings: Settings,
    pub status_feed: Arc<StatusFeed>,
    pub api_calls: Semaphore,
    pub long_polls: Semaphore,
    pub dashboards: Semaphore,
    /// Changes with the membership, the links and the routes.
    pub changes: watch::Sender<()>,
    /// Notified when the mailboxes have to be told of a change in the mesh.
    pub roster_changed: Notify,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub membership: Arc<Membership>,
    pub neighbours: Vec<Neighbour>,
    pub routes: Routes,
    pub table: BTreeMap<HostId, Path>,
    pub nats: Option<nats::Session>,
    /// When the server made the bucket. A different time means that it has lost its store.
    pub nats_since: Option<i128>,
    pub gate: Gate,
    pub epoch: Epoch,
    pub their_epochs: HashMap<HostId, MessageId>,
    pub last_seen: HashMap<HostId, Vec<AgentStatus>>,
    pub problems: BTreeMap<Duty, Error>,
    endpoint: Option<Endpoint>,
    newly_reachable: BTreeSet<HostId>,
}

/// A link to another broker.
#[derive(Clone)]
pub(crate) struct Neighbour {
    pub host: HostId,
    pub channel: Channel,
    pub route: Route,
    /// The key that the peer has proven. The link is closed when that key is rotated.
    pub key: Option<PublicKey>,
    pub boot: MessageId,
}

/// A task that runs for as long as the membership calls for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    Listen,
    Dial(HostId),
    Ssh(HostId),
    Nats,
    Clock(HostId),
}

impl Node {
    pub(crate) fn new(mesh: &Mesh, membership: Membership, endpoint: Option<Endpoint>) -> Self {
        let id = membership.members.own().id;
        let state = State {
            membership: Arc::new(membership),
            neighbours: Vec::new(),
            routes: Routes::new(id),
            table: BTreeMap::new(),
            nats: None,
            nats_since: None,
            gate: Gate::default(),
            epoch: Epoch::new(),
            their_epochs: HashMap::new(),
            last_seen: HashMap::new(),
            problems: BTreeMap::new(),
            endpoint,
            newly_reachable: BTreeSet::new(),
        };
        Self {
            home: mesh.home.clone(),
            id,
            boot: MessageId::random(),
            settings: Settings::new(&mesh.home),
            status_feed: mesh.status_feed.clone(),
            dashboards: Semaphore::new(DASHBOARDS),
            api_calls: Semaphore::new(API_CALLS),
            long_polls: Semaphore::new(LONG_POLLS),
            changes: watch::Sender::new(()),
            roster_changed: Notify::new(),
            state: state.into(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub(crate) fn membership(&self) -> Arc<Membership> {
        self.state().membership.clone()
    }

    pub(crate) fn host_named(&self, name: &Name) -> Result<HostId> {
        let members = &self.membership().members;
        let former = members.former_names().get(name).copied();
        let by_stand_in =
            || members.others().find(|it| members.name_of(it) == *name).map(|it| it.id);
        let hint = "`amp mesh ls` lists the hosts";
        match members.holder_of(name).or(former).or_else(by_stand_in) {
            Some(id) if members.own().revoked.contains(&id) => {
                Err(err!(UnknownAddress, "the host \"{name}\" was revoked").hint(hint))
            }
            Some(id) if id != self.id => Ok(id),
            Some(_) => Err(err!(InvalidInput, "\"{name}\" is this host")
                .hint("name another; `amp mesh ls` lists them")),
            None => Err(err!(UnknownAddress, "no host named \"{name}\"").hint(hint)),
        }
    }

    /// Applies `change` to a copy, which takes effect only if it succeeds and has been saved.
    pub(crate) fn update<T>(
        &self,
        change: impl FnOnce(&mut Membership, Timestamp) -> Result<T>,
    ) -> Result<T> {
        let earlier = self.membership();
        let mut membership = Membership::clone(&earlier);
        let value = change(&mut membership, Timestamp::now())?;
        if membership != *earlier {
            if membership.save(&self.home)? {
                self.roster_changed.notify_one();
            }
            self.state().membership = Arc::new(membership);
            self.reroute(|_| {});
            self.changes.send_replace(());
        }
        Ok(value)
    }

    /// [`Self::update`], for a change that cannot fail.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Membership, Timestamp)) -> Result<()> {
        self.update(|membership, now| {
            change(membership, now);
            Ok(())
        })
    }

    pub(crate) fn describe(&self) -> Result<()> {
        self.amend(|membership, now| membership.describe(&self.home, now))
    }

    pub(crate) fn learn(&self, records: &[Signed<HostRecord>]) -> Result<Vec<Error>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        self.update(|membership, now| Ok(membership.members.learn(records, now)))
    }

    /// Applies `change`, closes the links of revoked hosts and rotated keys, and recomputes routes.
    pub(crate) fn reroute(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state();
        change(state);
        let is_member = |id| state.membership.members.get(id).is_some();
        for Neighbour { host, key, channel, .. } in &state.neighbours {
            let current = state.membership.members.get(*host).map(|it| it.keyring.current(it.id));
            if current.is_none_or(|current| key.is_some_and(|key| key != current)) {
                channel.close();
            }
        }
        let table = state.routes.table(is_member);
        if table != state.table {
            let new = Vec::from_iter(table.keys().filter(|id| !state.table.contains_key(id)));
            if !new.is_empty() {
                state.newly_reachable.extend(new);
                self.roster_changed.notify_one();
            }
            state.table = table;
            self.changes.send_replace(());
        }
    }

    /// Has every mailbox post again what it has parked.
    pub(crate) fn repost(&self) {
        let membership = self.membership();
        self.state().newly_reachable.extend(membership.members.others().map(|it| it.id));
        self.roster_changed.notify_one();
    }

    /// Resolves once `condition` holds.
    pub(crate) async fn until(&self, condition: impl Fn(&State) -> bool) {
        let _ = self.changes.subscribe().wait_for(|()| condition(&self.state())).await;
    }

    /// Bound only when it is needed, so that a host on SSH alone has no UDP socket.
    pub(crate) fn endpoint(&self) -> Result<Endpoint> {
        let state = &mut *self.state();
        let (listen, key) = (state.membership.listen, state.membership.members.key());
        if let Some(endpoint) = &state.endpoint {
            return Ok(endpoint.clone());
        }
        let address = listen.unwrap_or(SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)));
        Ok(state.endpoint.insert(Endpoint::bind(address, &key, listen.is_some())?).clone())
    }

    /// Makes the QUIC endpoint present the current key, after a rotation.
    pub(crate) fn use_new_key(&self) -> Result<()> {
        let state = &mut *self.state();
        let key = state.membership.members.key();
        state.endpoint.as_mut().map_or(Ok(()), |endpoint| endpoint.change_key(&key))
    }

    /// Counts a frame against its host's limits.
    pub(crate) fn meter(&self, host: HostId, bytes: usize) -> Result<()> {
        self.state().gate.admit(host, bytes, &self.settings.current().peers, Instant::now())
    }

    pub(crate) fn note_drop(&self, error: &Error) {
        tracing::debug!(%error, "a frame was refused");
        self.state().gate.note(error);
    }

    /// Keeps the outcome of a duty's latest attempt, for `amp mesh ls`.
    pub(crate) fn note_attempt(&self, duty: Duty, outcome: Result<()>) {
        let problems = &mut self.state().problems;
        match outcome {
            Ok(()) => drop(problems.remove(&duty)),
            Err(error) => {
                if problems.get(&duty) != Some(&error) {
                    tracing::info!(?duty, %error, "trying again");
                }
                problems.insert(duty, error);
            }
        }
    }

    pub(crate) async fn tell_mailboxes(&self) {
        let reachable = std::mem::take(&mut self.state().newly_reachable);
        let membership = self.membership();
        let members = &membership.members;
        let names = members.others().map(|it| (&it.name, &it.id)).chain(members.former_names());
        let hosts =
            Vec::from_iter(names.filter(|it| reachable.contains(it.1)).map(|it| it.0.clone()));
        let tell = async |name: Name| {
            let mut mailbox = Client::impatient(&self.home, &name);
            within(MAILBOX_ANSWERS_WITHIN, mailbox.mesh_changed(&hosts)).await
        };
        join_all(Directory(&self.home).names().into_iter().map(tell)).await;
    }

    pub(crate) async fn close(&self) {
        let endpoint = self.state().endpoint.take();
        self.state().neighbours.iter().for_each(|neighbour| neighbour.channel.close());
        if let Some(endpoint) = endpoint {
            endpoint.close().await;
        }
    }
}

impl State {
    /// Why members turn this host away, if it has no link to any.
    pub(crate) fn refusal(&self) -> Option<Error> {
        let refused = self.problems.values().find(|it| it.code == ErrorCode::NotAllowed);
        let error = err!(NotAllowed, "the mesh turns this host away: {}", refused?.message);
        let hint = "run `amp mesh leave`, and join with a new ticket";
        self.neighbours.is_empty().then(|| error.hint(hint))
    }

    /// The best link to `host`: QUIC rather than SSH, and then the newest.
    pub(crate) fn neighbour(&self, host: HostId) -> Option<&Neighbour> {
        let links = self.neighbours.iter().filter(|it| it.host == host);
        links.max_by_key(|it| it.route == Route::Direct)
    }

    pub(crate) fn link_towards(&self, host: HostId) -> Option<Channel> {
        Some(self.neighbour(*self.table.get(&host)?.first()?)?.channel.clone())
    }

    /// The NATS session, if both we and `host` use NATS.
    pub(crate) fn nats_for(&self, host: HostId) -> Option<nats::Session> {
        self.membership.members.get(host).filter(|it| it.uses_nats)?;
        self.nats.clone()
    }
}

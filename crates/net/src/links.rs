//! Links between brokers: who is at the other end, and the heartbeat with records and paths.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use amp_mesh_link::{Channel, Frame, response, within};
use amp_mesh_protocol::{
    Error, ErrorCode, FrameKind, HostId, HostRecord, MessageId, PublicKey, Result, Signed, err,
    limits,
};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::api::Route;
use crate::node::{Duty, Neighbour, Node};
use crate::routes::Path;
use crate::{Editions, unreachable};

/// Both hosts may dial, and there may be an SSH link too. A further link closes the oldest.
const LINKS_PER_HOST: usize = 3;

/// Together with `ANSWER_WITHIN`, this bounds how long a dead link passes for a live one.
const BEAT_EVERY: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// Lets changes that come together travel together.
const GATHER_FOR: Duration = Duration::from_millis(5);

const LOOK_UP_WITHIN: Duration = Duration::from_secs(3);

/// What is said on a link itself, as opposed to the parcels that pass over it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Talk {
    /// Sent first by the host that dialled, and answered with the other host's greeting.
    Greet(Greeting),
    /// Answered with the editions of all the records that the other now has.
    Beat { records: Vec<Signed<HostRecord>>, paths: Vec<Path> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    /// The sender's own record comes first.
    pub records: Vec<Signed<HostRecord>>,
    pub boot: MessageId,
    /// The secret of a ticket, from a host that is not a member yet.
    pub secret: Option<MessageId>,
}

/// Why we believe that the other end is who it says.
#[derive(Clone, Copy)]
pub(crate) enum Proof {
    Key(PublicKey),
    /// SSH has let the peer in as our user. If we dialled, this names the host that we expect.
    Ssh(Option<HostId>),
}

struct Session {
    node: Arc<Node>,
    channel: Channel,
    proof: Proof,
    dialled: bool,
    peer: OnceLock<HostId>,
    greeted: Notify,
}

pub(crate) async fn listen(node: &Arc<Node>) -> Result<Infallible> {
    let (endpoint, mut sessions) = (node.endpoint()?, JoinSet::new());
    node.note_attempt(Duty::Listen, Ok(()));
    loop {
        tokio::select! {
            Some(_) = sessions.join_next() => {}
            incoming = endpoint.accept() => {
                let node = node.clone();
                sessions.spawn(async move {
                    let (channel, key) = incoming.establish().await.inspect_err(|it| node.note_drop(it))?;
                    attend(&node, channel, Proof::Key(key), None).await
                });
            }
        }
    }
}

pub(crate) async fn dial(node: &Arc<Node>, host: HostId) -> Result<Infallible> {
    let is_linked = |it: &Neighbour| (it.host, it.route) == (host, Route::Direct);
    node.until(|state| !state.neighbours.iter().any(is_linked)).await;
    let addresses =
        node.membership().members.get(host).map(|it| it.addresses.clone()).unwrap_or_default();
    let addresses = look_up(&addresses).await;
    // The host may have a new key that only its greeting will prove, so unknown keys pass here. The
    // keys of other members do not, since one of them may have the same private address.
    let membership = node.membership();
    let is_anothers = move |key| {
        let all = membership.members.others().chain([membership.members.own()]);
        all.filter(|it| it.id != host).any(|it| it.keyring.current(it.id) == key)
    };
    let (channel, key) = node.endpoint()?.dial(&addresses, move |key| !is_anothers(key)).await?;
    attend(node, channel, Proof::Key(key), Some(Duty::Dial(host))).await
}

pub(crate) async fn look_up(addresses: &[String]) -> Vec<SocketAddr> {
    let one = async |address: &String| {
        let found = tokio::time::timeout(LOOK_UP_WITHIN, tokio::net::lookup_host(address)).await;
        Vec::from_iter(found.into_iter().flatten().flatten().take(4))
    };
    join_all(addresses.iter().map(one)).await.concat()
}

pub(crate) async fn greet(channel: &Channel, greeting: Greeting) -> Result<Greeting> {
    say(channel, &Talk::Greet(greeting)).await
}

async fn say<T: DeserializeOwned>(channel: &Channel, talk: &Talk) -> Result<T> {
    within(ANSWER_WITHIN, channel.ask(&Frame::json(FrameKind::REQUEST, talk))).await?.parse_json()
}

/// Runs a link to its end. The side whose `duty` it was to open it speaks first.
pub(crate) async fn attend(
    node: &Arc<Node>,
    channel: Channel,
    proof: Proof,
    duty: Option<Duty>,
) -> Result<Infallible> {
    let session = Arc::new(Session {
        node: node.clone(),
        channel: channel.clone(),
        proof,
        dialled: duty.is_some(),
        peer: OnceLock::new(),
        greeted: Notify::new(),
    });
    let _guard = LinkGuard(session.clone());
    let talk = async {
        match duty {
            Some(duty) => {
                session.meet(&greet(&channel, session.greeting()).await?)?;
                session.node.note_attempt(duty, Ok(()));
            }
            None => {
                let greeted = tokio::time::timeout(ANSWER_WITHIN, session.greeted.notified()).await;
                greeted.map_err(|_| unreachable("no greeting came"))?;
            }
        }
        session.beat().await
    };
    let answering = session.clone();
    tokio::select! {
        ended = talk => ended,
        error = channel.serve(move |frame| answering.clone().answer(frame)) => Err(error),
    }
}

/// Closes a link and removes it from the routes, however its session ends.
struct LinkGuard(Arc<Session>);

impl Drop for LinkGuard {
    fn drop(&mut self) {
        let Session { node, channel, peer, .. } = &*self.0;
        channel.close();
        let Some(&host) = peer.get() else { return };
        node.reroute(|state| {
            state.neighbours.retain(|it| !it.channel.is(channel));
            if state.neighbours.iter().all(|it| it.host != host) {
                state.routes.on_lost(host);
            }
        });
        node.changes.send_replace(());
    }
}

impl Session {
    fn greeting(&self) -> Greeting {
        let records = self.node.membership().members.credentials();
        Greeting { records, boot: self.node.boot, secret: None }
    }

    /// Registers the link, if the greeting is from a member and matches the link's proof.
    fn meet(&self, Greeting { records, boot, secret }: &Greeting) -> Result<()> {
        let Self { node, channel, .. } = self;
        let signed = records.first().ok_or_else(|| err!(Malformed, "a greeting is empty"))?;
        let claimed = signed.unverified()?;
        let proves = |record: &HostRecord| match self.proof {
            Proof::Key(key) if record.keyring.current(record.id) == key => Ok(Route::Direct),
            Proof::Ssh(expected) if expected.is_none_or(|id| id == record.id) => Ok(Route::Ssh),
            _ => Err(err!(BadSignature, "another host answers than the one that was expected")),
        };
        proves(&claimed)?;
        if let Some(secret) = secret {
            node.update(|membership, now| membership.redeem(*secret, signed, now))?;
        }
        let (refusals, membership) = (node.learn(records)?, node.membership());
        let record = membership.members.get(claimed.id).ok_or_else(|| {
            refusals.into_iter().next().unwrap_or(err!(Conflict, "two hosts have one identity"))
        })?;
        let neighbour = Neighbour {
            host: record.id,
            channel: channel.clone(),
            route: proves(record)?,
            key: if let Proof::Key(key) = self.proof { Some(key) } else { None },
            boot: *boot,
        };
        self.peer.set(record.id).map_err(|_| err!(Malformed, "a second greeting came"))?;
        channel.admit();
        node.reroute(|state| {
            let theirs = state.neighbours.iter().rev().filter(|it| it.host == record.id);
            let outdated = theirs
                .enumerate()
                .filter(|(newer, it)| it.boot != *boot || newer + 1 >= LINKS_PER_HOST);
            outdated.for_each(|(_, it)| it.channel.close());
            state.neighbours.push(neighbour);
            state.routes.on_link(record.id);
        });
        node.changes.send_replace(());
        self.greeted.notify_one();
        Ok(())
    }

    async fn answer(self: Arc<Self>, frame: Result<Frame>) -> Result<Frame> {
        self.respond(frame).await.inspect_err(|error| self.node.note_drop(error))
    }

    async fn respond(&self, frame: Result<Frame>) -> Result<Frame> {
        let (node, frame) = (&self.node, frame?);
        let Some(&host) = self.peer.get() else {
            let talk =
                (frame.kind == FrameKind::REQUEST).then(|| frame.parse_json()).transpose()?;
            let Some(Talk::Greet(greeting)) = talk else {
                // If we dialled, this frame may have overtaken the answer to our greeting.
                let code = if self.dialled { ErrorCode::Busy } else { ErrorCode::NotAllowed };
                return Err(Error::new(code, "no greeting has come yet"));
            };
            return self.meet(&greeting).and_then(|()| response(self.greeting()));
        };
        node.meter(host, frame.payload.len())?;
        match frame.kind {
            FrameKind::PARCEL => return node.on_parcel(Some(host), &frame).await,
            FrameKind::FORWARD => return node.deliver(host, &frame).await,
            _ => {}
        }
        let Talk::Beat { records, paths } = frame.of_kind(FrameKind::REQUEST)?.parse_json()? else {
            return Err(err!(Malformed, "a second greeting came"));
        };
        // `NotAllowed` is not counted: the sender may not have heard of a revocation yet.
        for refusal in node.learn(&records)?.iter().filter(|it| it.code != ErrorCode::NotAllowed) {
            node.note_drop(refusal);
        }
        node.reroute(|state| state.routes.on_paths(host, paths));
        response(node.membership().members.editions())
    }

    async fn beat(&self) -> Result<Infallible> {
        let (mut changes, mut theirs) = (self.node.changes.subscribe(), None::<Editions>);
        let mut told = None;
        loop {
            let (membership, mut room) = (self.node.membership(), limits::BATCH_BYTES as isize);
            let mut records =
                Vec::from_iter(theirs.iter().flat_map(|it| membership.members.news_for(it)));
            records.retain(|record| {
                room -= record.size() as isize;
                room >= 0
            });
            let paths = Vec::from_iter(self.node.state().table.values().cloned());
            if !records.is_empty() || told.as_ref() != Some(&paths) {
                let beat = Talk::Beat { records, paths: paths.clone() };
                let editions = match say(&self.channel, &beat).await {
                    Err(error) if error.code == ErrorCode::Busy => None,
                    other => Some(other?),
                };
                told = editions.is_some().then_some(paths);
                if editions.is_some() && std::mem::replace(&mut theirs, editions) != theirs {
                    continue;
                }
            }
            let pause = if told.is_some() { BEAT_EVERY } else { 20 * GATHER_FOR };
            match tokio::time::timeout(pause, changes.changed()).await {
                Ok(_) => tokio::time::sleep(GATHER_FOR).await,
                Err(_) => told = None,
            }
        }
    }
}

//! NATS JetStream as a place to leave parcels: one stream for the mesh, a durable consumer for each
//! host, and the hosts' records in a key-value bucket.

mod connect;
mod directory;
mod parked;
mod pieces;
mod session;
mod streams;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use amp_mesh_link::Frame;
use amp_mesh_protocol::{FrameKind, Result};
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(crate) use self::session::Session;
use self::session::failed;
use crate::api::NatsSettings;
use crate::node::{Duty, Node};
use crate::unreachable;

const CONNECT_WITHIN: Duration = Duration::from_secs(15);

const CALLS: usize = 32;
const NODES: usize = 16;

/// Keeps the settings only if they work.
pub(crate) async fn configure(node: &Node, settings: Option<NatsSettings>) -> Result<()> {
    if let Some(settings) = &settings {
        let hint = "check that the server runs with JetStream, and that this account may have two more streams and a consumer for each host; a cluster of fewer than three needs --replicas";
        let opened = connect::open(node, settings, &[]).await;
        opened.map_err(|error| if error.hint.is_some() { error } else { error.hint(hint) })?;
    }
    let wanted = settings.is_some();
    node.amend(|membership, now| {
        (membership.nats, membership.nats_nodes) = (settings, Vec::new());
        membership.describe(&node.home, now);
    })?;
    let applied = node.until(|state| state.nats.is_some() == wanted);
    let _ = tokio::time::timeout(CONNECT_WITHIN, applied).await;
    Ok(())
}

pub(crate) async fn keep(node: &Arc<Node>) -> Result<Infallible> {
    let settings =
        node.membership().nats.clone().ok_or_else(|| unreachable("NATS is turned off"))?;
    let (session, consumer, directory) =
        connect::open(node, &settings, &node.membership().nats_nodes).await?;
    // The cluster's nodes are stored, in case the one that the user has named goes away.
    let nodes = BTreeSet::from_iter(session.client.server_info().connect_urls).into_iter();
    node.amend(|membership, _| membership.nats_nodes = nodes.take(NODES).collect())?;
    let _joined = Joined::new(node, session.clone());
    let since = directory.stream.cached_info().created.unix_timestamp_nanos();
    let earlier = node.state().nats_since.replace(since);
    if earlier.is_some_and(|earlier| earlier != since) {
        node.repost();
    }
    let informed = Notify::new();
    let fetching = async {
        // Keys may have been rotated, and hosts revoked, since the mail was left.
        informed.notified().await;
        parked::fetch(node, &consumer).await
    };
    tokio::select! {
        ended = directory::publish_record(node, &directory) => ended,
        ended = directory::follow(node, &session, &directory, &informed) => ended,
        ended = fetching => ended,
        ended = answer_calls(node, &session) => ended,
        () = node.until(|state| state.membership.nats.as_ref() != Some(&settings)) => Err(failed("the settings have changed")),
    }
}

/// Offers the session to the rest of the node for as long as it lives.
struct Joined<'a>(&'a Node);

impl<'a> Joined<'a> {
    fn new(node: &'a Node, session: Session) -> Self {
        node.state().nats = Some(session);
        node.note_attempt(Duty::Nats, Ok(()));
        node.changes.send_replace(());
        Self(node)
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        self.0.state().nats = None;
        self.0.changes.send_replace(());
    }
}

async fn answer_calls(node: &Arc<Node>, session: &Session) -> Result<Infallible> {
    let subject = format!("{}.call.{}", session.prefix, node.id);
    let mut requests = session.client.subscribe(subject).await.map_err(failed)?;
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = calls.join_next() => {}
            request = requests.next(), if calls.len() < CALLS => {
                let request = request.ok_or_else(|| failed("the connection has closed"))?;
                let (node, client) = (node.clone(), session.client.clone());
                calls.spawn(async move {
                    let parcel = Frame { kind: FrameKind::PARCEL, payload: request.payload.into() };
                    let answer = node.on_parcel(None, &parcel).await.inspect_err(|it| node.note_drop(it)).ok()?;
                    // An empty answer says that the real one does not fit.
                    let payload = Some(answer.payload).filter(|it| it.len() <= client.max_payload());
                    client.publish(request.reply?, payload.unwrap_or_default().into()).await.ok()
                });
            }
        }
    }
}

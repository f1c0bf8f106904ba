//! The broker's handle on its mesh, which it may not have yet.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use amp_mesh_host::{Home, files};
use amp_mesh_link::{Channel, Endpoint, Frame, Listener};
use amp_mesh_mailbox::status_feed::StatusFeed;
use amp_mesh_mailbox::{Answer, Carrier, locked};
use amp_mesh_protocol::{PublicKey, Result, Timestamp, err};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use crate::links::{self, Proof};
use crate::membership::Membership;
use crate::node::Node;

/// The most incoming SSH links. Further ones wait in the socket's backlog.
const PIPES: usize = 256;

/// A socket that we have let go stays bound until its connections have wound down.
const PORT_FREE_WITHIN: Duration = Duration::from_secs(8);

pub struct Mesh {
    pub(crate) home: Home,
    pub(crate) status_feed: Arc<StatusFeed>,
    running: Mutex<Option<(Arc<Node>, JoinHandle<Infallible>)>>,
    has_started: Notify,
    released_at: Mutex<Option<Instant>>,
    /// Held while this host joins or leaves.
    pub(crate) deciding: tokio::sync::Mutex<()>,
}

impl Mesh {
    pub fn new(home: &Home, status_feed: Arc<StatusFeed>) -> Self {
        let (running, has_started, released_at, deciding) = Default::default();
        Self { home: home.clone(), status_feed, running, has_started, released_at, deciding }
    }

    /// Takes up the membership that is on file, and answers the links that come in over SSH.
    pub async fn run(&self, pipe: Listener) -> Infallible {
        if let Err(error) = self.node_if_any() {
            tracing::error!(%error, "cannot take part in the mesh");
        }
        let mut sessions = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = sessions.join_next() => {}
                accepted = pipe.accept_raw(), if sessions.len() < PIPES => match (accepted, self.node()) {
                    (Ok(stream), Ok(node)) => drop(sessions.spawn(async move {
                        links::attend(&node, Channel::over_stream(stream).await?, Proof::Ssh(None), None).await
                    })),
                    _ => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    /// Resolves once this host is in a mesh. Only one task may wait on this at a time.
    pub async fn joined(&self) {
        while self.started().is_none() {
            self.has_started.notified().await;
        }
    }

    /// A mailbox has come, gone or changed hands.
    pub fn on_directory_change(&self) {
        if let Some(Err(error)) = self.started().map(|node| node.describe()) {
            tracing::warn!(%error, "other hosts do not hear of a change yet");
        }
    }

    pub async fn close(&self) {
        let running = locked(&self.running).take();
        if let Some((node, task)) = running {
            node.close().await;
            task.abort();
            let _ = task.await;
        }
    }

    pub(crate) fn note_release(&self) {
        *locked(&self.released_at) = Some(Instant::now());
    }

    pub(crate) fn may_still_hold_a_port(&self) -> bool {
        locked(&self.released_at).is_some_and(|at| at.elapsed() < PORT_FREE_WITHIN)
    }

    fn started(&self) -> Option<Arc<Node>> {
        locked(&self.running).as_ref().map(|(node, _)| node.clone())
    }

    /// Starts the node from the membership file if need be. A damaged file is read again each time.
    pub(crate) fn node_if_any(&self) -> Result<Option<Arc<Node>>> {
        match self.started() {
            Some(node) => Ok(Some(node)),
            None => Membership::load(&self.home)?.map(|it| self.start(it, None)).transpose(),
        }
    }

    pub(crate) fn node(&self) -> Result<Arc<Node>> {
        self.node_if_any()?.ok_or_else(|| {
            err!(Conflict, "this host is in no mesh")
                .hint("`amp mesh init --name NAME` founds one, and `amp mesh join` joins one")
        })
    }

    pub(crate) fn start(
        &self,
        mut membership: Membership,
        endpoint: Option<Endpoint>,
    ) -> Result<Arc<Node>> {
        membership.describe(&self.home, Timestamp::now());
        membership.save(&self.home)?;
        let node = Arc::new(Node::new(self, membership, endpoint));
        *locked(&self.running) = Some((node.clone(), tokio::spawn(node.clone().run())));
        self.has_started.notify_one();
        Ok(node)
    }

    pub(crate) async fn leave(&self) -> Result<()> {
        let node = self.started();
        // The file goes before anything is awaited, so that nothing can start the node again.
        files::remove(&self.home.membership())?;
        self.close().await;
        files::remove(&self.home.membership())?;
        files::remove(&self.home.roster())?;
        if let Some(node) = node {
            self.note_release();
            node.tell_mailboxes().await;
        }
        Ok(())
    }
}

impl Carrier for Mesh {
    fn carry<'a>(&'a self, to: PublicKey, frame: &'a Frame) -> Answer<'a> {
        Box::pin(async move { self.node()?.carry(to, frame).await })
    }
}

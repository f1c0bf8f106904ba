//! The broker's requests and its life.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, Listener, response};
use amp_mesh_mailbox::census::Census;
use amp_mesh_mailbox::host::{Directory, Door, Home, Lock, Settings, files};
use amp_mesh_mailbox::{Carrier, Client, Forward, Info, attachments};
use amp_mesh_net::Mesh;
use amp_mesh_protocol::frame::FrameKind;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result, Timestamp};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::api::Request;
use crate::feed::Feed;
use crate::keeper::{self, Keeper};
use crate::{population, standby, upgrade, web};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// How often the broker checks that its home still exists.
const HOME_CHECK: Duration = Duration::from_secs(3);

/// How long a removal waits for the senders of the doomed mail to hear of it.
const FAREWELL: Duration = Duration::from_secs(5);

/// Lets the answer to `down` leave before the process does.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub struct Broker {
    shared: Arc<Shared>,
    listener: Listener,
    pipe: Listener,
    _lock: Lock,
}

/// Whether a broker that has ended is to start the next, since there may be no sidecar to do so.
#[must_use]
#[derive(PartialEq)]
pub enum Successor {
    None,
    Wanted,
}

struct Shared {
    home: Home,
    feed: Feed,
    census: Arc<Census>,
    mesh: Arc<Mesh>,
    epoch: Instant,
    /// Held while the directory changes, never while an agent is waited for.
    keepers: Mutex<BTreeMap<Name, Keeper>>,
    web_turned_on: Notify,
    down: Notify,
}

impl Broker {
    /// Becomes the broker of `home` and starts to listen. `None` if there is one.
    pub fn open(home: &Home) -> Result<Option<Self>> {
        home.prepare()?;
        let Some(lock) = Lock::try_take(&home.broker_lock())? else { return Ok(None) };
        if home.down_marker().exists() {
            return Ok(None);
        }
        if !home.mailbox(&Name::me()).path().exists() {
            Directory(home).create(&Name::me(), false, None)?;
        }
        let census = Census::new(home);
        let shared = Arc::new(Shared {
            home: home.clone(),
            feed: Feed::new(home),
            mesh: Arc::new(Mesh::new(home, census.clone())),
            census,
            epoch: Instant::now(),
            keepers: Mutex::default(),
            web_turned_on: Notify::new(),
            down: Notify::new(),
        });
        let (pipe, listener) =
            (Listener::bind(&home.pipe_socket())?, Listener::bind(&home.broker_socket())?);
        Ok(Some(Self { shared, listener, pipe, _lock: lock }))
    }

    /// Serves until `amp down`, until the home is deleted, until `interrupted`, or until an upgrade.
    /// The last two leave the sidecars running.
    pub async fn run(self, interrupted: impl Future<Output = ()>) -> Successor {
        let shared = self.shared;
        tracing::info!(pid = std::process::id(), "the broker is up");
        let mut names = Directory(&shared.home).names();
        // Whoever has started us most likely waits for that one.
        names.sort_by_key(|name| !name.is_me());
        for name in names {
            shared.reassign(&name, |_| Ok(())).await.ok();
        }
        let answer = {
            let shared = shared.clone();
            move |frame| shared.clone().answer(frame)
        };
        let down = async {
            shared.down.notified().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        let successor = tokio::select! {
            never = amp_mesh_link::serve(self.listener, answer) => match never {},
            never = shared.mesh.run(self.pipe) => match never {},
            never = standby::keep(&shared.home, &shared.mesh) => match never {},
            never = web::keep(&shared.home, &shared.web_turned_on) => match never {},
            never = shared.census.clone().run() => match never {},
            never = shared.prune() => match never {},
            never = upgrade::roll_over(&shared.home) => match never {},
            () = upgrade::installed(&shared.home) => Successor::Wanted,
            () = shared.home_deleted() => Successor::None,
            () = down => Successor::None,
            () = interrupted => Successor::None,
        };
        shared.dismiss_all().await;
        shared.mesh.close().await;
        tracing::info!("the broker is down");
        successor
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, frame: Frame) -> Result<Frame> {
        if frame.kind == FrameKind::FORWARD {
            let forward = Forward::of(&frame)?;
            return self.mesh.carry(forward.to, &forward.into_frame()).await;
        }
        let feed = &self.feed;
        match frame.of_kind(FrameKind::REQUEST)?.parse_json()? {
            Request::Info => response(Info::of_this_process()),
            Request::Find { prefix } => response(feed.find(prefix).await?),
            Request::Log { filter, last, after } => response(feed.log(filter, last, after).await?),
            Request::LatestChange => response(feed.latest_change().await?),
            Request::Follow { filter, after } => response(feed.follow(filter, after).await?),
            Request::Kin { roots } => response(feed.kin(roots).await?),
            Request::Tally => response(feed.tally().await?),
            Request::Census { after } => response(self.census.roll(after, Census::HEARTBEAT).await),
            Request::Register { name, raw, parent } => {
                finish(self.register(name, raw, parent)).await
            }
            Request::OpenDoor { name, door } => finish(self.open_door(name, door)).await,
            Request::TendWeb => {
                self.web_turned_on.notify_one();
                response(())
            }
            Request::Tend { name } => {
                response(self.keepers.lock().await.get(&name).map(Keeper::tend))
            }
            Request::FoundTeam => finish(self.found_team()).await,
            Request::Mesh(request) => {
                let mesh = self.mesh.clone();
                to_the_end(async move { mesh.answer(request).await }).await
            }
            Request::Rotate { name, at_once } => finish(self.rotate(name, at_once)).await,
            Request::Start { name } => finish(self.start(name)).await,
            Request::Stop { name } => finish(self.stop(name)).await,
            Request::Remove { name } => finish(self.remove(name)).await,
            Request::Lend { name } => finish(self.lend(name)).await,
            Request::Admit { name } => finish(self.admit(name)).await,
            Request::Down => finish(self.shut_down()).await,
        }
    }

    /// Makes a `change` to the directory while the broker holds nothing of that mailbox, then
    /// gives it the keeper that it needs now.
    async fn reassign(&self, name: &Name, change: impl FnOnce(&Home) -> Result<()>) -> Result<()> {
        let mut keepers = self.keepers.lock().await;
        if let Some(keeper) = keepers.remove(name) {
            keeper.dismiss().await;
        }
        let changed = change(&self.home);
        if self.home.mailbox(name).path().exists() {
            let (home, feed) = (self.home.clone(), self.feed.clone());
            keepers.insert(
                name.clone(),
                Keeper::start(home, name.clone(), feed, self.mesh.clone(), self.epoch),
            );
        }
        self.mesh.on_directory_change();
        self.census.on_directory_change();
        changed
    }

    async fn register(
        self: Arc<Self>,
        name: Name,
        raw: bool,
        parent: Option<Address>,
    ) -> Result<()> {
        name.require_agent()?;
        // Nothing is awaited between counting and creating, so the limits hold in any race.
        let lineage =
            parent.map(|parent| population::admit_child(&self.home, &parent)).transpose()?;
        Directory(&self.home).create(&name, raw, lineage)?;
        tracing::info!(%name, "registered");
        self.reassign(&name, |_| Ok(())).await
    }

    async fn open_door(self: Arc<Self>, name: Name, door: Door) -> Result<()> {
        name.require_agent()?;
        Directory(&self.home).create_door(&name, door)?;
        tracing::info!(%name, "opened a door");
        self.reassign(&name, |_| Ok(())).await
    }

    async fn found_team(self: Arc<Self>) -> Result<()> {
        let name = Name::team();
        if !self.home.mailbox(&name).path().exists() {
            Directory(&self.home).create(&name, false, None)?;
            self.reassign(&name, |_| Ok(())).await?;
        }
        self.await_owner(&name).await.inspect(|()| self.mesh.on_directory_change())
    }

    async fn start(self: Arc<Self>, name: Name) -> Result<()> {
        name.require_agent()?;
        let directory = Directory(&self.home);
        directory.secret_key(&directory.card(&name)?)?;
        let marker = self.home.mailbox(&name).running_marker();
        self.reassign(&name, |_| files::touch(&marker).and_then(|()| files::sync_parent(&marker)))
            .await?;
        // By now its sidecar has a port.
        self.await_owner(&name).await.inspect(|()| self.mesh.on_directory_change())
    }

    /// The old key lasts as long as any mail that it has signed, or signs before its owner has gone.
    async fn rotate(self: Arc<Self>, name: Name, at_once: bool) -> Result<()> {
        let soon = Timestamp::now() + Settings::new(&self.home).current().mail.ttl;
        let last = Client::new(&self.home, &name).last_deadline().await?.unwrap_or(soon);
        let until = if at_once { Timestamp(1) } else { last.max(soon) };
        self.reassign(&name, |home| Directory(home).rotate(&name, until)).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        self.await_owner(&name).await
    }

    async fn stop(self: Arc<Self>, name: Name) -> Result<()> {
        name.require_agent()?;
        self.reassign(&name, |home| files::remove(&home.mailbox(&name).running_marker())).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        Ok(())
    }

    async fn lend(self: Arc<Self>, name: Name) -> Result<()> {
        let _ = timeout(FAREWELL, self.feed.catch_up_with(&name)).await;
        self.reassign(&name, |_| Ok(())).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        Ok(())
    }

    async fn admit(self: Arc<Self>, name: Name) -> Result<()> {
        name.require_agent()?;
        tracing::info!(%name, "importing");
        self.reassign(&name, |home| Directory(home).admit(&name)).await
    }

    async fn await_owner(&self, name: &Name) -> Result<()> {
        if keeper::answers(&self.home, name).await {
            return Ok(());
        }
        Err(Error::new(ErrorCode::Other, format!("the sidecar of \"{name}\" does not start"))
            .hint(format!("its log is in {}", self.home.logs().display())))
    }

    async fn remove(self: Arc<Self>, name: Name) -> Result<()> {
        self.clone().stop(name.clone()).await?;
        // A damaged mailbox can tell nobody anything, and must be removable all the same.
        // The mail of one that is lent has not failed: it has been exported.
        let directory = Directory(&self.home);
        if directory.card(&name).and_then(|card| directory.secret_key(&card)).is_ok()
            && !keeper::is_lent(&self.home, &name)
        {
            let farewell = async {
                Client::new(&self.home, &name).fail_pending().await?;
                self.feed.catch_up_with(&name).await
            };
            let _ = timeout(FAREWELL, farewell).await;
        }
        tracing::info!(%name, "removing");
        // A gateway's keeper would start its process again.
        if let Some(keeper) = self.keepers.lock().await.remove(&name) {
            keeper.dismiss().await;
        }
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        self.reassign(&name, |home| match home.mailbox(&name).path().exists() {
            true => Directory(home).remove(&name),
            false => Ok(()),
        })
        .await
    }

    async fn shut_down(self: Arc<Self>) -> Result<()> {
        let mut names = Directory(&self.home).names();
        names.retain(|name| !name.is_me());
        for name in &names {
            files::remove(&self.home.mailbox(name).running_marker())?;
        }
        // Without the marker, only a command that is still waiting could start another broker.
        files::touch(&self.home.down_marker()).ok();
        self.dismiss_all().await;
        standby::end(&self.home).await;
        web::end(&self.home).await;
        keeper::end_foremen(&self.home, &names).await;
        keeper::end_sidecars(&self.home, &names).await;
        self.down.notify_one();
        Ok(())
    }

    async fn dismiss_all(&self) {
        for keeper in std::mem::take(&mut *self.keepers.lock().await).into_values() {
            keeper.dismiss().await;
        }
    }

    async fn prune(&self) -> Infallible {
        let settings = Settings::new(&self.home);
        loop {
            if let Some(config) = settings.certain() {
                let before = Timestamp::now() - config.mail.history;
                attachments::prune(&self.home, before);
                if let Err(error) = self.feed.prune(before).await {
                    tracing::warn!(%error, "cannot prune the index");
                }
            }
            tokio::time::sleep(settings.current().mail.history.clamp(HOME_CHECK, PRUNE_EVERY))
                .await;
        }
    }

    /// Otherwise every scratch home would leave a broker behind.
    async fn home_deleted(&self) {
        while Lock::holder(&self.home.broker_lock()).map_or_else(
            || self.home.broker_lock().exists(),
            |holder| holder.pid == std::process::id(),
        ) {
            tokio::time::sleep(HOME_CHECK).await;
        }
    }
}

async fn finish(change: impl Future<Output = Result<()>> + Send + 'static) -> Result<Frame> {
    response(to_the_end(change).await?)
}

/// Runs a change to its end, even if the client that asked for it goes away.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(change)
        .await
        .map_err(|_| Error::new(ErrorCode::Unreachable, "the broker was cut short"))?
}

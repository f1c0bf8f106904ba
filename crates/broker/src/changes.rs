//! The broker's changes to the directory, and to who owns each mailbox.

use std::sync::Arc;
use std::time::Duration;

use amp_mesh_host::{Directory, Home, Outsider, Settings, files};
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result, Timestamp};
use tokio::time::timeout;

use crate::broker::Shared;
use crate::keeper::{self, Keeper};
use crate::{population, standby, web};

/// How long a removal waits for the senders of the doomed mail to hear of it.
const FAREWELL: Duration = Duration::from_secs(5);

impl Shared {
    /// Makes a `change` to the directory while the broker holds nothing of that mailbox, then
    /// gives it the keeper that it needs now.
    pub(crate) async fn reassign(
        &self,
        name: &Name,
        change: impl FnOnce(&Home) -> Result<()>,
    ) -> Result<()> {
        let mut keepers = self.keepers.lock().await;
        if let Some(keeper) = keepers.remove(name) {
            keeper.dismiss().await;
        }
        let changed = change(&self.home);
        if !Directory(&self.home).lacks(name) {
            let (home, feed) = (self.home.clone(), self.feed.clone());
            keepers.insert(
                name.clone(),
                Keeper::start(home, name.clone(), feed, self.mesh.clone(), self.epoch),
            );
        }
        self.mesh.on_directory_change();
        self.status_feed.on_directory_change();
        changed
    }

    pub(crate) async fn register(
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

    pub(crate) async fn register_outsider(
        self: Arc<Self>,
        name: Name,
        outsider: Outsider,
    ) -> Result<()> {
        name.require_agent()?;
        Directory(&self.home).create_outsider(&name, outsider)?;
        tracing::info!(%name, "registered an outsider");
        self.reassign(&name, |_| Ok(())).await
    }

    pub(crate) async fn found_team(self: Arc<Self>) -> Result<()> {
        let name = Name::team();
        if !self.home.mailbox(&name).path().exists() {
            Directory(&self.home).create(&name, false, None)?;
            self.reassign(&name, |_| Ok(())).await?;
        }
        self.await_owner(&name).await.inspect(|()| self.mesh.on_directory_change())
    }

    pub(crate) async fn start(self: Arc<Self>, name: Name) -> Result<()> {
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
    pub(crate) async fn rotate(self: Arc<Self>, name: Name, at_once: bool) -> Result<()> {
        let soon = Timestamp::now() + Settings::new(&self.home).current().mail.ttl;
        let last = Client::new(&self.home, &name).last_deadline().await?.unwrap_or(soon);
        let until = if at_once { Timestamp(1) } else { last.max(soon) };
        self.reassign(&name, |home| Directory(home).rotate(&name, until)).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        self.await_owner(&name).await
    }

    pub(crate) async fn stop(self: Arc<Self>, name: Name) -> Result<()> {
        name.require_agent()?;
        self.reassign(&name, |home| files::remove(&home.mailbox(&name).running_marker())).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        Ok(())
    }

    pub(crate) async fn lend(self: Arc<Self>, name: Name) -> Result<()> {
        let _ = timeout(FAREWELL, self.feed.catch_up_with(&name)).await;
        self.reassign(&name, |_| Ok(())).await?;
        keeper::end_sidecars(&self.home, std::slice::from_ref(&name)).await;
        Ok(())
    }

    pub(crate) async fn admit(self: Arc<Self>, name: Name) -> Result<()> {
        name.require_agent()?;
        tracing::info!(%name, "importing");
        self.reassign(&name, |home| {
            let directory = Directory(home);
            directory.admit(&name)?;
            directory.set_exported(directory.card(&name)?.key, false)
        })
        .await
    }

    async fn await_owner(&self, name: &Name) -> Result<()> {
        if keeper::answers(&self.home, name).await {
            return Ok(());
        }
        Err(Error::new(ErrorCode::Other, format!("the sidecar of \"{name}\" does not start"))
            .hint(format!("its log is in {}", self.home.logs().display())))
    }

    pub(crate) async fn remove(self: Arc<Self>, name: Name) -> Result<()> {
        self.clone().stop(name.clone()).await?;
        let directory = Directory(&self.home);
        if keeper::is_lent(&self.home, &name) {
            // Its mail has not failed: it has been exported.
            directory.set_exported(directory.card(&name)?.key, true)?;
        } else if directory.card(&name).and_then(|card| directory.secret_key(&card)).is_ok() {
            // A damaged mailbox can tell nobody anything, and must be removable all the same.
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

    pub(crate) async fn shut_down(self: Arc<Self>) -> Result<()> {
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

    pub(crate) async fn dismiss_all(&self) {
        for keeper in std::mem::take(&mut *self.keepers.lock().await).into_values() {
            keeper.dismiss().await;
        }
    }
}

//! An open mailbox: the handle that its socket, its sender and its upkeep share.

use std::sync::Arc;

use amp_mesh_host::{Card, Config, Directory, Home, Lock, Settings};
use amp_mesh_protocol::{IoContext, Name, Origin, Result, Timestamp};
use tokio::sync::watch;

use crate::holdups::Holdups;
use crate::sender::SenderState;
use crate::store::{Identity, Outcome, Patterns, Quota, Snapshot, Store, Transaction};
use crate::writer::Writer;
use crate::{Pulse, StatusCell};

#[derive(Clone)]
pub struct Mailbox {
    home: Home,
    name: Name,
    status_cell: StatusCell,
    pub(crate) card: Arc<Card>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) writer: Writer,
    pub(crate) sender_state: Arc<SenderState>,
    pub(crate) holdups: Arc<Holdups>,
}

impl Mailbox {
    /// Becomes the owner of a mailbox. Returns `None` if another process owns it.
    pub fn open(home: &Home, name: &Name, patterns: Patterns) -> Result<Option<Self>> {
        let card = Directory(home).card(name)?;
        let files = home.mailbox(name);
        let Some(lock) = Lock::try_take(&files.lock())? else { return Ok(None) };
        let identity = identity(home, &card)?;
        let sender_state = Arc::new(SenderState::default());
        let settings = Arc::new(Settings::new(home));
        let writer = Writer::start(files.store(), identity, patterns, settings.clone(), lock, {
            let sender_state = sender_state.clone();
            move |peers| peers.into_iter().for_each(|peer| sender_state.tell(|it| it.on_work(peer)))
        })?;
        Ok(Some(Self {
            home: home.clone(),
            name: name.clone(),
            card: Arc::new(card),
            settings,
            writer,
            sender_state,
            status_cell: StatusCell::default(),
            holdups: Arc::new(Holdups::new(files.path().join("holdups"))),
        }))
    }

    /// Opens the store for reading when no owner can serve it. Nothing is written to the file.
    pub fn snapshot(home: &Home, name: &Name) -> Result<Store> {
        let (card, path) = (Directory(home).card(name)?, home.mailbox(name).store());
        Store::with_backend(Snapshot::of(&path).cannot("read", &path)?, identity(home, &card)?)
    }

    /// Closes the file and gives up ownership.
    pub async fn close(&self) {
        self.holdups.end_all(Timestamp::now());
        self.writer.close().await;
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.current()
    }

    pub fn pulse(&self) -> watch::Receiver<Pulse> {
        self.writer.pulse.clone()
    }

    pub fn status_cell(&self) -> &StatusCell {
        &self.status_cell
    }

    pub(crate) fn quota(&self) -> Quota {
        let mail = &self.config().mail;
        Quota { messages: mail.pending_messages, bytes: mail.pending_bytes }
    }

    /// Runs `work` on the store's thread, and returns once what it wrote is durable.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.run(work).await
    }
}

fn identity(home: &Home, card: &Card) -> Result<Identity> {
    Ok(Identity {
        party: card.party(),
        key: Directory(home).secret_key(card)?,
        origin: match &card.outsider {
            Some(_) => Origin::External,
            None if card.name.is_me() => Origin::Person,
            None => Origin::Agent,
        },
        raw: card.raw,
        outsider: card.outsider.clone(),
    })
}

//! An open mailbox: its store, its socket, its courier and its upkeep.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, Listener};
use amp_mesh_protocol::{
    AgentState, Content, Error, ErrorCode, HostId, MessageId, Name, Origin, Party, Result, Status,
    Timestamp, limits,
};
use tokio::sync::watch;

use crate::brakes::Adjustment;
use crate::holdups::{self, Holdups};
use crate::host::{Card, Config, Directory, Home, Lock, Roster, Settings, files};
use crate::postman::{self, Desk};
use crate::store::{Fault, Identity, Outcome, Patterns, Quota, Transaction};
use crate::writer::Writer;
use crate::{Beacon, Carrier, Draft, Presence, Pulse, service};

/// Timers stand still while a laptop sleeps, so the wall clock is read at least this often.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// How soon upkeep tries a broken store again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Whatever shows a mailbox's mail to its reader.
pub trait Outlet: Send + Sync + 'static {
    /// What the reader is doing now or, if `until` is not empty, once it is in one of those states.
    fn presence(
        &self,
        until: Vec<AgentState>,
        with_screen: bool,
    ) -> impl Future<Output = Result<Presence>> + Send;
}

#[derive(Clone)]
pub struct Mailbox(Arc<Shared>);

struct Shared {
    home: Home,
    name: Name,
    party: Party,
    card: Card,
    settings: Arc<Settings>,
    writer: Writer,
    desk: Arc<Desk>,
    beacon: Beacon,
    holdups: Holdups,
}

impl Mailbox {
    /// Becomes the owner of a mailbox. `None` if it has one.
    pub fn open(home: &Home, name: &Name, patterns: Patterns) -> Result<Option<Self>> {
        let card = Directory(home).card(name)?;
        let files = home.mailbox(name);
        let Some(lock) = Lock::try_take(&files.lock())? else { return Ok(None) };
        let identity = Identity {
            party: card.party(),
            key: Directory(home).secret_key(&card)?,
            origin: match &card.door {
                Some(_) => Origin::External,
                None if name.is_me() => Origin::Person,
                None => Origin::Agent,
            },
            raw: card.raw,
            door: card.door.clone(),
        };
        let (desk, settings) = (Arc::new(Desk::default()), Arc::new(Settings::new(home)));
        let writer = Writer::start(files.store(), identity, patterns, settings.clone(), lock, {
            let desk = desk.clone();
            move |peers| peers.into_iter().for_each(|peer| desk.tell(|it| it.on_work(peer)))
        })?;
        let (home, name) = (home.clone(), name.clone());
        Ok(Some(Self(Arc::new(Shared {
            home,
            name,
            party: card.party(),
            card,
            settings,
            writer,
            desk,
            beacon: Beacon::default(),
            holdups: Holdups::new(files.path().join("holdups")),
        }))))
    }

    /// Starts to listen. The returned future serves clients and peers until it is dropped.
    pub fn serve<O: Outlet>(
        &self,
        outlet: O,
        carrier: Arc<dyn Carrier>,
    ) -> Result<impl Future<Output = Infallible> + Send + use<O>> {
        let listener = Listener::bind(&self.home().mailbox(self.name()).socket())?;
        let (mailbox, outlet) = (self.clone(), Arc::new(outlet));
        let ours = carrier.clone();
        let answer =
            move |frame| service::answer(mailbox.clone(), outlet.clone(), ours.clone(), frame);
        let mailbox = self.clone();
        Ok(async move {
            tokio::select! {
                never = amp_mesh_link::serve(listener, answer) => never,
                never = postman::run(&mailbox, carrier) => never,
                never = mailbox.keep_up() => never,
                never = mailbox.0.writer.keep_checkpoints() => never,
                never = holdups::follow(&mailbox) => never,
            }
        })
    }

    /// Answers a frame from another host, which can bring mail, a receipt or part of a file.
    pub async fn answer_host(&self, host: HostId, frame: Frame) -> Result<Frame> {
        service::answer_host(self, host, frame).await
    }

    /// Settles what concerns mailboxes and hosts that are in the mesh no longer.
    pub(crate) async fn follow_roster(&self) -> Result<()> {
        let roster = Roster::load(self.home())?;
        let cards = roster.iter().flat_map(|roster| roster.cards());
        let listed: HashSet<_> = cards.map(|(_, card)| card.key).collect();
        let revoked = roster.map(|roster| roster.revoked.clone()).unwrap_or_default();
        self.transact(move |store| store.part_with(&revoked, |key| listed.contains(&key))).await
    }

    /// A pause of the whole host also holds for an agent that is made while it lasts.
    async fn follow_pause(&self) -> Result<()> {
        let is_held = !(self.name().is_me() || self.0.card.is_gateway());
        match files::read_json(&self.home().pause_marker())?.filter(|_| is_held) {
            Some(since) => {
                self.transact(move |it| it.adjust_brakes(Adjustment::Pause(since))).await
            }
            None => Ok(()),
        }
    }

    async fn report_brake(&self) -> Result<()> {
        let person = Directory(self.home()).card(&Name::me())?.party();
        self.transact(move |store| store.report_brake(&person)).await
    }

    /// Closes the file and gives up ownership.
    pub async fn close(&self) {
        self.0.holdups.end_all(Timestamp::now());
        self.0.writer.close().await;
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.settings.current()
    }

    pub fn pulse(&self) -> watch::Receiver<Pulse> {
        self.0.writer.pulse.clone()
    }

    pub fn beacon(&self) -> &Beacon {
        &self.0.beacon
    }

    pub(crate) fn holdups(&self) -> &Holdups {
        &self.0.holdups
    }

    pub(crate) fn party(&self) -> &Party {
        &self.0.party
    }

    pub(crate) fn desk(&self) -> &Desk {
        &self.0.desk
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
        self.0.writer.run(work).await
    }

    /// Queues the drafts in one commit. Each is accepted or refused by itself.
    pub async fn send(&self, drafts: Vec<Draft>) -> Result<Vec<Result<(MessageId, Status)>>> {
        let (config, quota) = (self.config(), self.quota());
        let mut recipient: Option<(_, Result<Card>)> = None;
        let mut vetted = Vec::with_capacity(drafts.len());
        for mut draft in drafts {
            // Most batches have one recipient, whose card is then read once.
            recipient.take_if(|(address, _)| *address != draft.to);
            let (_, card) = recipient
                .get_or_insert_with(|| (draft.to.clone(), Directory(self.home()).find(&draft.to)));
            draft.ttl.get_or_insert(config.mail.ttl);
            vetted.push(card.clone().and_then(|card| {
                self.vet(&draft, &card, &config)?;
                let full = self.desk().courier().is_full(&card.party());
                Ok((draft, card.party(), full))
            }));
        }
        self.transact(move |store| {
            let mut queue = |(draft, to, full): (Draft, Party, bool)| {
                if full && store.repeated(&draft, &to)?.is_none() {
                    return Err(inbox_full(&to).into());
                }
                store.send(draft, &to, quota)
            };
            let each = |it: Result<_>| match it.map_err(Fault::from).and_then(&mut queue) {
                Ok(sent) => Ok(Ok(sent)),
                Err(Fault::Refused(error)) => Ok(Err(error)),
                Err(storage) => Err(storage),
            };
            vetted.into_iter().map(each).collect()
        })
        .await
    }

    fn vet(&self, draft: &Draft, to: &Card, config: &Config) -> Result<()> {
        let refuse = |code, message: String, hint| Err(Error::new(code, message).hint(hint));
        if to.key == self.party().key && draft.delay.is_none() {
            let others = Directory(self.home()).agents();
            let others: Vec<_> = others.iter().filter(|it| **it != to.name).take(12).collect();
            let others: Vec<_> = others.into_iter().map(Name::as_str).collect();
            let message = format!("\"{}\" is the sender's own address", to.name);
            let hint = format!("write to another; `amp ls` lists them: {}", others.join(", "));
            return refuse(ErrorCode::InvalidInput, message, hint);
        }
        if to.raw && to.host.is_some() {
            let message = format!(
                "\"{}\" executes what it is sent, so it takes no mail from another host",
                draft.to
            );
            return refuse(ErrorCode::NotAllowed, message, "ask an agent on that host".into());
        }
        if to.raw && self.0.card.door.is_some() {
            let message = format!(
                "\"{}\" executes what it is sent, so it takes no mail from outside",
                draft.to
            );
            return refuse(ErrorCode::NotAllowed, message, "write to another agent".into());
        }
        draft.content.validate()?;
        if draft.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > limits::KEY_BYTES) {
            let message = format!("a key must have 1 to {} bytes", limits::KEY_BYTES);
            return refuse(ErrorCode::InvalidInput, message, "use a hash of a long one".into());
        }
        let turn_bytes = config.mail.turn_bytes;
        let Content { body, attachments, .. } = &draft.content;
        let cut_short = |line: &str| line.len() > limits::LINE_BYTES;
        if to.raw
            && (body.len() > turn_bytes || !attachments.is_empty() || body.lines().any(cut_short))
        {
            let message = format!(
                "\"{}\" executes what it is sent, so it takes no attachment and at most \
                 {turn_bytes} bytes, {} of them in one line",
                to.name,
                limits::LINE_BYTES
            );
            let hint = "put the text into a file, and send a command that reads it";
            return refuse(ErrorCode::TooLarge, message, hint.into());
        }
        Ok(())
    }

    /// Greets our correspondents, then expires and prunes mail as time passes, and reports brakes.
    async fn keep_up(&self) -> Infallible {
        let _ = self.follow_pause().await;
        let _ = self.follow_roster().await;
        let known = loop {
            match self.transact(|store| store.correspondents()).await {
                Ok(known) => break known,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        };
        known.into_iter().for_each(|peer| self.desk().tell(|courier| courier.on_start(peer)));

        let mut pulse = self.pulse();
        let mut prune_at = Instant::now();
        loop {
            if prune_at <= Instant::now() {
                let pruned = self.prune().await;
                let history = self.config().mail.history.clamp(RETRY_PAUSE, PRUNE_EVERY);
                prune_at = Instant::now() + pruned.map_or(RETRY_PAUSE, |()| history);
            }
            let Pulse { next_deadline: deadline, owes_alert, .. } = *pulse.borrow_and_update();
            if owes_alert && self.report_brake().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let left = deadline.map_or(CLOCK_CHECK, |at| at.since(Timestamp::now()));
            if left.is_zero() {
                if self.transact(|store| store.expire()).await.is_err() {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                continue;
            }
            let wake = prune_at.min(Instant::now() + left.min(CLOCK_CHECK));
            tokio::select! {
                () = tokio::time::sleep_until(wake.into()) => {}
                Ok(()) = pulse.changed() => {}
            }
        }
    }

    async fn prune(&self) -> Result<()> {
        let Some(config) = self.0.settings.certain() else { return Ok(()) };
        let before = Timestamp::now() - config.mail.history;
        let mut next = Some(0);
        while let Some(from) = next {
            next = self.transact(move |store| store.prune(before, from)).await?;
        }
        Ok(())
    }
}

fn inbox_full(to: &Party) -> Error {
    let message = format!("the inbox of \"{}\" is full", to.address);
    Error::new(ErrorCode::MailboxFull, message)
        .hint(format!("try again later; `amp why {}` says what holds its mail", to.address))
}

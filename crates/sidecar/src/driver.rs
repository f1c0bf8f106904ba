//! Feeds the [`Delivery`] machine from the pane, the hooks and the mailbox, and obeys it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use amp_mesh_mailbox::host::daemon;
use amp_mesh_mailbox::store::Claim;
use amp_mesh_mailbox::{Draft, Mailbox, Presence, Pulse, sleep_until};
use amp_mesh_protocol::{
    AgentState, Content, Error, ErrorCode, Kind, Name, Nonce, Priority, Result, Status, Timestamp,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{mpsc, oneshot, watch};

use crate::agent::{Agent, Binding, Reader};
use crate::compose::{Style, claims_in};
use crate::delivery::{Action, Delivery, Keys, Marker, Policy, Signal};
use crate::journal::{self, Journal};
use crate::output::{self, Output};
use crate::provider::Provider;
use crate::tmux::Snapshot;
use crate::view::{Subject, View};

/// A screen that changes this often without a byte on our pipe means that the pipe has stalled.
const SILENT_CHANGES: u32 = 3;

const STORE_RETRY: Duration = Duration::from_secs(1);

/// Somebody who waits to hear the agent's state.
pub(crate) struct Question {
    pub until: Vec<AgentState>,
    pub with_screen: bool,
    pub reply: oneshot::Sender<Presence>,
}

pub(crate) struct Driver {
    mailbox: Mailbox,
    agent: Agent,
    binding: Binding,
    provider: Result<Arc<Provider>>,
    provider_modified: Option<SystemTime>,
    machine: Delivery,
    /// Whether the store has been read, without which nothing is claimed.
    recovered: bool,
    claim: Option<Claim>,
    /// Set after a crash or a lost tmux command, until the next claim.
    search_scrollback: bool,
    /// `None` until the pane carries an epoch that only this sidecar knows.
    epoch: Option<Nonce>,
    view: Option<View>,
    unrecognised: bool,
    silent_changes: u32,
    /// The latest output that the pipe had reported by the previous look.
    heard_at: Option<Instant>,
    journal: Journal,
    bell: Receiver,
    output: watch::Sender<Output>,
    output_seen: watch::Receiver<Output>,
    pulse: watch::Receiver<Pulse>,
    asking: mpsc::Receiver<Question>,
    questions: Vec<Question>,
}

impl Driver {
    pub(crate) fn new(mailbox: Mailbox, asking: mpsc::Receiver<Question>) -> Result<Self> {
        let (home, name) = (mailbox.home(), mailbox.name());
        let agent = Agent::load(home, name)?;
        let binding = agent.binding.clone().ok_or_else(|| {
            Error::new(ErrorCode::Conflict, format!("\"{name}\" is bound to no pane"))
        })?;
        let mode_marker = crate::launch::paste_mode_marker(home, name);
        let output = output::watch(output_fifo(&mailbox), mode_marker)?;
        let provider = agent.provider(home).map(Arc::new);
        let policy = policy(&mailbox, provider.as_deref().ok());
        Ok(Self {
            provider_modified: provider_modified(&mailbox, &agent),
            machine: Delivery::new(policy, Instant::now()),
            recovered: false,
            claim: None,
            search_scrollback: true,
            epoch: None,
            view: None,
            unrecognised: agent.recipe.is_some(),
            silent_changes: 0,
            heard_at: None,
            journal: Journal::new(home, name),
            bell: output::open_fifo(&journal::bell(home, name), true)?,
            output_seen: output.subscribe(),
            pulse: mailbox.pulse(),
            questions: Vec::new(),
            output,
            provider,
            asking,
            agent,
            binding,
            mailbox,
        })
    }

    /// Delivers until `stop` holds a deadline, and then until the open claim ends or that passes.
    pub(crate) async fn run(mut self, mut stop: watch::Receiver<Option<Instant>>) {
        loop {
            let stop_by = *stop.borrow_and_update();
            if !self.recovered {
                self.recovered = self.recover().await.is_ok();
            }
            self.gather(stop_by.is_none());
            if stop_by.is_some_and(|at| at <= Instant::now() || !self.machine.is_delivering()) {
                break;
            }
            if let Some(action) = self.machine.poll(Instant::now()) {
                self.perform(action).await;
                continue;
            }
            let retry = (!self.recovered).then(|| Instant::now() + STORE_RETRY);
            let wake = [self.machine.poll_timeout(), retry, stop_by].into_iter().flatten().min();
            let mut rings = [0; 64];
            tokio::select! {
                () = sleep_until(wake) => {}
                Ok(()) = stop.changed() => self.machine.on_question(Instant::now()),
                Ok(()) = self.pulse.changed() => {}
                Ok(()) = self.output_seen.changed() => self.output_seen.mark_changed(),
                Ok(_) = self.bell.read(&mut rings) => self.read_journal(),
                Some(question) = self.asking.recv() => self.take(question),
            }
        }
        if !self.mailbox.home().mailbox(self.mailbox.name()).is_running()
            && self.output.borrow().connected
        {
            let _ = self.binding.pane.pipe_to(None).await;
        }
    }

    async fn recover(&mut self) -> Result<()> {
        let latest = self.mailbox.transact(|store| store.latest_claim()).await?;
        let launch = self.binding.pane.launch;
        if let Some(stale) = latest.clone().filter(|claim| claim.open && claim.target != launch) {
            // Its pane is gone, and with it all evidence but what the hooks wrote down.
            let proves = |it: &Signal| matches!(it, Signal::Prompt(ids) if ids.contains(&stale.id));
            let mut journal = Journal::new(self.mailbox.home(), self.mailbox.name());
            let status = match journal.news().iter().any(proves) {
                true => Status::Delivered(amp_mesh_protocol::Evidence::Hook),
                false => Status::Uncertain,
            };
            self.mailbox.transact(move |store| store.close_claim(&stale, status)).await?;
        }
        self.claim = latest.filter(|claim| claim.target == launch);
        match &self.claim {
            Some(claim) => self.machine.on_recovered(claim.id, claim.open, Instant::now()),
            None if self.agent.recipe.is_some() => self.machine.on_launched(),
            None => {}
        }
        self.journal = Journal::new(self.mailbox.home(), self.mailbox.name());
        self.read_journal();
        Ok(())
    }

    /// Tells the machine all that has happened while we waited or acted.
    fn gather(&mut self, accept_mail: bool) {
        while let Ok(question) = self.asking.try_recv() {
            self.take(question);
        }
        self.questions.retain(|question| !question.reply.is_closed());
        self.machine.on_watchers(!self.questions.is_empty());
        if self.output_seen.has_changed().unwrap_or_default()
            && let Some(at) = self.output_seen.borrow_and_update().at
        {
            self.machine.on_output(at);
            self.silent_changes = 0;
        }
        // A busy pane must not keep us from hearing the hooks.
        if self.bell.try_read(&mut [0; 64]).is_ok() {
            self.read_journal();
        }
        let waits = self.pulse.borrow_and_update().counts.pending > 0;
        self.machine.on_mail(waits && accept_mail && self.recovered, Instant::now());
    }

    fn take(&mut self, question: Question) {
        self.questions.push(question);
        self.machine.on_question(Instant::now());
    }

    fn read_journal(&mut self) {
        for signal in self.journal.news() {
            self.machine.on_signal(&signal, Instant::now());
        }
        if self.recovered && !self.machine.is_delivering() {
            self.journal.trim();
        }
    }

    async fn perform(&mut self, action: Action) {
        tracing::trace!(?action);
        match action {
            Action::Look => self.look().await,
            Action::Claim => self.claim().await,
            Action::Paste | Action::Enter | Action::Erase => self.press(action).await,
            Action::Report(status) | Action::Close(status) => self.record(action, status).await,
            Action::Alert => self.alert().await,
        }
    }

    async fn look(&mut self) {
        self.reload();
        let answer = self.snapshot().await;
        let subject = Subject {
            binding: &self.binding,
            provider: self.provider.as_deref(),
            claim: self.claim.as_ref(),
            unrecognised: self.unrecognised,
        };
        let mut view = View::new(&subject, answer);
        if let Some(claim) = self.claim.as_ref().filter(|claim| claim.open)
            && self.search_scrollback
            && (view.sight.marker, view.sight.echoed) == (Some(Marker::Entered), false)
            && let Ok(scrollback) = self.binding.pane.scrollback().await
        {
            view.sight.echoed = claims_in(&scrollback).contains(&claim.id);
            // What was seen is no longer fresh enough for a key.
            view.sight.unread_input |= view.sight.state == AgentState::Draft;
            self.search_scrollback = view.sight.echoed;
        }
        self.notice_silent_change(&view);
        self.unrecognised &= matches!(view.sight.state, AgentState::Starting | AgentState::Unknown);
        if self.view.as_ref().map(|earlier| earlier.sight.state) != Some(view.sight.state) {
            tracing::debug!(state = %view.sight.state);
        }
        if self.recovered {
            self.read_journal();
        }
        self.machine.on_sight(view.sight, Instant::now());
        self.view = Some(view);
        self.answer_questions();
    }

    /// A snapshot taken under our own epoch, with the pipe in place if it can be.
    async fn snapshot(&mut self) -> Result<Option<Snapshot>> {
        let pane = &self.binding.pane;
        if self.epoch.is_none() {
            let epoch = Nonce::random();
            pane.raise_epoch(epoch).await?;
            self.epoch = Some(epoch);
        }
        let Some(snapshot) = pane.snapshot().await? else { return Ok(None) };
        if snapshot.epoch != self.epoch {
            self.epoch = None;
            return Err(Error::new(ErrorCode::Tmux, "the pane's epoch was changed under us"));
        }
        // A pane has one pipe. If it is somebody else's, the timer has to do.
        let stalled = self.silent_changes >= SILENT_CHANGES && self.output.borrow().connected;
        if !snapshot.dead && (!snapshot.piped || stalled) {
            pane.pipe_to(Some(&output_fifo(&self.mailbox))).await?;
            self.output.send_modify(|output| output.connected = true);
            self.silent_changes = 0;
            return pane.snapshot().await;
        }
        Ok(Some(snapshot))
    }

    /// A change of the screen is output, whether or not the pipe has said so.
    fn notice_silent_change(&mut self, view: &View) {
        let earlier = self.view.as_ref().and_then(|view| view.snapshot.as_ref());
        let changed = earlier.zip(view.snapshot.as_ref()).is_some_and(|(a, b)| a.ansi != b.ansi);
        let heard_at = self.output.borrow().at;
        if std::mem::replace(&mut self.heard_at, heard_at) != heard_at {
            heard_at.into_iter().for_each(|at| self.machine.on_output(at));
        } else if changed {
            self.silent_changes += 1;
            self.machine.on_output(Instant::now());
        }
    }

    /// Follows the provider's file and the configuration. A broken edit keeps the old rules.
    fn reload(&mut self) {
        let modified = provider_modified(&self.mailbox, &self.agent);
        if std::mem::replace(&mut self.provider_modified, modified) != modified {
            match self.agent.provider(self.mailbox.home()) {
                Err(error) if self.provider.is_ok() => tracing::warn!(%error, "keeping the rules"),
                loaded => self.provider = loaded.map(Arc::new),
            }
        }
        self.machine.policy = policy(&self.mailbox, self.provider.as_deref().ok());
    }

    fn answer_questions(&mut self) {
        let (Some(state), Some(view)) = (self.machine.state(), &self.view) else { return };
        // Idle with mail about to be typed is no end of the work that a script waits for.
        let about_to_type = state == AgentState::Idle && self.machine.has_work();
        let answered = |it: &mut Question| {
            it.until.is_empty() || (it.until.contains(&state) && !about_to_type)
        };
        for question in self.questions.extract_if(.., answered) {
            let snapshot = view.snapshot.as_ref().filter(|_| question.with_screen);
            let screen = snapshot.map(Snapshot::screen).map(|screen| match &self.provider {
                Ok(provider) => provider.preview(&screen),
                Err(_) => screen.text(),
            });
            let _ = question.reply.send(view.presence(self.mailbox.name(), screen));
        }
    }

    async fn claim(&mut self) {
        let (Ok(provider), Some(view)) = (self.provider.clone(), &self.view) else { return };
        let announced = self.output.borrow().bracketed_paste && !view.sight.line_mode;
        let bracketed = announced || provider.bracketed_paste();
        let (home, turn_bytes) =
            (self.mailbox.home().clone(), self.mailbox.config().mail.turn_bytes);
        let ids = (Nonce::random(), self.binding.pane.launch);
        let claimed = self.mailbox.transact(move |store| {
            let style =
                Style { provider: &provider, bracketed, turn_bytes, exe: daemon::executable() };
            crate::claims::claim(store, &home, &style, ids, Timestamp::now())
        });
        if let Ok(Some(claim)) = claimed.await {
            self.machine.on_claimed(claim.id, Instant::now());
            (self.claim, self.search_scrollback) = (Some(claim), false);
        }
    }

    async fn press(&mut self, action: Action) {
        let seen = self.view.as_ref().and_then(|view| view.snapshot.as_ref());
        let (Some(claim), Some(seen)) = (&self.claim, seen) else { return };
        let pane = &self.binding.pane;
        let erasure =
            |it: &Provider| Some((it.erase_key()?.to_owned(), it.erase_presses(&claim.text)));
        let keys = match action {
            Action::Paste => pane.paste(seen, claim.id, &claim.text).await,
            Action::Enter => pane.enter(seen, claim.id).await,
            _ => match self.provider.as_deref().ok().and_then(erasure) {
                Some((key, presses)) => pane.repeat_key(seen, &key, presses).await,
                None => Keys::Refused,
            },
        };
        tracing::debug!(claim = %claim.id, ?action, ?keys);
        if keys == Keys::Unknown {
            (self.epoch, self.search_scrollback) = (None, true);
        }
        self.machine.on_keys(keys, Instant::now());
    }

    async fn record(&mut self, action: Action, status: Status) {
        let Some(latest) = &mut self.claim else { return };
        let (claim, close) = (latest.clone(), matches!(action, Action::Close(_)));
        let recorded = self.mailbox.transact(move |store| match close {
            true => store.close_claim(&claim, status),
            false => store.report_claim(&claim, status),
        });
        if recorded.await.is_err() {
            return self.machine.on_unrecorded(action, Instant::now());
        }
        latest.open &= !close;
        tracing::info!(claim = %latest.id, messages = ?latest.messages, %status);
    }

    async fn alert(&self) {
        let name = self.mailbox.name();
        let text = format!(
            "Mail for {name} is waiting, because amp does not recognise its screen. \
             `amp why {name}` shows it."
        );
        let content = Content { kind: Kind::alert(), ..Content::text(text) };
        let draft = Draft::new(Name::me().into(), content);
        let draft = Draft { priority: Priority::High, from_amp: true, ..draft };
        tracing::warn!("mail waits on a screen that no rule knows");
        let _ = self.mailbox.send(vec![draft]).await;
    }
}

fn output_fifo(mailbox: &Mailbox) -> PathBuf {
    mailbox.home().mailbox(mailbox.name()).path().join("output")
}

fn provider_modified(mailbox: &Mailbox, agent: &Agent) -> Option<SystemTime> {
    let Reader::Provider { name, .. } = &agent.reader else { return None };
    mailbox.home().providers().join(format!("{name}.toml")).metadata().ok()?.modified().ok()
}

fn policy(mailbox: &Mailbox, provider: Option<&Provider>) -> Policy {
    let config = mailbox.config();
    Policy {
        settle: provider.map(Provider::settle).unwrap_or_default(),
        confirm_within: config.delivery.confirm_within,
        alert_after: config.delivery.alert_after,
        hooks: provider.is_some_and(Provider::has_hooks),
        busy_marker: provider.is_some_and(Provider::has_busy_rule),
        raw: provider.is_some_and(Provider::is_raw),
        can_erase: provider.is_some_and(|provider| provider.erase_key().is_some()),
    }
}

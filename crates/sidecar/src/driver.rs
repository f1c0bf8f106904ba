//! Feeds the [`Delivery`] machine from the pane, the hooks and the mailbox, and obeys it.

use std::time::{Duration, Instant};

use amp_mesh_mailbox::host::daemon;
use amp_mesh_mailbox::store::Claim;
use amp_mesh_mailbox::{Mailbox, Presence, Pulse, sleep_until};
use amp_mesh_patterns::task::worker;
use amp_mesh_protocol::{AgentState, Evidence, Nonce, Result, Status, Timestamp};
use tokio::sync::{mpsc, oneshot, watch};

use crate::chores::{self, Observation};
use crate::compose::Style;
use crate::delivery::{Action, Delivery, Keys, Policy, Signal};
use crate::journal::{self, Journal};
use crate::lookout::Lookout;
use crate::minder::Doing;
use crate::output::Output;
use crate::provider::Provider;

const STORE_RETRY: Duration = Duration::from_secs(1);

/// Somebody who waits to hear the agent's state.
pub(crate) struct Question {
    pub until: Vec<AgentState>,
    pub with_screen: bool,
    pub reply: oneshot::Sender<Presence>,
}

pub(crate) struct Driver {
    machine: Delivery,
    mailbox: Mailbox,
    lookout: Lookout,
    journal: Journal,
    /// Whether the store has been read, without which nothing is claimed.
    recovered: bool,
    /// The latest claim of this launch.
    claim: Option<Claim>,
    output: watch::Receiver<Output>,
    pulse: watch::Receiver<Pulse>,
    asking: mpsc::Receiver<Question>,
    questions: Vec<Question>,
    seen: watch::Sender<Option<Observation>>,
    attend: watch::Receiver<bool>,
}

impl Driver {
    pub(crate) fn new(
        mailbox: Mailbox,
        asking: mpsc::Receiver<Question>,
        seen: watch::Sender<Option<Observation>>,
        attend: watch::Receiver<bool>,
    ) -> Result<Self> {
        let lookout = Lookout::new(mailbox.home(), mailbox.name())?;
        Ok(Self {
            machine: Delivery::new(policy(&mailbox, &lookout), Instant::now()),
            journal: Journal::open(mailbox.home(), mailbox.name())?,
            recovered: false,
            claim: None,
            output: lookout.output(),
            pulse: mailbox.pulse(),
            questions: Vec::new(),
            asking,
            seen,
            attend,
            lookout,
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
            tokio::select! {
                () = sleep_until(wake) => {}
                () = self.journal.rung() => {}
                Ok(()) = self.pulse.changed() => {}
                Ok(()) = self.attend.changed() => {}
                Ok(()) = self.output.changed() => self.output.mark_changed(),
                Ok(()) = stop.changed() => self.machine.on_question(Instant::now()),
                Some(question) = self.asking.recv() => self.take(question),
            }
        }
        if !self.mailbox.home().mailbox(self.mailbox.name()).is_running() {
            self.lookout.leave().await;
        }
    }

    async fn recover(&mut self) -> Result<()> {
        let latest = self.mailbox.transact(|store| store.latest_claim()).await?;
        let launch = self.lookout.binding.pane.launch;
        if let Some(stale) = latest.clone().filter(|claim| claim.open && claim.target != launch) {
            // Its pane is gone, and with it all evidence but what the hooks wrote down.
            let proves = |it: &Signal| matches!(it, Signal::Prompt(ids) if ids.contains(&stale.id));
            self.journal.rewind();
            let status = match self.journal.news().iter().any(proves) {
                true => Status::Delivered(Evidence::Hook),
                false => Status::Uncertain,
            };
            self.mailbox.transact(move |store| store.close_claim(&stale, status)).await?;
        }
        self.claim = latest.filter(|claim| claim.target == launch);
        match &self.claim {
            Some(claim) => {
                self.lookout.lose_track_of(claim.id);
                self.machine.on_recovered(claim.id, claim.open, Instant::now());
            }
            None if self.lookout.agent.recipe.is_some() => self.machine.on_launched(),
            None => {}
        }
        self.journal.rewind();
        Ok(())
    }

    /// Tells the machine all that has happened while we waited or acted.
    fn gather(&mut self, accept_mail: bool) {
        self.take_questions();
        self.questions.retain(|question| !question.reply.is_closed());
        self.machine.on_watchers(!self.questions.is_empty() || *self.attend.borrow_and_update());
        if self.output.has_changed().unwrap_or_default()
            && let Some(at) = self.output.borrow_and_update().at
        {
            self.machine.on_output(at);
        }
        for signal in self.journal.news() {
            self.machine.on_signal(&signal, Instant::now());
        }
        if self.recovered && !self.machine.is_delivering() {
            self.journal.trim();
        }
        let waits = self.pulse.borrow_and_update().counts.pending > 0;
        self.machine.on_mail(waits && accept_mail && self.recovered, Instant::now());
        self.publish();
    }

    fn publish(&self) {
        let Some(view) = &self.lookout.view else { return };
        let state = self.machine.state().unwrap_or(AgentState::Busy);
        let has_work = self.machine.has_work() || !self.recovered;
        let doing = Doing::of(state, view.dialog, has_work, self.machine.turn_has_ended());
        self.seen.send_if_modified(|seen| {
            let is_news =
                seen.as_ref().is_none_or(|it| (it.doing, &it.rule) != (doing, &view.rule));
            if is_news {
                *seen = Some(Observation { doing, rule: view.rule.clone() });
            }
            is_news
        });
    }

    fn take_questions(&mut self) {
        while let Ok(question) = self.asking.try_recv() {
            self.take(question);
        }
    }

    fn take(&mut self, question: Question) {
        self.questions.push(question);
        self.machine.on_question(Instant::now());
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
        let (view, output_at) = self.lookout.look(self.claim.as_ref()).await;
        let sight = view.sight;
        output_at.into_iter().for_each(|at| self.machine.on_output(at));
        self.machine.policy = policy(&self.mailbox, &self.lookout);
        // After a tmux that hung, those who asked meanwhile need not wait for it to hang again.
        if self.lookout.snapshot().is_none() {
            self.take_questions();
        }
        self.machine.on_sight(sight, Instant::now());
        self.answer_questions();
    }

    fn answer_questions(&mut self) {
        let (Some(state), Some(view)) = (self.machine.state(), &self.lookout.view) else { return };
        // Idle with mail about to be typed is no end of the work that a script waits for.
        let about_to_type = state == AgentState::Idle && self.machine.has_work();
        let answered = |it: &mut Question| {
            it.until.is_empty() || (it.until.contains(&state) && !about_to_type)
        };
        for question in self.questions.extract_if(.., answered) {
            let screen = question.with_screen.then(|| self.lookout.preview()).flatten();
            let _ = question.reply.send(view.presence(self.mailbox.name(), screen));
        }
    }

    async fn claim(&mut self) {
        let Lookout { provider: Ok(provider), view: Some(view), binding, .. } = &self.lookout
        else {
            return;
        };
        let announced = self.output.borrow().bracketed_paste && !view.sight.line_mode;
        let bracketed = announced || provider.bracketed_paste();
        let (provider, home) = (provider.clone(), self.mailbox.home().clone());
        let turn_bytes = self.mailbox.config().mail.turn_bytes;
        let ids = (Nonce::random(), binding.pane.launch);
        // The turn that we are about to start would replace it.
        let answer = journal::last_answer(&home, self.mailbox.name());
        let had_answer = answer.is_some();
        let claimed = self.mailbox.transact(move |store| {
            let in_place = provider.answers_in_place();
            answer.map(|answer| worker::on_answer(store, &answer, in_place)).transpose()?;
            let exe = daemon::executable();
            let style = Style { provider: &provider, bracketed, turn_bytes, exe };
            crate::claims::claim(store, &home, &style, ids, Timestamp::now())
        });
        // The look before Enter gets ready while the claim is committed and pasted.
        let (claimed, ()) = tokio::join!(claimed, async { self.lookout.prepare_look() });
        let Ok(Some(claim)) = claimed else { return self.lookout.cancel_look() };
        if had_answer {
            journal::forget_answer(self.mailbox.home(), self.mailbox.name());
        }
        self.machine.on_claimed(claim.id, Instant::now());
        self.claim = Some(claim);
    }

    async fn press(&mut self, action: Action) {
        let (Some(claim), Some(seen)) = (&self.claim, self.lookout.snapshot()) else { return };
        let (pane, provider) = (&self.lookout.binding.pane, self.lookout.provider.as_ref().ok());
        let keys = match (action, provider.and_then(|it| Some((it, it.erase_key()?)))) {
            (Action::Paste, _) => pane.paste(seen, claim.id, &claim.text).await,
            (Action::Enter, _) => pane.enter(seen, claim.id).await,
            (_, Some((it, key))) => pane.repeat_key(seen, key, it.erase_presses(&claim.text)).await,
            (_, None) => Keys::Refused,
        };
        tracing::debug!(claim = %claim.id, ?action, ?keys);
        if keys == Keys::Unknown {
            self.lookout.lose_track_of(claim.id);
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
        tracing::warn!("mail waits on a screen that no rule knows");
        let _ = chores::alert(&self.mailbox, text).await;
    }
}

fn policy(mailbox: &Mailbox, lookout: &Lookout) -> Policy {
    let (config, provider) = (mailbox.config(), lookout.provider.as_deref().ok());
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

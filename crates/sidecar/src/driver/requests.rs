//! Feeds the [`Dialogs`] machine, and serves those who ask for the open request or answer it.

use std::time::{Duration, Instant};

use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{
    Answer, Content, Decision, Kind, MessageId, Request, RequestKind, Result, Timestamp, excerpt,
    limits,
};
use amp_mesh_tasks::task::Side;
use tokio::sync::oneshot;

use super::Driver;
use crate::dialogs::{Cleanup, Dialogs, Step};
use crate::hook::asks::Asks;

/// How long a caller waits for a dialog that is being drawn, or that keeps changing.
const SETTLES_WITHIN: Duration = Duration::from_millis(2500);

pub(crate) enum Call {
    Show(oneshot::Sender<Option<Request>>),
    Decide(Box<Decision>, oneshot::Sender<Result<Request>>),
}

pub(super) struct Requests {
    pub dialogs: Dialogs,
    pub asks: Asks,
    /// The request of the latest look.
    pub open: Option<Request>,
    /// Each with the time at which it came.
    pub calls: Vec<(Instant, Call)>,
}

impl Requests {
    pub(super) fn new(asks: Asks) -> Self {
        let (dialogs, open, calls) = Default::default();
        let mut requests = Self { dialogs, asks, open, calls };
        requests.read_asks();
        requests
    }

    pub(super) fn read_asks(&mut self) {
        for id in self.asks.ids() {
            if let Some(ask) = (!self.dialogs.knows(id)).then(|| self.asks.read(id)).flatten() {
                let inlet = self.asks.inlet(id);
                self.dialogs.on_ask(
                    id,
                    ask,
                    inlet.has_taker() && inlet.is_wanted(),
                    Instant::now(),
                );
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.calls.iter().map(|it| it.0 + SETTLES_WITHIN).chain(self.dialogs.poll_timeout()).min()
    }
}

impl Driver {
    pub(super) fn take_call(&mut self, call: Call) {
        self.requests.calls.push((Instant::now(), call));
        self.machine.on_question(Instant::now());
    }

    /// Call after each look. The arguments are as for [`Observer::dialog`](crate::observer::Observer::dialog).
    pub(super) fn follow_dialog(&mut self, printed_at: Option<Instant>, is_unchanged: bool) {
        let (seen, Requests { dialogs, asks, .. }) =
            (self.observer.dialog(printed_at, is_unchanged), &mut self.requests);
        for cleanup in dialogs.on_look(seen, |id| asks.inlet(id).has_taker(), Instant::now()) {
            match cleanup {
                Cleanup::Release(id) => drop(asks.inlet(id).set_wanted(false)),
                Cleanup::Remove(id) => asks.remove(id),
            }
        }
        self.show_request();
    }

    pub(super) fn show_request(&mut self) {
        let Requests { dialogs, open, .. } = &mut self.requests;
        let id = dialogs.open().map(|it| it.id());
        if open.as_ref().map(|it| it.id) != id {
            *open = dialogs.open().map(|it| it.request(self.mailbox.name(), Timestamp::now()));
            id.inspect(|_| self.observer.note_question());
        }
        self.mailbox.status_cell().show_request(id);
    }

    /// Call just after a look, so that nobody is told of a dialog that had closed before they asked.
    pub(super) async fn serve_calls(&mut self) {
        for (at, call) in std::mem::take(&mut self.requests.calls) {
            match call {
                Call::Show(_)
                    if self.requests.dialogs.is_settling() && at.elapsed() < SETTLES_WITHIN =>
                {
                    self.requests.calls.push((at, call));
                }
                Call::Show(reply) => drop(reply.send(self.requests.open.clone())),
                // Whoever has stopped waiting was told that nothing was answered.
                Call::Decide(_, reply) if reply.is_closed() => {}
                Call::Decide(decision, reply) => drop(reply.send(self.decide(*decision).await)),
            }
        }
    }

    async fn decide(&mut self, decision: Decision) -> Result<Request> {
        if self.requests.dialogs.is_in_doubt() {
            self.look_again().await;
        }
        let open = self.requests.dialogs.open().zip(self.requests.open.clone());
        let (open, request) =
            open.filter(|it| it.1.id == decision.request).ok_or_else(|| decision.is_stale())?;
        let step = open.step(&request, &decision)?;
        // Only a hook can take the reason along.
        let owes_reason = !matches!(step, Step::Reply(_))
            && !self.observer.provider.as_ref().is_ok_and(|it| it.is_raw());
        self.requests.dialogs.set_answering(true);
        let taken = self.take_step(step, &decision).await;
        self.requests.dialogs.set_answering(false);
        self.show_request();
        self.machine.on_question(Instant::now());
        taken?;
        tracing::info!(request = %request.id, answer = decision.answer.past_tense(), "a request was answered");
        let answered = request.clone();
        if let Err(error) = self
            .mailbox
            .transact(move |store| record(store, &answered, &decision, owes_reason))
            .await
        {
            tracing::warn!(code = ?error.code, "cannot record an answer");
        }
        Ok(request)
    }
}

/// Keeps the answer as a message that has been read, which `amp log` shows.
fn record(
    store: &mut Transaction,
    request: &Request,
    decision: &Decision,
    owes_reason: bool,
) -> Outcome<()> {
    let answer = match &decision.answer {
        Answer::Text(text) => match request.options_in(text).ok().flatten() {
            Some(chosen) => {
                Vec::from_iter(chosen.iter().map(|it| &*request.options[*it])).join(", ")
            }
            // What is typed into a program's own dialog may be a password.
            None if request.kind == RequestKind::Dialog => "(typed text, which is not kept)".into(),
            None => decision.for_a_model(text),
        },
        Answer::Deny(reason) if !reason.trim().is_empty() => {
            format!("No. {}", decision.for_a_model(reason))
        }
        Answer::Deny(_) => "No".into(),
        Answer::Approve => "Yes".into(),
        Answer::Keys(keys) => format!("the keys {}", keys.join(" ")),
    };
    let mut body = format!("{}\n\nAnswer: {answer}", request.text);
    body.truncate(body.floor_char_boundary(limits::BODY_BYTES));
    let subject = Some(excerpt(&decision.summary(), limits::SUBJECT_CHARS));
    let (us, id) = (store.party().address.clone(), request.id);
    let content = Content { kind: Kind::status(), subject, ..Content::text(body) };
    store.tell_reader(Draft { id, quiet: true, ..Draft::new(us.clone(), content) })?;
    store.fetched(id)?;
    let Answer::Deny(reason) = &decision.answer else { return Ok(()) };
    // A denial by keys may end the turn, and a worker's task would then wait for the next reminder.
    let has_work = request.kind == RequestKind::Permission
        && Side::Worker.all_open(store)?.iter().any(|it| it.begun);
    let text = match reason.trim() {
        _ if !owes_reason => return Ok(()),
        "" if !has_work => return Ok(()),
        "" => "The person denied what you last asked for. Do not try it another way. Go on without it, or report that your task has failed.".into(),
        reason => format!("The person denied what you last asked for: {}", decision.for_a_model(reason)),
    };
    let content = Content { kind: Kind::system(), ..Content::text(text) };
    store.tell_reader(Draft { id: MessageId::derived(&("reason", id)), ..Draft::new(us, content) })
}

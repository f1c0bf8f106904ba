//! What the rules work with: the team's store, what is known of the mesh, and the agenda.

use std::time::Duration;

use amp_mesh_mailbox::store::Fault;
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Name, Party, Result, Timestamp, err};

use crate::{Agenda, AgentView, World};

pub(crate) struct Context<'a, 't> {
    pub store: &'a mut Transaction<'t>,
    pub world: &'a World,
    pub agenda: &'a mut Agenda,
}

impl Context<'_, '_> {
    /// Confines a refusal or a panic to `work`, whose writes to the store are undone. Only a
    /// failure of the store ends a whole step.
    pub(super) fn caught<T>(
        &mut self,
        work: impl FnOnce(&mut Context) -> Outcome<T>,
    ) -> Outcome<Result<T>> {
        let Self { store, world, agenda } = self;
        refusal_in(store.atomically(|store| work(&mut Context { store, world, agenda })))
    }

    /// One job that cannot go on must not stop the rest. Each step tries it again, until its
    /// deadline.
    pub(super) fn isolated(
        &mut self,
        work: impl FnOnce(&mut Context) -> Outcome<()>,
    ) -> Outcome<()> {
        if let Err(error) = self.caught(work)? {
            tracing::warn!(code = ?error.code, "a job cannot go on");
        }
        Ok(())
    }

    /// Whether `time` has come. If it has not, a step is scheduled for then.
    pub(super) fn is_due(&mut self, time: Timestamp) -> bool {
        let now = self.store.now();
        if now < time {
            self.agenda.wake_at = Some(self.agenda.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= now
    }

    /// Whether what `view` shows has lasted for `time`, none of it before `start`.
    pub(super) fn has_lasted(
        &mut self,
        view: &AgentView,
        start: Timestamp,
        time: Duration,
    ) -> bool {
        // A start in the future was noted by a clock that has since been put right.
        let start = if start > self.store.now() { view.since } else { start };
        self.is_due(view.since.max(start) + time)
    }

    /// Tells the person of this host, in amp's own words.
    pub(super) fn alert(&mut self, text: String) -> Outcome<()> {
        self.person()?.map_or(Ok(()), |person| self.store.post(Draft::alert(text), &person))
    }

    /// As [`Self::alert`], for a `cause` that the store can later be told to clear.
    pub(super) fn raise_alert(&mut self, cause: &str, text: String) -> Outcome<()> {
        let Some(person) = self.person()? else { return Ok(()) };
        self.store.raise_alert(cause, Draft::alert(text), &person)
    }

    fn person(&self) -> Outcome<Option<Party>> {
        let person = Name::me().into();
        match self.world.at(&person) {
            Some(card) => Ok(Some(card.party())),
            // What has caused the alert is undone, and happens again in a later step.
            None if self.world.is_unreadable(&person) => {
                Err(err!(Damaged, "the person's card cannot be read").into())
            }
            None => Ok(None),
        }
    }
}

/// Separates a refusal from a failure of the store. Unlike [`Context::caught`], it undoes nothing.
pub(super) fn refusal_in<T>(outcome: Outcome<T>) -> Outcome<Result<T>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused(error)) => Ok(Err(error)),
        Err(storage) => Err(storage),
    }
}

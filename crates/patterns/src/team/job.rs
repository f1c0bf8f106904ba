//! Work that the team has taken on. It has one attempt at a time, and one result.

use std::time::Duration;

use amp_mesh_mailbox::Relayed;
use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{
    Address, Envelope, MessageId, Name, Origin, Party, Priority, Timestamp, limits,
};
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::{pipeline, queue, schedule};
use crate::book::Book;
use crate::task::{Cause, Side, State, Task, Whereabouts, caller, worker};

pub(super) const JOBS: Book<Job> = Book::named("team/job");

/// Apart from the jobs, which are read far more often.
pub(super) const TEXTS: Book<String> = Book::named("team/text");

/// Who is to do a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Whoever claims it or, with a role, is idle in that.
    Board(Option<Name>),
    Role(Name),
    Agent(Address),
    Profile(Recipe),
}

/// How fresh workers are made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub profile: String,
    /// Another host, whose profile then decides all.
    pub host: Option<Name>,
    /// The first is tried first, and each further one when a worker gives up.
    pub tiers: Vec<Engine>,
    pub fallback: Option<Engine>,
    /// Names the directory and environment that the steward has on file.
    pub surroundings: MessageId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub provider: Option<String>,
    pub model: Option<String>,
}

/// Who gets a job's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Patron {
    /// Whoever gave the team the task that has the job's id.
    Caller,
    Run,
    Flow {
        name: Name,
        owner: Party,
    },
}

/// Whose words a job's text is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Words {
    pub relayed: Relayed,
    /// All of it was written on this host by whoever asked, so a raw agent may execute it.
    pub runnable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub id: MessageId,
    pub patron: Patron,
    pub target: Target,
    pub words: Words,
    /// Lowest first.
    pub place: (Priority, Timestamp, u64),
    pub deadline: Timestamp,
    /// The tasks that it waits for.
    pub after: Vec<MessageId>,
    /// How long one attempt may take.
    pub lease: Option<Duration>,
    pub most_attempts: u32,
    /// The circuits that have failed at it, and how.
    pub setbacks: Vec<(String, Cause)>,
    pub attempt: Option<Attempt>,
    pub not_before: Timestamp,
    /// An earlier worker has seen it.
    pub was_begun: bool,
    /// Why no worker could be hired when that was last tried.
    pub obstacle: Option<String>,
    pub seat: Option<pipeline::Seat>,
}

/// How an attempt, or a whole job, has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finish {
    pub cause: Cause,
    pub text: String,
    /// `None` for amp's own words.
    pub relayed: Option<Relayed>,
    pub whereabouts: Whereabouts,
}

impl Target {
    pub fn surroundings(&self) -> Option<MessageId> {
        if let Self::Profile(recipe) = self { Some(recipe.surroundings) } else { None }
    }
}

impl Words {
    pub(super) fn of(order: &Envelope) -> Self {
        let runnable = order.from.address.host.is_none() && order.origin != Origin::External;
        Self { relayed: Relayed::of(order), runnable }
    }

    /// With a result or a script's output in it, which nobody may take for the person's word.
    pub(super) fn mixed(&self) -> Self {
        let origin = if self.relayed.source.is_some() { Origin::External } else { Origin::Agent };
        Self { relayed: Relayed { origin, ..self.relayed.clone() }, runnable: false }
    }
}

impl Finish {
    pub(super) fn ours(cause: Cause, text: impl Into<String>) -> Self {
        Self { cause, text: text.into(), relayed: None, whereabouts: Whereabouts::default() }
    }

    pub(super) fn is_done(&self) -> bool {
        self.cause.state() == State::Done
    }

    /// `None` while the task goes on.
    pub(super) fn of(store: &Transaction, task: &Task) -> Option<Self> {
        let ending = task.ending.as_ref()?;
        let report = ending.report.and_then(|id| store.envelope(id).ok());
        let Some(report) = report.filter(|report| report.from.key == task.worker.key) else {
            let text = format!("The task of {} {}.", task.worker.address, ending.cause.phrase());
            return Some(Self::ours(ending.cause, text));
        };
        let (relayed, whereabouts) = (Some(Relayed::of(&report)), Whereabouts::in_report(&report));
        Some(Self { cause: ending.cause, text: report.content.body, relayed, whereabouts })
    }
}

pub(super) fn check_room(store: &Transaction) -> Outcome<()> {
    JOBS.check_room(store, (1, limits::OPEN_JOBS), "open tasks")
}

impl Job {
    pub(super) fn new(
        (id, patron): (MessageId, Patron),
        (target, words): (Target, Words),
        place: (Priority, Timestamp, u64),
        deadline: Timestamp,
    ) -> Self {
        let (after, lease, setbacks, attempt, not_before, was_begun, obstacle, seat) =
            Default::default();
        let most_attempts = limits::TASK_ATTEMPTS;
        Self {
            id,
            patron,
            target,
            words,
            place,
            deadline,
            after,
            lease,
            most_attempts,
            setbacks,
            attempt,
            not_before,
            was_begun,
            obstacle,
            seat,
        }
    }

    pub(super) fn for_caller(order: &Envelope, task: &Task, target: Target) -> Self {
        let place = (order.priority, task.opened_at, order.sequence);
        Self::new((task.id, Patron::Caller), (target, Words::of(order)), place, task.deadline)
    }

    pub(super) fn open(self, store: &mut Transaction, text: &str) -> Outcome<()> {
        TEXTS.put(store, self.id, &text[..text.floor_char_boundary(limits::BODY_BYTES)].into())?;
        self.save(store)
    }

    pub(super) fn save(&self, store: &mut Transaction) -> Outcome<()> {
        queue::file(store, self)?;
        JOBS.put(store, self.id, self)
    }

    /// How many tiers have given up on it.
    pub(super) fn tier(&self) -> usize {
        self.setbacks.iter().filter(|(_, cause)| *cause == Cause::GaveUp).count()
    }

    pub(super) fn failures_of(&self, circuit: &str) -> usize {
        self.setbacks.iter().filter(|(failed, _)| failed == circuit).count()
    }

    /// Ends the attempt, and tells its worker to stop. A fresh one is then removed.
    pub(super) fn take_back(&mut self, store: &mut Transaction, cause: Cause) -> Outcome<()> {
        let cause =
            if matches!(self.target, Target::Profile(_)) { Cause::Cancelled } else { cause };
        let Some(attempt) = self.attempt.take() else { return Ok(()) };
        self.was_begun |= Side::Caller.open(store, attempt.id)?.is_some_and(|task| task.begun);
        caller::take_back(store, attempt.id, cause)
    }

    /// For when nobody wants its result any more.
    pub(super) fn abandon(mut self, store: &mut Transaction) -> Outcome<()> {
        self.take_back(store, Cause::Cancelled)?;
        TEXTS.remove(store, self.id)?;
        queue::strike(store, &self)?;
        JOBS.remove(store, self.id)
    }

    pub(super) fn finish(self, store: &mut Transaction, finish: Finish) -> Outcome<()> {
        let (id, patron) = (self.id, self.patron.clone());
        self.abandon(store)?;
        match patron {
            Patron::Caller => {
                let Finish { cause, text, relayed, whereabouts } = finish;
                worker::pass_on(store, id, (cause, text), (relayed, whereabouts))
            }
            Patron::Run => pipeline::on_result(store, id, &finish),
            Patron::Flow { name, owner } => schedule::on_result(store, (&name, &owner), id, finish),
        }
    }

    /// What its next fresh worker could run on, best first, each with its circuit.
    pub(super) fn engines(&self) -> Vec<(String, Engine)> {
        let Target::Profile(Recipe { profile, host, tiers, fallback, .. }) = &self.target else {
            return Vec::new();
        };
        let with_circuit = |engine: &Engine| {
            let circuit = match (host, &engine.provider, &engine.model) {
                (Some(host), ..) => format!("profile:{profile}@{host}"),
                (None, Some(provider), Some(model)) => format!("provider:{provider}/{model}"),
                (None, provider, _) => format!("provider:{}", provider.as_ref().unwrap_or(profile)),
            };
            (circuit, engine.clone())
        };
        tiers.get(self.tier()).into_iter().chain(fallback).map(with_circuit).collect()
    }
}

/// Every open job, in the order in which they are given out.
pub(super) fn all(store: &Transaction) -> Outcome<Vec<Job>> {
    let mut jobs = JOBS.all(store)?;
    jobs.sort_by_key(|job| job.place);
    Ok(jobs)
}

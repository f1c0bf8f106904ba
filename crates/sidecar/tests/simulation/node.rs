//! A mailbox process that can die before or after any commit.

use std::time::{Duration, Instant};

use amp_mesh_mailbox::retry_schedule::RetrySchedule;
use amp_mesh_mailbox::store::{Identity, Patterns, Store};
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Origin, Party, SecretKey, Timestamp};

use crate::disk::Disk;
use crate::world::Crashes;

/// The process died in the middle of what it was doing.
pub(crate) struct Died;

/// Time, chance, and the choice of where to crash.
pub(crate) struct Fate {
    pub random: fastrand::Rng,
    pub plan: Crashes,
    pub steps: usize,
    pub crashes: usize,
    pub elapsed: Duration,
    start: Instant,
}

impl Fate {
    pub(crate) fn new(seed: u64, plan: Crashes) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, plan, steps: 0, crashes: 0, elapsed: Duration::ZERO, start: Instant::now() }
    }

    pub(crate) fn now(&self) -> Instant {
        self.start + self.elapsed
    }

    pub(crate) fn clock(&self) -> Timestamp {
        Timestamp(1_800_000_000_000) + self.elapsed
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    /// A point at which the running process may die.
    pub(crate) fn step(&mut self) -> Result<(), Died> {
        let dies = match self.plan {
            Crashes::Never => false,
            Crashes::AtStep(step) => step == self.steps,
            Crashes::OneStepIn(count) => self.one_in(count),
        };
        self.steps += 1;
        self.crashes += usize::from(dies);
        if dies { Err(Died) } else { Ok(()) }
    }
}

pub(crate) fn identity(name: &str, seed: u8) -> Identity {
    let key = SecretKey::from_seed([seed; 32]);
    let party = Party { address: name.parse().unwrap(), key: key.public() };
    Identity {
        party,
        key,
        origin: if name == "me" { Origin::Person } else { Origin::Agent },
        raw: false,
        outsider: None,
    }
}

pub(crate) struct Node {
    identity: Identity,
    patterns: Patterns,
    disk: Disk,
    store: Store,
    pub schedule: RetrySchedule,
    /// Counts its restarts.
    pub life: usize,
    /// How far its clock is ahead.
    pub skew: Duration,
    pub pending: u64,
    pub next_deadline: Option<Timestamp>,
}

impl Node {
    pub(crate) fn new(name: &str, seed: u8) -> Self {
        Self::following(name, seed, &[])
    }

    pub(crate) fn following(name: &str, seed: u8, patterns: Patterns) -> Self {
        let (identity, disk) = (identity(name, seed), Disk::default());
        let store =
            Store::with_backend(disk.clone(), identity.clone()).unwrap().following(patterns);
        let (schedule, skew) = Default::default();
        Self {
            identity,
            patterns,
            disk,
            store,
            schedule,
            life: 0,
            skew,
            pending: 0,
            next_deadline: None,
        }
    }

    pub(crate) fn party(&self) -> Party {
        self.identity.party.clone()
    }

    pub(crate) fn transact<T>(
        &mut self,
        fate: &mut Fate,
        work: impl FnOnce(&mut Transaction) -> Outcome<T>,
    ) -> Result<T, Died> {
        self.step(fate)?;
        let value = self.undisturbed(fate, work);
        self.step(fate).map(|()| value)
    }

    pub(crate) fn undisturbed<T>(
        &mut self,
        fate: &Fate,
        work: impl FnOnce(&mut Transaction) -> Outcome<T>,
    ) -> T {
        let (value, effects) = self.store.transact(fate.clock() + self.skew, work).unwrap();
        (self.pending, self.next_deadline) = (effects.counts.pending, effects.next_deadline);
        effects.peers.into_iter().for_each(|peer| self.schedule.on_work(peer));
        value
    }

    /// Dies here if fate says so, and is restarted with nothing but its disk.
    pub(crate) fn step(&mut self, fate: &mut Fate) -> Result<(), Died> {
        fate.step().inspect_err(|Died| {
            self.disk = self.disk.after_power_cut();
            self.store = Store::with_backend(self.disk.clone(), self.identity.clone())
                .unwrap()
                .following(self.patterns);
            (self.schedule, self.life) = (RetrySchedule::default(), self.life + 1);
            for peer in self.undisturbed(fate, |store| store.correspondents()) {
                self.schedule.on_start(peer);
            }
        })
    }
}

//! Mailboxes on real stores, for tests that control the clock and the delivery of mail.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use amp_mesh_mailbox::store::{Identity, Patterns, Quota, Store};
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Origin, Party, Result, SecretKey, Timestamp, Verifier};
use tempfile::TempDir;

use crate::task::worker::{self, Report};
use crate::task::{Cause, Task, books};
use crate::{occasion, reply, task};

pub const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const ROOMY: Quota = Quota { messages: 1000, bytes: 1 << 30 };

pub struct Agent {
    pub store: Store,
    pub party: Party,
    pub now: Timestamp,
    _temp: TempDir,
}

pub fn agents<const N: usize>() -> [Agent; N] {
    std::array::from_fn(|index| Agent::named(&format!("a{index}")))
}

impl Agent {
    pub fn named(name: &str) -> Self {
        Self::following(name, &[&task::Rules, &reply::Rules, &occasion::Rules])
    }

    pub fn following(name: &str, patterns: Patterns) -> Self {
        let (key, temp) = (SecretKey::generate(), tempfile::tempdir().unwrap());
        let party = Party { address: name.parse().unwrap(), key: key.public() };
        let origin = match name {
            "me" => Origin::Person,
            "chat" => Origin::External,
            _ => Origin::Agent,
        };
        let identity = Identity { party: party.clone(), key, origin, raw: false, outsider: None };
        let store = Store::open(&temp.path().join("mail"), identity).unwrap().following(patterns);
        Self { store, party, now: Timestamp(1_800_000_000_000), _temp: temp }
    }

    pub fn attempt<T>(&self, work: impl FnOnce(&mut Transaction) -> Outcome<T>) -> Result<T> {
        self.store.transact(self.now, work).map(|(value, _)| value)
    }

    pub fn run<T>(&self, work: impl FnOnce(&mut Transaction) -> Outcome<T>) -> T {
        self.attempt(work).unwrap()
    }

    pub fn send(&self, to: &Self, draft: Draft) -> MessageId {
        self.run(|store| store.send(draft, &to.party, ROOMY)).0
    }

    pub fn post(&self, to: &Self) {
        // Withdrawals take a post of their own.
        for _ in 0..2 {
            let dispatch = self.run(|store| store.dispatch(&to.party, 100, &Default::default()));
            let post =
                dispatch.post.clone().verify(to.party.key, |from| Verifier::new(from.key)).unwrap();
            // Twice, as after a lost receipt.
            to.run(|store| store.receive(&post, ROOMY));
            let receipt = to.run(|store| store.receive(&post, ROOMY));
            let receipt = receipt.verify(&Verifier::new(to.party.key).unwrap()).unwrap();
            self.run(|store| store.answered(&dispatch, &receipt));
        }
    }

    pub fn done(&self, id: Option<MessageId>, text: &str) -> Result<Task> {
        self.attempt(|store| worker::report(store, id, Report::new(Cause::Reported, text)))
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.run(|store| store.expire());
    }

    pub fn task(&self, id: MessageId) -> Task {
        self.run(|store| books::require(store, id))
    }

    pub fn cause(&self, id: MessageId) -> Option<Cause> {
        self.task(id).ending.map(|ending| ending.cause)
    }

    /// The mail that would start a turn.
    pub fn waiting(&self) -> Vec<String> {
        let waiting = self.run(|store| store.waiting(1 << 20, false));
        waiting.into_iter().map(|it| it.envelope.content.body).collect()
    }
}

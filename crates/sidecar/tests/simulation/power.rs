//! Two mailboxes exchange mail, and one's power fails at a chosen write or sync.

use std::collections::BTreeMap;

use amp_mesh_mailbox::store::{Claim, Identity, Parked, Quota, Store};
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{Content, Evidence, MessageId, Nonce, Status, Timestamp, Verifier};

use crate::disk::Disk;
use crate::node::identity;

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const ROOMY: Quota = Quota { messages: u64::MAX, bytes: u64::MAX };
const DELIVERED: Status = Status::Delivered(Evidence::Hook);

/// Small ones, and one that makes the file grow.
const BODY_BYTES: [usize; 3] = [10, 90_000, 300];

/// What becomes of the sectors that were written and not synced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unsynced {
    Lost,
    Kept,
    Torn,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub strikes_the_sender: bool,
    pub after_operations: usize,
    pub unsynced: Unsynced,
}

struct Side {
    identity: Identity,
    disk: Disk,
    store: Store,
    cut: Cut,
    has_failed: bool,
    /// How far each message had come, as of the commits that have returned.
    acknowledged: BTreeMap<MessageId, Status>,
}

impl Side {
    fn new(name: &str, seed: u8, cut: Cut) -> Self {
        let (identity, disk) = (identity(name, seed), Disk::default());
        let store = Store::with_backend(disk.clone(), identity.clone()).unwrap();
        Self { identity, disk, store, cut, has_failed: false, acknowledged: BTreeMap::new() }
    }

    /// Does it again after a failure, as every caller does. It takes `id` to `status`.
    fn commit<T>(
        &mut self,
        (id, status): (MessageId, Status),
        work: impl Fn(&mut Transaction) -> Outcome<T>,
    ) -> T {
        let (value, _) = self.store.transact(NOW, &work).unwrap_or_else(|_| {
            self.reboot();
            self.store.transact(NOW, &work).unwrap()
        });
        self.acknowledged.insert(id, status);
        value
    }

    fn reboot(&mut self) {
        let (cut, mut random) =
            (self.cut, fastrand::Rng::with_seed(self.cut.after_operations as u64));
        let mut is_lucky = || match cut.unsynced {
            Unsynced::Lost => false,
            Unsynced::Kept => true,
            Unsynced::Torn => random.u8(..4) > 0,
        };
        // The power fails again during the repair, at another write each time.
        let repaired = self.disk.after_torn_writes(&mut is_lucky);
        repaired.fail_after(cut.after_operations % 7);
        let half_open = Store::with_backend(repaired.clone(), self.identity.clone());
        self.disk = repaired.after_torn_writes(is_lucky);
        drop(half_open);
        self.store = Store::with_backend(self.disk.clone(), self.identity.clone()).unwrap();
        self.has_failed = true;
        self.check();
    }

    fn check(&self) {
        for (id, promised) in &self.acknowledged {
            let found =
                self.store.transact(NOW, |store| store.read(*id)).map(|(message, _)| message);
            let found = found.unwrap_or_else(|error| panic!("lost after {:?}: {error}", self.cut));
            assert!(found.verified && !promised.supersedes(found.summary.status), "{:?}", self.cut);
            assert_eq!(found.content.body.len(), BODY_BYTES[usize::from(id.0[0])]);
        }
    }

    fn post(&mut self, other: &mut Self, news: (MessageId, Status)) {
        let (to, before) = (other.identity.party.clone(), (news.0, self.acknowledged[&news.0]));
        let dispatch = self.commit(before, |store| store.dispatch(&to, 100, &Parked::default()));
        let post = dispatch.post.clone().verify(to.key, |from| Verifier::new(from.key)).unwrap();
        let receipt = other.commit(news, |store| store.receive(&post, ROOMY));
        let receipt = receipt.verify(&Verifier::new(to.key).unwrap()).unwrap();
        self.commit(news, |store| store.answered(&dispatch, &receipt));
    }
}

/// Returns whether the power failed before the end.
pub(crate) fn run(cut: Cut) -> bool {
    let (mut ann, mut bob) = (Side::new("ann", 1, cut), Side::new("bob", 2, cut));
    if cut.strikes_the_sender { &ann } else { &bob }.disk.fail_after(cut.after_operations);
    let to = bob.identity.party.clone();
    for (number, bytes) in (0..).zip(BODY_BYTES) {
        let (id, nonce) = (MessageId([number; 16]), Nonce([number; 5]));
        let draft =
            Draft { id, ..Draft::new(to.address.clone(), Content::text("x".repeat(bytes))) };
        ann.commit((id, Status::Queued), |store| store.send(draft.clone(), &to, ROOMY));
        ann.post(&mut bob, (id, Status::Stored));

        let waiting = bob.commit((id, Status::Stored), |store| store.waiting(1 << 20, true));
        assert_eq!(Vec::from_iter(waiting.iter().map(|it| it.envelope.id)), [id], "{cut:?}");
        let (messages, pointers, text) = (vec![id], Vec::new(), String::new());
        let claim = Claim { id: nonce, target: nonce, text, messages, pointers, open: true };
        bob.commit((id, Status::Stored), |store| store.open_claim(&claim));
        bob.commit((id, DELIVERED), |store| {
            assert_eq!(store.latest_claim()?.map(|it| it.id), Some(nonce), "{cut:?}");
            store.close_claim(&claim, DELIVERED)
        });
        bob.post(&mut ann, (id, DELIVERED));
    }
    for side in [&mut ann, &mut bob] {
        if side.store.compact().is_err() {
            side.reboot();
        }
        side.check();
    }
    ann.has_failed || bob.has_failed
}

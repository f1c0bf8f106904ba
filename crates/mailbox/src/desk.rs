//! What the postman shares with the rest of its mailbox.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use amp_mesh_protocol::{Attachment, PublicKey};
use tokio::sync::Notify;

use crate::courier::Courier;

#[derive(Default)]
pub(crate) struct Desk {
    courier: Mutex<Courier>,
    /// Wakes the postman.
    pub news: Notify,
    pub freight: Freight,
    /// Posts from other hosts that had come before, be they retries or replays.
    pub repeats: AtomicU64,
}

impl Desk {
    pub(crate) fn courier(&self) -> MutexGuard<'_, Courier> {
        self.courier.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut Courier)) {
        event(&mut self.courier());
        self.news.notify_one();
    }
}

/// How much of each file each recipient is believed to have.
#[derive(Default)]
pub(crate) struct Freight(Mutex<HashMap<(PublicKey, Attachment), u64>>);

impl Freight {
    fn sent(&self) -> MutexGuard<'_, HashMap<(PublicKey, Attachment), u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn progress(&self, to: PublicKey, file: &Attachment) -> Option<u64> {
        self.sent().get(&(to, file.clone())).copied()
    }

    pub(crate) fn note_progress(&self, to: PublicKey, file: &Attachment, has: u64) {
        self.sent().insert((to, file.clone()), file.size.min(has));
    }

    /// The recipient is asked anew how much it has.
    pub(crate) fn forget(&self, to: PublicKey) {
        self.sent().retain(|(peer, _), _| *peer != to);
    }
}

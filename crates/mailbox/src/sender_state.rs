//! What the sender shares with the rest of its mailbox.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use amp_mesh_protocol::{Attachment, PublicKey};
use tokio::sync::Notify;

use crate::retry_schedule::RetrySchedule;

#[derive(Default)]
pub(crate) struct SenderState {
    schedule: Mutex<RetrySchedule>,
    /// Wakes the sender.
    pub news: Notify,
    pub transfers: Transfers,
    /// Posts from other hosts that had come before, be they retries or replays.
    pub repeats: AtomicU64,
}

impl SenderState {
    pub(crate) fn schedule(&self) -> MutexGuard<'_, RetrySchedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut RetrySchedule)) {
        event(&mut self.schedule());
        self.news.notify_one();
    }
}

/// How much of each file each recipient is believed to have.
#[derive(Default)]
pub(crate) struct Transfers(Mutex<HashMap<(PublicKey, Attachment), u64>>);

impl Transfers {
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

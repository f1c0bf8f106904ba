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
    /// How many bytes of each attached file each recipient is believed to have.
    transfers: Mutex<HashMap<(PublicKey, Attachment), u64>>,
    /// Counts the posts from other hosts that had arrived before, as retries or as replays.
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

    fn transfers(&self) -> MutexGuard<'_, HashMap<(PublicKey, Attachment), u64>> {
        self.transfers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn progress(&self, to: PublicKey, file: &Attachment) -> Option<u64> {
        self.transfers().get(&(to, file.clone())).copied()
    }

    pub(crate) fn note_progress(&self, to: PublicKey, file: &Attachment, has: u64) {
        self.transfers().insert((to, file.clone()), file.size.min(has));
    }

    /// The next trip asks the recipient again how much of each file it has.
    pub(crate) fn forget_progress(&self, to: PublicKey) {
        self.transfers().retain(|(peer, _), _| *peer != to);
    }
}

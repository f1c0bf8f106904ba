//! A disk that keeps only what was synced, as after a power cut, and that can fail at any write.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

/// What a disk writes whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk(Arc<Mutex<Bytes>>);

#[derive(Debug, Default)]
struct Bytes {
    written: Vec<u8>,
    synced: Vec<u8>,
    /// How many more writes and syncs succeed, if not all.
    lasts_for: Option<usize>,
}

impl Disk {
    /// What the next boot finds. Whatever the dead store still writes goes to the old disk.
    pub(crate) fn after_power_cut(&self) -> Self {
        self.after_torn_writes(|| false)
    }

    /// The same, where each sector that was not synced has reached the disk if it is `lucky`.
    pub(crate) fn after_torn_writes(&self, mut lucky: impl FnMut() -> bool) -> Self {
        let Bytes { written, synced, .. } = &*self.0.lock().unwrap();
        let mut kept = synced.clone();
        if lucky() {
            kept.resize(written.len(), 0);
        }
        for (old, new) in kept.chunks_mut(SECTOR).zip(written.chunks(SECTOR)) {
            if old != new && old.len() == new.len() && lucky() {
                old.copy_from_slice(new);
            }
        }
        Self(Arc::new(Mutex::new(Bytes { written: kept.clone(), synced: kept, lasts_for: None })))
    }

    pub(crate) fn fail_after(&self, operations: usize) {
        self.0.lock().unwrap().lasts_for = Some(operations);
    }

    fn change(&self) -> Result<MutexGuard<'_, Bytes>, BackendError> {
        let mut bytes = self.0.lock().unwrap();
        if let Some(left) = &mut bytes.lasts_for {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        }
        Ok(bytes)
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().unwrap().written.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.0.lock().unwrap().written[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let written = &mut self.change()?.written;
        written.truncate(len as usize);
        written.extend_from_slice(&vec![0; len as usize - written.len()]);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let bytes = &mut *self.change()?;
        bytes.synced.clone_from(&bytes.written);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change()?.written[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}

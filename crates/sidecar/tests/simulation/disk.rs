//! A disk that keeps only what was synced, as after a power cut.

use std::sync::{Arc, Mutex};

use redb::{BackendError, StorageBackend};

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk(Arc<Mutex<Bytes>>);

#[derive(Debug, Default)]
struct Bytes {
    written: Vec<u8>,
    synced: Vec<u8>,
}

impl Disk {
    /// What the next boot finds. Whatever the dead store still writes goes to the old disk.
    pub(crate) fn after_power_cut(&self) -> Self {
        let synced = self.0.lock().unwrap().synced.clone();
        Self(Arc::new(Mutex::new(Bytes { written: synced.clone(), synced })))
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
        let written = &mut self.0.lock().unwrap().written;
        written.truncate(len as usize);
        written.extend_from_slice(&vec![0; len as usize - written.len()]);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let bytes = &mut *self.0.lock().unwrap();
        bytes.synced.clone_from(&bytes.written);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.lock().unwrap().written[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}

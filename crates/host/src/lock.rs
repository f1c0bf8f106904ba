//! Ownership of a mailbox or of the broker's role. The kernel frees it when the owner dies.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;

use amp_mesh_protocol::{IoContext, Result};

use crate::{Build, Process, files};

#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// `None` if somebody else holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = files::private().write(true).open(path).cannot("open", path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(cause).cannot("lock", path),
        }
        let lock = Self(file);
        let owner = Process::find(std::process::id());
        let signature = |it: Process| format!("{} {} {}", it.pid, it.started, Build::ours().0);
        lock.sign(&owner.map(signature).unwrap_or_default());
        Ok(Some(lock))
    }

    /// The live process that holds the lock at `path`.
    pub fn holder(path: &Path) -> Option<Process> {
        Some(Self::signature(path)?.0)
    }

    /// The build which that process runs.
    pub fn build(path: &Path) -> Option<Build> {
        Some(Self::signature(path)?.1)
    }

    fn signature(path: &Path) -> Option<(Process, Build)> {
        let text = fs::read_to_string(path).ok()?;
        let mut words = text.split_whitespace();
        let process =
            Process { pid: words.next()?.parse().ok()?, started: words.next()?.parse().ok()? };
        process.is_alive().then_some((process, Build(words.next()?.parse().ok()?)))
    }

    /// Writes in place, which needs no new block. The lock holds even if this fails.
    fn sign(&self, owner: &str) {
        let _ = self.0.write_all_at(format!("{owner:<63}\n").as_bytes(), 0);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.sign("");
        // A child between fork and exec shares the descriptor, and would keep the lock.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_owner_is_refused_and_can_name_the_first() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("lock");
        let first = Lock::try_take(&path).unwrap().unwrap();
        assert!(Lock::try_take(&path).unwrap().is_none());
        assert_eq!(Lock::holder(&path).unwrap().pid, std::process::id());
        assert_eq!(Lock::build(&path), Some(Build::ours()));
        drop(first);
        assert_eq!(Lock::holder(&path), None);
        assert!(Lock::try_take(&path).unwrap().is_some());
    }
}

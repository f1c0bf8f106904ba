//! Reads a redb file on a disk that takes no writes.
//!
//! redb writes even to open a file, and more to repair one that was not closed. Those writes stay in
//! memory here, and the file is only ever read.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use redb::{BackendError, StorageBackend};

use crate::locked;

const BLOCK: u64 = 4096;

#[derive(Debug, Default)]
pub struct Snapshot(Mutex<Content>);

#[derive(Debug, Default)]
struct Content {
    file: Option<File>,
    /// How much of the file still counts. Beyond that, what was not written reads as zeros.
    file_bytes: u64,
    bytes: u64,
    /// The blocks that were written to, by number.
    written: HashMap<u64, Vec<u8>>,
}

impl Snapshot {
    /// The snapshot is empty if there is no such file.
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = match File::open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            other => other?,
        };
        let bytes = file.metadata()?.len();
        let written = HashMap::new();
        Ok(Self(Mutex::new(Content { file: Some(file), file_bytes: bytes, bytes, written })))
    }
}

impl Content {
    fn block(&self, number: u64) -> io::Result<Vec<u8>> {
        if let Some(block) = self.written.get(&number) {
            return Ok(block.clone());
        }
        let mut block = vec![0; BLOCK as usize];
        let in_file = self.file_bytes.saturating_sub(number * BLOCK).min(BLOCK) as usize;
        if let Some(file) = &self.file {
            file.read_exact_at(&mut block[..in_file], number * BLOCK)?;
        }
        Ok(block)
    }
}

/// Splits a run of bytes: each block's number, the part of that block, and the part of the run.
fn pieces(offset: u64, bytes: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + bytes as u64;
    (offset / BLOCK..end.div_ceil(BLOCK)).map(move |number| {
        let (from, to) = (offset.max(number * BLOCK), end.min((number + 1) * BLOCK));
        let from_start = |start: u64| (from - start) as usize..(to - start) as usize;
        (number, from_start(number * BLOCK), from_start(offset))
    })
}

impl StorageBackend for Snapshot {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(locked(&self.0).bytes)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let content = locked(&self.0);
        if offset.saturating_add(out.len() as u64) > content.bytes {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        for (number, in_block, in_run) in pieces(offset, out.len()) {
            out[in_run].copy_from_slice(&content.block(number)?[in_block]);
        }
        Ok(())
    }

    /// redb's lengths are whole pages, and so whole blocks.
    fn set_len(&self, bytes: u64) -> Result<(), BackendError> {
        let mut content = locked(&self.0);
        (content.bytes, content.file_bytes) = (bytes, content.file_bytes.min(bytes));
        content.written.retain(|number, _| number * BLOCK < bytes);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut content = locked(&self.0);
        for (number, in_block, in_run) in pieces(offset, data.len()) {
            let mut block = content.block(number)?;
            block[in_block].copy_from_slice(&data[in_run]);
            content.written.insert(number, block);
        }
        Ok(())
    }
}

//! What the CLI's hooks have reported. It is a file, so that a hook never waits for the sidecar and
//! its report outlives a crash. The file holds claim ids, never prompts.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use amp_mesh_host::fifo::{open_bell, open_fifo};
use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{IoContext, Name, Result};
use amp_mesh_tasks::reply::TurnEvent;
use tokio::net::unix::pipe::Receiver;

use super::asks::Asks;
use super::turns::Turns;
use crate::delivery::Signal;

/// Past this size the file is emptied, at a moment when no claim depends on it.
const TRIM_AT: u64 = 64 << 10;

fn path(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).hooks()
}

/// The FIFO that wakes the sidecar.
fn bell(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("bell")
}

/// Sets what follows apart from the reports of earlier launches.
pub(crate) fn note_launch(home: &Home, name: &Name) -> Result<()> {
    Asks::new(home, name).clear();
    Turns::new(home, name).add(&TurnEvent::Launched)?;
    write(home, name, &[Signal::Launched])
}

pub(crate) fn write(home: &Home, name: &Name, signals: &[Signal]) -> Result<()> {
    let path = path(home, name);
    // The newline comes first too, so that a line cut short by a full disk spoils no other.
    let lines: String = signals.iter().map(|it| format!("\n{}\n", serde_json::json!(it))).collect();
    let mut file = files::private().append(true).open(&path).cannot("write", &path)?;
    file.write_all(lines.as_bytes()).cannot("write", &path)?;

    // With no sidecar listening, the next one reads the file when it starts.
    let _ = open_bell(&bell(home, name)).and_then(|mut bell| bell.write(b"\n"));
    Ok(())
}

pub(crate) struct Journal {
    path: PathBuf,
    bell: Receiver,
    unread: bool,
    read: u64,
}

impl Journal {
    pub(crate) fn open(home: &Home, name: &Name) -> Result<Self> {
        let bell = open_fifo(&bell(home, name), true)?;
        Ok(Self { path: path(home, name), bell, unread: true, read: 0 })
    }

    /// Resolves when there may be news. Cancel-safe.
    pub(crate) async fn rung(&self) {
        if self.bell.readable().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Makes the next call of [`news`](Self::news) read the file from its start.
    pub(crate) fn rewind(&mut self) {
        (self.unread, self.read) = (true, 0);
    }

    /// The signals that have been added since the last call. Cheap when there are none.
    pub(crate) fn news(&mut self) -> Vec<Signal> {
        while let Ok(1..) = self.bell.try_read(&mut [0; 64]) {
            self.unread = true;
        }
        if !std::mem::take(&mut self.unread) {
            return Vec::new();
        }
        let mut bytes = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.read))?;
            file.read_to_end(&mut bytes)
        });
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.read += whole as u64;
        let lines = bytes[..whole].split(|&byte| byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    /// Call only while no claim is open.
    pub(crate) fn trim(&mut self) {
        if self.read > TRIM_AT && files::remove(&self.path).is_ok() {
            self.read = 0;
        }
    }
}

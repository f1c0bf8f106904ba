//! FIFOs, by which one process wakes another or feeds it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use amp_mesh_protocol::{IoContext, Result};
use rustix::fs::OFlags;
use tokio::net::unix::pipe::Receiver;

/// Opens a FIFO for reading, and creates it if need be. With `kept_open` it never reads as ended.
pub fn open_fifo(path: &Path, kept_open: bool) -> Result<Receiver> {
    if !path.exists() {
        amp_mesh_platform::make_fifo(path).cannot("create", path)?;
    }
    let opened = without_waiting().read(true).write(kept_open).open(path);
    opened.and_then(Receiver::from_file).cannot("open", path)
}

/// Opens a FIFO to wake its reader. Fails if it has none.
pub fn open_bell(path: &Path) -> io::Result<File> {
    without_waiting().write(true).open(path)
}

fn without_waiting() -> OpenOptions {
    let mut options = File::options();
    options.custom_flags(OFlags::NONBLOCK.bits() as i32);
    options
}

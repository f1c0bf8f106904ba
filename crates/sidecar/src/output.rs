//! The pane's output, read only to learn that there was some and whether pastes are bracketed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use amp_mesh_host::fifo::open_fifo;
use amp_mesh_host::files;
use amp_mesh_protocol::Result;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

const PASTE_MODE: &[u8] = b"2004";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Output {
    pub at: Option<Instant>,
    pub bracketed_paste: bool,
    /// The pane's one pipe leads to us, and not to somebody's log.
    pub connected: bool,
}

/// Drains `fifo` in a task of its own, since tmux buffers without bound what is not read.
/// `mode_marker` exists while bracketed paste is on.
pub(crate) fn watch(fifo: PathBuf, mode_marker: PathBuf) -> Result<watch::Sender<Output>> {
    let mut receiver = open_fifo(&fifo, false)?;
    let output =
        watch::Sender::new(Output { bracketed_paste: mode_marker.exists(), ..Output::default() });
    let publish = output.clone();
    tokio::spawn(async move {
        let mut scanner = ModeScanner::default();
        let mut buffer = vec![0; 16 << 10];
        loop {
            let Ok(length @ 1..) = receiver.read(&mut buffer).await else {
                publish.send_modify(|output| output.connected = false);
                match open_fifo(&fifo, false) {
                    Ok(fresh) => receiver = fresh,
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
                continue;
            };
            let earlier = publish.borrow().bracketed_paste;
            let bracketed_paste = scanner.scan(&buffer[..length]).unwrap_or(earlier);
            if bracketed_paste && !earlier {
                let _ = files::touch(&mode_marker);
            } else if earlier && !bracketed_paste {
                let _ = files::remove(&mode_marker);
            }
            let at = Some(Instant::now());
            publish.send_replace(Output { at, bracketed_paste, connected: true });
        }
    });
    Ok(output)
}

/// Finds `ESC [ ? 2004 h` and `l`, also among other modes and across reads.
#[derive(Default)]
struct ModeScanner {
    sequence: Vec<u8>,
}

impl ModeScanner {
    const LONGEST: usize = 64;

    fn scan(&mut self, bytes: &[u8]) -> Option<bool> {
        let mut mode = None;
        for &byte in bytes {
            match (byte, self.sequence.len()) {
                (0x1b, _) => self.sequence = vec![byte],
                (_, 0) => {}
                (b'[', 1) | (b'?', 2) | (b'0'..=b'9' | b';', 3..Self::LONGEST) => {
                    self.sequence.push(byte);
                }
                // A full reset of the terminal.
                (b'c', 1) => (mode, self.sequence) = (Some(false), Vec::new()),
                (b'h' | b'l', 3..) if self.names_paste_mode() => {
                    (mode, self.sequence) = (Some(byte == b'h'), Vec::new());
                }
                _ => self.sequence.clear(),
            }
        }
        mode
    }

    fn names_paste_mode(&self) -> bool {
        self.sequence[3..].split(|&byte| byte == b';').any(|mode| mode == PASTE_MODE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_switch_counts_wherever_the_reads_are_cut() {
        let stream = b"\x1b[?2004h$ ls\x1b[?2004l\r\n[?2004l\x1b[?1049;2004h\x1b[?20040l\x1b[2004l";
        for cut in 0..stream.len() {
            let mut scanner = ModeScanner::default();
            let (first, second) = (scanner.scan(&stream[..cut]), scanner.scan(&stream[cut..]));
            assert_eq!(second.or(first), Some(true), "cut at {cut}");
        }
    }
}

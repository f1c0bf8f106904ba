//! Keeps a program from drawing while a key is on its way to it.
//!
//! tmux checks the screen, but a program may draw the next dialog just after that and then read the
//! key. With its output held, it stops at the drawing, and the key can be taken back unread.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use amp_mesh_host::files;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{Action, LocalModes, tcflow, tcgetattr};

/// A program that takes longer to read its input is not waiting at a dialog.
const READS_WITHIN: Duration = Duration::from_secs(2);

const RECHECK: Duration = Duration::from_millis(1);

pub(super) struct OutputHold {
    tty: OwnedFd,
    /// It exists during the hold, for the next sidecar if this one is killed.
    marker: PathBuf,
    /// We wait to write too, which hides whether the program does.
    keeps_place: bool,
}

fn open(tty: &Path, more: OFlags) -> Option<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | more;
    rustix::fs::open(tty, flags, Mode::empty()).ok()
}

/// A terminal may turn a return into a newline, and has two spellings for the arrows.
fn normalised(input: &[u8]) -> String {
    String::from_utf8_lossy(input).replace('\r', "\n").replace("\x1bO", "\x1b[")
}

impl OutputHold {
    fn on(tty: &Path, marker: PathBuf) -> Option<Self> {
        open(tty, OFlags::NONBLOCK).map(|tty| Self { tty, marker, keeps_place: false })
    }

    pub(super) fn begin(tty: &Path, marker: PathBuf) -> Option<Self> {
        Self::on(tty, marker)
            .filter(|it| files::touch(&it.marker).is_ok() && tcflow(&it.tty, Action::OOff).is_ok())
    }

    /// Ends a hold that a sidecar was killed in, and takes back the key that it may have left.
    pub(super) fn end_any(tty: &Path, marker: PathBuf) {
        if marker.exists()
            && let Some(hold) = Self::on(tty, marker).filter(Self::wants_to_draw)
        {
            hold.take_back("");
        }
    }

    /// A terminal that echoes by itself shows a held echo only when the next write begins. So a
    /// write of ours, which shows nothing, waits ahead of the program's.
    pub(super) async fn keep_place_for_echo(&mut self, tty: &Path) {
        let echoes = tcgetattr(&self.tty).is_ok_and(|it| it.local_modes.contains(LocalModes::ECHO));
        let Some(blocking) = open(tty, OFlags::empty()).filter(|_| echoes) else { return };
        let writer = tokio::task::spawn_blocking(move || {
            for bytes in [&b"\0"[..], b""] {
                let _ = rustix::io::write(&blocking, bytes);
            }
        });
        let deadline = Instant::now() + READS_WITHIN;
        while !self.wants_to_draw() && !writer.is_finished() && Instant::now() < deadline {
            tokio::time::sleep(RECHECK).await;
        }
        self.keeps_place = true;
    }

    /// Whether the screen may be behind the program, which has something to draw or to read.
    pub(super) fn is_behind(&self) -> bool {
        self.wants_to_draw() || self.unread() > 0
    }

    /// A writer that waits has the terminal's lock, which even an empty write needs.
    fn wants_to_draw(&self) -> bool {
        rustix::io::write(&self.tty, &[]) == Err(Errno::AGAIN)
    }

    fn unread(&self) -> usize {
        // Polling makes the kernel finish passing on what tmux has written.
        let mut polled = [PollFd::new(&self.tty, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        rustix::io::ioctl_fionread(&self.tty).map_or(0, |count| count as usize)
    }

    /// Waits for the program to begin reading `input`. Returns false if that was taken back instead.
    pub(super) async fn await_reading(&self, input: &str) -> bool {
        let deadline = Instant::now() + READS_WITHIN;
        while self.unread() >= input.len() {
            if (self.wants_to_draw() && !self.keeps_place) || Instant::now() >= deadline {
                return !self.take_back(input);
            }
            tokio::time::sleep(RECHECK).await;
        }
        true
    }

    fn take_back(&self, input: &str) -> bool {
        let (mut taken, mut buffer) = (Vec::new(), [0; 4096]);
        // In line mode each read gives one line.
        while taken.len() < buffer.len()
            && let Ok(count @ 1..) = rustix::io::read(&self.tty, &mut buffer)
        {
            taken.extend_from_slice(&buffer[..count]);
        }
        normalised(&taken).contains(&normalised(input.as_bytes()))
    }
}

impl Drop for OutputHold {
    fn drop(&mut self) {
        let _ = tcflow(&self.tty, Action::OOn);
        let _ = files::remove(&self.marker);
    }
}

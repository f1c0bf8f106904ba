//! What the kernel knows about a pane's terminal, and the screen does not show.

use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::termios::LocalModes;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terminal {
    pub unread_input: bool,
    pub line_mode: bool,
    /// Line mode without echo, which is how programs ask for a password.
    pub secret_input: bool,
}

impl Terminal {
    /// Reads nothing from the terminal and changes nothing. All false if it cannot be opened.
    pub(crate) fn inspect(tty: &Path) -> Self {
        let inspect = || {
            let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let tty = rustix::fs::open(tty, flags, Mode::empty())?;
            let modes = rustix::termios::tcgetattr(&tty)?.local_modes;
            let line_mode = modes.contains(LocalModes::ICANON);
            rustix::io::Result::Ok(Self {
                unread_input: rustix::io::ioctl_fionread(&tty)? > 0,
                line_mode,
                secret_input: line_mode && !modes.contains(LocalModes::ECHO),
            })
        };
        inspect().unwrap_or_default()
    }
}

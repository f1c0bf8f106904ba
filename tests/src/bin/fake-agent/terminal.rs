//! Puts a view on the terminal.

use std::io::{Write, stdin, stdout};
use std::time::Instant;

use amp_mesh_tests::fake::Recording;
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};

use crate::agent::View;
use crate::claude;
use crate::plain::Plain;

pub(crate) struct Terminal {
    plain: Plain,
    started: Instant,
    bracketed_paste: bool,
    last_frame: String,
}

impl Terminal {
    pub(crate) fn open(view: &View) -> Self {
        if !view.line_mode {
            let mut modes = tcgetattr(stdin()).unwrap();
            modes.make_raw();
            tcsetattr(stdin(), OptionalActions::Now, &modes).unwrap();
        }
        write(if view.claude { "\x1b[?1049h" } else { "fake agent\n\n" });
        let (plain, started) = (Plain::default(), Instant::now());
        Self { plain, started, bracketed_paste: false, last_frame: String::new() }
    }

    pub(crate) fn paint(&mut self, view: &View) {
        let size = tcgetwinsize(stdout()).unwrap();
        let (columns, rows) = (usize::from(size.ws_col), usize::from(size.ws_row));
        let mut output = String::new();
        if self.bracketed_paste != view.bracketed_paste {
            self.bracketed_paste = view.bracketed_paste;
            output += if view.bracketed_paste { "\x1b[?2004h" } else { "\x1b[?2004l" };
        }
        let drawn = || view.claude.then(|| claude::screen(view, columns, rows));
        match view.replay.clone().or_else(drawn).as_ref().map(frame) {
            Some(frame) if frame == self.last_frame => {}
            Some(frame) => {
                output += &frame;
                self.last_frame = frame;
            }
            None => output += &self.plain.paint(view, columns),
        }
        if view.clock {
            let (column, time) = (columns - 8, self.started.elapsed().as_millis() / 50);
            output += &format!("\x1b7\x1b[1;{column}H{time:>6}\x1b8");
        }
        write(&output);
    }
}

/// Overwrites the screen row by row, so that it is never blank in between.
fn frame(screen: &Recording) -> String {
    let mut output = format!("\x1b]2;{}\x07\x1b[0m", screen.title);
    for (row, line) in screen.ansi.lines().enumerate() {
        output += &format!("\x1b[{};1H\x1b[2K{line}", row + 1);
    }
    let (x, y) = screen.cursor;
    let visibility = if screen.cursor_visible { 'h' } else { 'l' };
    output + &format!("\x1b[0m\x1b[{};{}H\x1b[?25{visibility}", y + 1, x + 1)
}

pub(crate) fn write(text: &str) {
    // Past the line buffer of `stdout`, which would split a frame into two writes.
    let mut terminal = std::fs::File::from(rustix::io::dup(stdout()).unwrap());
    terminal.write_all(text.replace('\n', "\r\n").as_bytes()).unwrap();
}

//! The messages that tmux lays over a pane: errors in `tmux.conf`, and the output of `run-shell`.
//! They put the pane in view mode, which takes all keys until somebody closes it.

use amp_mesh_protocol::Result;
use tmux_interface::{CopyMode, SendKeys, TmuxCommand};

use super::client::{said, say};
use super::pane::{Check, Pane, check};

pub(super) const VIEW_MODE: &str = "view-mode";

/// Only this many rows of a message are read, since each costs two commands.
const ROWS_READ: usize = 10;

impl Pane {
    /// Closes the message over the pane, if there is one, and returns its first rows.
    pub(crate) async fn take_message(&self) -> Result<Vec<String>> {
        let mut read = Vec::new();
        for row in 0..ROWS_READ {
            let motion = if row == 0 { "history-top" } else { "cursor-down" };
            let mut step = SendKeys::new().target_pane(&self.id).key(motion).build();
            // The builder's `copy_mode` gives -R, which resets the terminal.
            step.push_flag_short('X');
            read.push(step);
            read.push(say("#{copy_cursor_line}").target_pane(&self.id).build());
        }
        read.push(self.leave_modes());
        let answer = self.tmux.run(&[self.guarded(&self.shows_message(), &read)]).await?;
        let mut rows: Vec<String> = said(&answer).map(without_position).collect();
        rows.retain(|row| !row.is_empty());
        rows.dedup();
        Ok(rows)
    }

    /// As [`take_message`](Self::take_message), for its first row alone. This sends no keys, whose
    /// hook may be what opens the next message.
    pub(crate) async fn close_message(&self) -> Result<String> {
        let read = say("#{copy_cursor_line}").target_pane(&self.id).build();
        let close = self.guarded(&self.shows_message(), &[read, self.leave_modes()]);
        let answer = self.tmux.run(&[close]).await?;
        Ok(said(&answer).map(without_position).collect())
    }

    /// Only a message that is the pane's one mode counts, since closing it ends copy mode too.
    pub(super) fn shows_message(&self) -> Vec<Check> {
        [self.identity(), vec![check("pane_mode", VIEW_MODE), check("pane_in_mode", 1)]].concat()
    }

    pub(super) fn leave_modes(&self) -> TmuxCommand<'_> {
        CopyMode::new().cancel().target_pane(&self.id).build()
    }
}

/// tmux draws the scroll position, such as `[0/0]`, at the end of the first row.
fn without_position(row: &str) -> String {
    let is_position = |it: &str| it.chars().all(|ch| ch.is_ascii_digit() || ch == '/');
    let cut = row.trim_end().strip_suffix(']').and_then(|it| it.rsplit_once('['));
    cut.filter(|(_, end)| is_position(end)).map_or(row, |(text, _)| text).trim().to_owned()
}

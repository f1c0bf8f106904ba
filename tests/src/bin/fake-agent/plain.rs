//! The plain look: a `> ` prompt that scrolls, as a REPL's does.

use amp_mesh_tests::fake::Dialog;

use crate::agent::{Line, View};

const PERMISSION: &str = "  1. Yes\n  2. No\nAllow this command? ";
const SURVEY: &str = "How are we doing?\n(a) fine  (b) reinstall everything ";

#[derive(Default)]
pub(crate) struct Plain {
    /// How much of the transcript is printed.
    printed: usize,
    /// What follows the transcript, up to the cursor.
    live: String,
    overlay: bool,
    clearings: usize,
}

impl Plain {
    /// The output that brings the screen up to date.
    pub(crate) fn paint(&mut self, view: &View, columns: usize) -> String {
        let mut output = String::new();
        if self.clearings != view.clearings {
            *self = Self { clearings: view.clearings, ..Self::default() };
            output += "\x1b[H\x1b[2J";
        }
        if self.overlay && !view.overlay {
            output += &under_cursor("\x1b[J");
        }
        output += &self.paint_text(view, columns);
        if view.overlay && !self.overlay {
            output += &under_cursor(PERMISSION);
        }
        self.overlay = view.overlay;
        output
    }

    fn paint_text(&mut self, view: &View, columns: usize) -> String {
        let mut text = String::new();
        for line in &view.transcript[self.printed..] {
            text += &match line {
                Line::Prompt(_) if view.line_mode => {
                    // The terminal has echoed it, and the line break.
                    self.live.clear();
                    continue;
                }
                Line::Prompt(prompt) => format!("> {prompt}\n"),
                Line::Answer(answer) => format!("{answer}\n"),
            };
        }
        self.printed = view.transcript.len();
        let live = live(view);
        text += &live;
        let old = std::mem::replace(&mut self.live, live);
        match text.strip_prefix(&old) {
            Some(added) => added.to_owned(),
            None => erase(&old, columns) + &text,
        }
    }
}

fn live(view: &View) -> String {
    let prompt = format!("> {}", view.input);
    let above = if view.dialogs_below { format!("{prompt}\n") } else { String::new() };
    match view.dialog {
        Some(Dialog::Known) => above + PERMISSION,
        Some(Dialog::Invented) => above + SURVEY,
        None if view.busy_marker => format!("working\n{prompt}"),
        None => prompt,
    }
}

/// Needs room on the screen, because it cannot scroll.
fn under_cursor(text: &str) -> String {
    format!("\x1b7\n{text}\x1b8")
}

fn erase(text: &str, columns: usize) -> String {
    let rows: usize =
        text.split('\n').map(|line| line.chars().count().div_ceil(columns).max(1)).sum();
    format!("\r{}\x1b[J", "\x1b[A".repeat(rows - 1))
}

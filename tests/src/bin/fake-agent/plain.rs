//! The plain look: a `> ` prompt that scrolls, as a REPL's does.

use amp_mesh_tests::fake::Dialog;

use crate::agent::{Line, View};

#[derive(Default)]
pub(crate) struct Plain {
    /// How much of the transcript is printed.
    printed: usize,
    /// What follows the transcript, up to the cursor.
    live: String,
}

impl Plain {
    /// The output that brings the screen up to date.
    pub(crate) fn paint(&mut self, view: &View, columns: usize) -> String {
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
    match view.dialog {
        Some(Dialog::Known) => "  1. Yes\n  2. No\nAllow this command? ".into(),
        Some(Dialog::Invented) => "How are we doing?\n(a) fine  (b) reinstall everything ".into(),
        None if view.busy_marker => format!("working\n{prompt}"),
        None => prompt,
    }
}

fn erase(text: &str, columns: usize) -> String {
    let rows: usize =
        text.split('\n').map(|line| line.chars().count().div_ceil(columns).max(1)).sum();
    format!("\r{}\x1b[J", "\x1b[A".repeat(rows - 1))
}

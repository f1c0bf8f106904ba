//! Reads any program by the row that its cursor is on.

mod echo;
mod prompt;
#[cfg(test)]
mod tests;

use std::time::Duration;

use amp_mesh_protocol::{AgentState, Result, err};
use serde::{Deserialize, Serialize};

use self::echo::Echo;
use self::prompt::Prompt;
use super::likeness::squeeze;
use super::pattern::Pattern;
use super::reading::{Holds, Reading};
use crate::markers::trailer_of;
use crate::screen::{Cell, Screen, join_trimmed, text_of};

/// Describes a program by its prompt, as `--idle` and its companions do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    pub idle: String,
    pub busy: Option<String>,
    pub blocked: Option<String>,
    pub raw: bool,
    pub settle: Duration,
}

#[derive(Debug)]
pub(super) struct Plain {
    pub(super) idle: Pattern,
    pub(super) busy: Option<Pattern>,
    pub(super) blocked: Option<Pattern>,
}

impl Plain {
    pub(super) fn new(patterns: &Patterns) -> Result<Self> {
        let compile = |flag: &str, text: &String| {
            let cause = match Pattern::try_from(text.clone()) {
                Ok(_) if text.is_empty() => "empty, and would match every row".to_owned(),
                Ok(pattern) => return Ok(pattern),
                Err(cause) => cause,
            };
            Err(err!(Usage, "--{flag} is {cause}")
                .hint(r"put a backslash before each of $ ( ) [ ] . * + ? that is meant literally"))
        };
        Ok(Self {
            idle: compile("idle", &patterns.idle)?,
            busy: patterns.busy.as_ref().map(|it| compile("busy", it)).transpose()?,
            blocked: patterns.blocked.as_ref().map(|it| compile("blocked", it)).transpose()?,
        })
    }

    pub(super) fn read(&self, screen: &Screen) -> Reading {
        let prompt = Prompt::at_cursor(&self.idle, screen);
        self.judge(screen, prompt, screen.cursor_y(), |y| screen.row(y).to_vec())
    }

    pub(super) fn inspect(&self, screen: &Screen, typed: &str) -> (Reading, Holds) {
        let prompt = Prompt::at_cursor(&self.idle, screen);
        let Some(echo) = Echo::find(&self.idle, screen, typed, prompt == Prompt::Empty) else {
            // Part of the paste may be drawn already.
            let ours = squeeze(typed);
            let others = |y| {
                let row = screen.row(y);
                let rest = &row[prompt::length(&self.idle, row).unwrap_or(0)..];
                let is_ours = prompt != Prompt::Empty && ours.contains(&squeeze(&text_of(rest)));
                row[..row.len() - if is_ours { rest.len() } else { 0 }].to_vec()
            };
            return (self.judge(screen, prompt, screen.cursor_y(), others), Holds::Absent);
        };
        let (prompt, input_row) = match echo.holds {
            Holds::Passed { .. } => (prompt, screen.cursor_y()),
            _ => (Prompt::Draft, echo.first_row()),
        };
        (self.judge(screen, prompt, input_row, |y| echo.others(screen, y)), echo.holds)
    }

    pub(super) fn preview(&self, screen: &Screen) -> String {
        let at_prompt = Prompt::at_cursor(&self.idle, screen) != Prompt::Missing;
        join_trimmed((0..screen.height()).map(|y| match at_prompt && y == screen.cursor_y() {
            true => text_of(&screen.solid_row(y)),
            false => screen.line(y),
        }))
    }

    /// `others` gives the part of a row that we did not type.
    fn judge(
        &self,
        screen: &Screen,
        prompt: Prompt,
        input_row: usize,
        others: impl Fn(usize) -> Vec<Cell>,
    ) -> Reading {
        // When a prompt shows, the rows further up are old output and do not count.
        let first = if prompt == Prompt::Missing { 0 } else { self.live_from(screen, input_row) };
        let signs = [
            (&self.blocked, AgentState::Blocked, "the blocked pattern matches"),
            (&self.busy, AgentState::Busy, "the busy pattern matches"),
        ];
        for y in (first..screen.height()).rev() {
            let line = text_of(&others(y));
            // A question ends in a space, which the capture has dropped.
            let spaced = format!("{line} ");
            let shows =
                |it: &Pattern| !line.is_empty() && (it.is_match(&line) || it.is_match(&spaced));
            let shown = signs.iter().find(|sign| sign.0.as_ref().is_some_and(shows));
            if let Some((_, state, why)) = shown {
                let above = prompt != Prompt::Missing && y < input_row;
                let place =
                    if above { " above the prompt, where old output counts too" } else { "" };
                return Reading::new(*state, &format!("{why}{place}"));
            }
        }
        let (state, why) = match prompt {
            Prompt::Empty => (AgentState::Idle, "the idle pattern matches the cursor's row"),
            Prompt::Draft => (AgentState::Draft, "there is text after the prompt"),
            Prompt::Missing => {
                (AgentState::Unknown, "the idle pattern does not match the cursor's row")
            }
        };
        Reading::new(state, why)
    }

    /// The nearest row with text above `input_row`, unless that is earlier input: a message that
    /// got no answer must not hold up the next by its wording.
    fn live_from(&self, screen: &Screen, input_row: usize) -> usize {
        let has_text = |y: &usize| screen.row(*y).iter().any(prompt::is_text);
        let Some(y) = (0..input_row).rfind(has_text) else { return input_row };
        if trailer_of(&screen.line(y)).is_some() { y + 1 } else { y }
    }
}

//! Tells an empty prompt from one with a draft, even by a pattern that would match both.

use crate::likeness::slack;
use crate::pattern::Pattern;
use crate::screen::{Cell, Screen, cells_in, text_of};

/// A prompt may end in this many blanks. A cursor further out follows a draft of spaces.
const PROMPT_BLANKS: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prompt {
    Empty,
    Draft,
    Missing,
}

pub(super) fn is_text(cell: &Cell) -> bool {
    !cell.is_blank() && !cell.is_border()
}

impl Prompt {
    pub(super) fn at_cursor(idle: &Pattern, screen: &Screen) -> Self {
        let (x, y) = (screen.geometry().cursor_x, screen.cursor_y());
        let row = screen.solid_row(y);
        match Self::of(idle, &row, x) {
            // The pattern may spell out the suggestion.
            Self::Missing if idle.is_match(&screen.line(y)) => {
                let typed = row.iter().any(|cell| cell.col >= x && is_text(cell));
                if typed { Self::Draft } else { Self::Empty }
            }
            prompt => prompt,
        }
    }

    /// Judges `row` with the cursor in column `x`.
    pub(super) fn of(idle: &Pattern, row: &[Cell], x: u16) -> Self {
        if length(idle, row).is_some_and(|prompt| row[prompt..].iter().any(is_text)) {
            return Self::Draft;
        }
        let before = &row[..row.partition_point(|cell| cell.col < x)];
        let missing = x.saturating_sub(before.last().map_or(0, Cell::end));
        let padded: String = before.iter().map(|cell| cell.ch).collect();
        let padded = padded + &" ".repeat(missing.into());
        let trimmed = |cells| text_of(cells).trim_end().to_owned();
        let candidates = [trimmed(row), padded, trimmed(before)];
        let Some(bytes) = candidates.iter().find_map(|text| Some(idle.find(text)?.end())) else {
            return Self::Missing;
        };
        let (matched, rest) = row.split_at(cells_in(row, bytes));
        let (glued, rest) = rest.split_at(glued(matched, rest, x));
        let last = matched.iter().chain(glued).rfind(|cell| cell.col < x && !cell.is_blank());
        let room = PROMPT_BLANKS.saturating_add(slack(before));
        let far = x.saturating_sub(last.map_or(0, Cell::end)) > room;
        // If the pattern matches only with all the blanks, they belong to the prompt.
        let spelled = idle.is_match(&candidates[1])
            && candidates[1].strip_suffix(' ').is_some_and(|shorter| !idle.is_match(shorter));
        if rest.iter().any(is_text) || (far && !spelled) { Self::Draft } else { Self::Empty }
    }
}

/// How much of `rest` is punctuation that belongs to the prompt, as with `^>` on `>>> `.
fn glued(matched: &[Cell], rest: &[Cell], x: u16) -> usize {
    let Some(last) = matched.last().filter(|cell| !cell.is_blank()) else { return 0 };
    let is_mark = |cell: &&Cell| cell.col < x && !cell.is_blank() && !cell.ch.is_alphanumeric();
    let marks = &rest[..rest.iter().take_while(is_mark).count()];
    // In `>!`, with no blank before the cursor, the `!` was typed.
    let closed = marks.last().is_some_and(|mark| mark.end() < x);
    let same = marks.iter().all(|mark| mark.ch == last.ch);
    if closed || same || last.ch.is_alphanumeric() { marks.len() } else { 0 }
}

/// The number of cells in the shortest prompt that starts `row` and ends at a blank.
pub(super) fn length(idle: &Pattern, row: &[Cell]) -> Option<usize> {
    let mut prefix = String::new();
    for (index, cell) in row.iter().enumerate() {
        let bare = prefix.len();
        prefix.push(cell.ch);
        let ends_word = cell.is_blank() && index > 0 && !row[index - 1].is_blank();
        if ends_word && (idle.is_match(&prefix[..bare]) || idle.is_match(&prefix)) {
            return Some(index);
        }
    }
    None
}

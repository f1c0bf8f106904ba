//! Finds the text that we typed on the screen of a program that has no input box.

use unicode_width::UnicodeWidthStr;

use super::prompt::{Prompt, is_text};
use crate::likeness::{shows, slack, trailing_blanks};
use crate::markers::trailer_of;
use crate::pattern::Pattern;
use crate::reading::Holds;
use crate::screen::{Cell, Screen, is_border};

/// We search for this much of a line: enough to be unique, and little enough to fit a small pane.
const NEEDLE_CHARS: usize = 32;

/// A row that ends in this much of our text is taken for ours, whatever it starts with.
const ROW_TAIL_CHARS: usize = 4;

/// A row and a column.
type Place = (usize, u16);

/// Where our text stands, and what that means.
pub(super) struct Echo {
    start: Place,
    /// The place after its last character.
    end: Place,
    pub(super) holds: Holds,
}

/// The characters of a screen that survive wrapping and framing, in reading order.
struct Stream<'a> {
    screen: &'a Screen,
    chars: Vec<char>,
    cells: Vec<(usize, &'a Cell)>,
}

/// What the shape of our text says about where the cursor belongs.
struct Extent {
    /// The number of blanks after the last visible character.
    blanks: u16,
    ends_in_blank_line: bool,
    /// The text is taller than the pane, so a line editor may leave stale text behind the cursor.
    overflows: bool,
}

impl Extent {
    fn of(typed: &str, screen: &Screen) -> Self {
        let columns = usize::from(screen.geometry().cols.max(1));
        let rows: usize = typed.lines().map(|line| line.width() / columns + 1).sum();
        Self {
            blanks: trailing_blanks(typed),
            ends_in_blank_line: typed.ends_with('\n'),
            overflows: rows >= usize::from(screen.geometry().rows),
        }
    }
}

fn significant(text: &str) -> Vec<char> {
    text.chars().filter(|ch| shows(*ch) && !is_border(*ch)).collect()
}

fn tail(chars: &[char], count: usize) -> &[char] {
    &chars[chars.len().saturating_sub(count)..]
}

impl Echo {
    /// `at_prompt` says that the cursor is at an empty prompt, so our text can only be above it.
    pub(super) fn find(
        idle: &Pattern,
        screen: &Screen,
        typed: &str,
        at_prompt: bool,
    ) -> Option<Self> {
        let stream = Stream::new(screen);
        let trailer = trailer_of(typed);
        let mut lines = typed.lines().rev().map(significant);
        let last = trailer.map(significant).or_else(|| lines.find(|line| !line.is_empty()))?;
        let extent = Extent::of(typed, screen);
        let ours = significant(typed);
        let first = typed.lines().map(significant).find(|line| !line.is_empty())?;

        let mut found = Vec::new();
        for end in stream.ends_of(tail(&last, NEEDLE_CHARS)) {
            let (start, whole) = stream.start_of(&ours, &first, end);
            let (y, cell) = stream.cells[end - 1];
            let end = (y, cell.end());
            let lead = if whole { lead(idle, screen, start) } else { Lead::Unseen };
            let holds = match position(screen, end, &extent) {
                Holds::Ours | Holds::AtMargin if lead == Lead::Other => Holds::Mixed,
                holds => holds,
            };
            let passed = matches!(holds, Holds::Passed { .. });
            // Without a trailer, a few characters inside any row could be taken for ours.
            let chance = trailer.is_none()
                && y != screen.cursor_y()
                && (!passed && holds != Holds::AtMargin && lead != Lead::Prompt
                    || passed && is_followed(screen, end));
            if !chance && (passed || !at_prompt) {
                found.push((lead, Self { start, end, holds }));
            }
        }
        // A question may quote what it was just sent, as in `Are you sure (yes/no)?`.
        let has_passed = |(lead, echo): &(Lead, Self)| {
            *lead == Lead::Prompt && matches!(echo.holds, Holds::Passed { .. })
        };
        if trailer.is_none()
            && Prompt::at_cursor(idle, screen) == Prompt::Missing
            && found.iter().any(has_passed)
        {
            found.retain(|(lead, echo)| *lead != Lead::Other || !is_followed(screen, echo.end));
        }
        // What is at the cursor comes first. Otherwise a program's answer may repeat our text,
        // and the input is the first copy of a trailer, or the latest copy at a prompt.
        let best = found.into_iter().enumerate().max_by_key(|(index, (lead, echo))| {
            let index = *index as isize;
            let ready = matches!(echo.holds, Holds::Ours | Holds::AtMargin);
            let order = if trailer.is_some() { -index } else { index };
            (ready, echo.holds == Holds::Mixed, *lead == Lead::Prompt, order)
        });
        best.map(|(_, (_, echo))| echo)
    }

    pub(super) fn first_row(&self) -> usize {
        self.start.0
    }

    /// Row `y` without our text.
    pub(super) fn others(&self, screen: &Screen, y: usize) -> Vec<Cell> {
        let is_ours = |cell: &&Cell| (self.start..self.end).contains(&(y, cell.col));
        screen.row(y).iter().filter(|cell| !is_ours(cell)).copied().collect()
    }
}

impl<'a> Stream<'a> {
    fn new(screen: &'a Screen) -> Self {
        let cells =
            (0..screen.height()).flat_map(|y| screen.row(y).iter().map(move |cell| (y, cell)));
        let cells: Vec<_> = cells.filter(|(_, cell)| shows(cell.ch) && !cell.is_border()).collect();
        Self { screen, chars: cells.iter().map(|(_, cell)| cell.ch).collect(), cells }
    }

    /// The index after each occurrence of `needle`, which is not empty.
    fn ends_of(&self, needle: &[char]) -> Vec<usize> {
        let hits = self.chars.windows(needle.len()).enumerate().filter(|(_, it)| *it == needle);
        hits.map(|(start, _)| start + needle.len()).collect()
    }

    /// Where the copy of `ours` that ends at `end` starts, and whether that is its true start.
    fn start_of(&self, ours: &[char], first_line: &[char], end: usize) -> (Place, bool) {
        let place = |index: usize| (self.cells[index].0, self.cells[index].1.col);
        let pairs = self.chars[..end].iter().rev().zip(ours.iter().rev());
        let same = pairs.take_while(|(shown, typed)| shown == typed).count();
        if same == ours.len() || same == end {
            return (place(end - same.max(1)), same == ours.len());
        }
        // Other text interrupts ours, such as a prompt on each line.
        let head = &first_line[..first_line.len().min(NEEDLE_CHARS)];
        if let Some(start) = self.chars[..end].windows(head.len()).rposition(|it| it == head) {
            return (place(start), true);
        }
        let is_ours = |y: &usize| {
            let row = significant(&self.screen.line(*y));
            let tail = tail(&row, ROW_TAIL_CHARS);
            tail.is_empty() || ours.windows(tail.len()).any(|it| it == tail)
        };
        let (y, _) = place(end - same.max(1));
        (((0..y).rev().take_while(is_ours).last().unwrap_or(y), 0), false)
    }
}

/// What precedes our text on its first row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lead {
    Prompt,
    /// A draft, or words that are no prompt and may be a question.
    Other,
    /// Nothing on the row shows whether there was a prompt.
    Unseen,
}

fn lead(idle: &Pattern, screen: &Screen, (y, x): Place) -> Lead {
    let row = screen.row(y);
    let before = &row[..row.partition_point(|cell| cell.col < x)];
    match Prompt::of(idle, before, x) {
        Prompt::Empty => Lead::Prompt,
        // The blanks after the prompt are our own indentation.
        Prompt::Draft if is_prompt_and_blanks(idle, before) => Lead::Prompt,
        Prompt::Draft => Lead::Other,
        Prompt::Missing if before.iter().any(|cell| cell.ch.is_alphanumeric()) => Lead::Other,
        Prompt::Missing => Lead::Unseen,
    }
}

fn is_prompt_and_blanks(idle: &Pattern, cells: &[Cell]) -> bool {
    let end = cells.iter().rfind(|cell| !cell.is_blank()).map_or(0, Cell::end);
    Prompt::of(idle, cells, end.saturating_add(1)) == Prompt::Empty
}

fn is_followed(screen: &Screen, (y, x): Place) -> bool {
    screen.solid_row(y).iter().any(|cell| cell.col >= x && shows(cell.ch) && !cell.is_border())
}

/// Where the cursor stands in relation to text that ends at `end`.
fn position(screen: &Screen, end: Place, extent: &Extent) -> Holds {
    let geometry = screen.geometry();
    let (y, cursor_y) = (end.0, screen.cursor_y());
    let has_text = |y: usize| screen.row(y).iter().any(is_text);
    let followed = !extent.overflows && is_followed(screen, end);
    let slack = slack(screen.row(y));
    let reach = end.1.saturating_add(extent.blanks).saturating_add(slack);
    if cursor_y <= y {
        let near = (end.1.saturating_sub(slack)..=reach).contains(&geometry.cursor_x);
        return if cursor_y == y && near && !followed { Holds::Ours } else { Holds::Mixed };
    }
    if extent.ends_in_blank_line && cursor_y == y + 1 && !followed {
        // A continuation prompt may stand there, but no words.
        let has_words = screen.line(cursor_y).contains(char::is_alphanumeric);
        return if has_words { Holds::Mixed } else { Holds::Ours };
    }
    let is_full = |y: usize| screen.row(y).last().is_some_and(|cell| cell.end() >= geometry.cols);
    if followed && (y..cursor_y).all(is_full) {
        return Holds::Mixed;
    }
    let wrapped = (cursor_y, geometry.cursor_x) == (y + 1, 0) && reach >= geometry.cols;
    if wrapped && !followed && !has_text(cursor_y) {
        return Holds::AtMargin;
    }
    Holds::Passed { answered: (y + 1..cursor_y).any(has_text) }
}

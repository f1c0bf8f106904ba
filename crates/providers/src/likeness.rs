//! Compares text on a screen with text that was typed, which programs wrap, indent and normalise.

use unicode_width::UnicodeWidthChar;

use crate::screen::Cell;

/// Whether `ch` can be relied on to show. Blanks change with wrapping, and terminals drop
/// characters without width.
pub(super) fn shows(ch: char) -> bool {
    !ch.is_whitespace() && ch.width().is_some_and(|width| width > 0)
}

/// The characters of `text` that show.
pub(super) fn squeeze(text: &str) -> String {
    text.chars().filter(|ch| shows(*ch)).collect()
}

/// Whether `ch` is an emoji or a combining character. Programs compose these, or disagree with tmux
/// on their width and draw over them.
pub(super) fn is_fragile(ch: char) -> bool {
    let pictograph = matches!(ch, '\u{2600}'..='\u{27bf}' | '\u{1f000}'..='\u{1faff}');
    pictograph || ch.width() == Some(0)
}

/// The ASCII of `text` without accented letters, for comparing text that has fragile characters.
pub(super) fn skeleton(text: &str) -> String {
    let mut kept = String::new();
    let mut chars = text.chars().peekable();
    while let Some(ch) = chars.next() {
        let accented = chars.peek().is_some_and(|next| ('\u{300}'..='\u{36f}').contains(next));
        if ch.is_ascii_graphic() && !accented {
            kept.push(ch);
        }
    }
    kept
}

/// By how many columns tmux's idea of the width of `cells` may differ from ours.
pub(super) fn slack(cells: &[Cell]) -> u16 {
    let fragile = cells.iter().filter(|cell| is_fragile(cell.ch)).count();
    u16::try_from(2 * fragile).unwrap_or(u16::MAX)
}

/// How far behind the last visible character of `typed` the cursor may stand.
pub(super) fn trailing_blanks(typed: &str) -> u16 {
    u16::try_from(typed.len() - typed.trim_end().len()).unwrap_or(u16::MAX)
}

//! Finds which of the hooks' asks is about the dialog on the screen. Several may wait in line.

use amp_mesh_providers::Dialog;

use super::{Asked, Open};

/// A dialog that cuts a long command short still shows this many of its first or last letters.
const SURELY_SHOWN: usize = 30;

/// What is left of a text however a program wraps, frames or quotes it.
pub(crate) fn letters(text: &str) -> String {
    text.chars().filter(|ch| ch.is_alphanumeric()).collect()
}

pub(crate) fn without_blanks(text: &str) -> String {
    text.split_whitespace().collect()
}

/// How many of the ask's letters the screen is known to show.
fn likeness(asked: &Asked, screen: &str) -> usize {
    let shown = Vec::from_iter(letters(&asked.ask.shown).chars());
    let part = shown.len().min(SURELY_SHOWN);
    let parts = [&shown[..], &shown[..part], &shown[shown.len() - part..]];
    parts.iter().find(|it| screen.contains(&String::from_iter(**it))).map_or(0, |it| it.len())
}

/// `asks` are oldest first, and `earlier` is the dialog of the look before.
pub(super) fn choose<'a>(
    asks: &[&'a Asked],
    earlier: Option<&Open>,
    dialog: &Dialog,
) -> Option<&'a Asked> {
    let (screen, current) =
        (letters(&dialog.text), earlier.and_then(|it| Some(it.asked.as_ref()?.id)));
    let best = asks.iter().map(|it| likeness(it, &screen)).max()?;
    if best > 0 {
        let alike = Vec::from_iter(asks.iter().copied().filter(|it| likeness(it, &screen) == best));
        // An answer by keys must not be shown with the words of another ask that begins the same.
        let is_sure = |it: &&Asked| it.is_waiting || alike.iter().all(|other| other.ask == it.ask);
        return alike.last().copied().filter(is_sure);
    }
    // An answer that goes to its own hook is right whichever dialog is in front.
    let is_unchanged = earlier.is_some_and(|it| it.dialog.text == dialog.text);
    let waiting = || asks.iter().copied().filter(|it| it.is_waiting);
    waiting()
        .find(|it| Some(it.id) == current && is_unchanged)
        .or_else(|| waiting().find(|it| Some(it.id) != current))
}

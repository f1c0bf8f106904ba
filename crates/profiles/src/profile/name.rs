//! What a profile or one of its servers may be called.

use std::path::Path;

use amp_mesh_protocol::Result;
use unicode_normalization::UnicodeNormalization;

use crate::front_matter::{self, Place};
use crate::text;

const BYTES: usize = 64;

fn is_allowed(ch: char) -> bool {
    ch.is_ascii_alphanumeric() || matches!(ch, '_' | '-')
}

pub(super) fn checked(name: String, place: &Place) -> Result<String> {
    if name.len() > BYTES || !name.chars().all(is_allowed) {
        return Err(place.broken(format!("a name is up to {BYTES} letters, digits, `-` and `_`")));
    }
    Ok(name)
}

/// Copilot's agents have titles, such as `API Architect`.
pub(super) fn without_spaces(title: &str) -> String {
    Vec::from_iter(title.split_whitespace()).join("-")
}

/// Takes a profile's name from a path like `NAME.md`, `NAME.agent.md` or `NAME/agent.md`.
pub(super) fn of_file(file: &Path) -> String {
    let folder = file.parent().and_then(Path::file_name);
    let is_named = file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("agent.md"));
    let folder = folder.filter(|folder| is_named && *folder != "profiles");
    let stem = folder.or(file.file_stem()).unwrap_or_default().to_string_lossy();
    let stem = stem.strip_suffix(".agent").unwrap_or(&stem);
    stem.nfc().map(|ch| if is_allowed(ch) { ch } else { '-' }).take(BYTES).collect()
}

/// What the `name` line of a file says, when the file does not parse.
pub(super) fn written_in(bytes: &[u8]) -> Option<String> {
    let text = text::decode("", bytes).ok()?;
    let value = front_matter::written_value(&text, "name")?;
    let name = value.split_whitespace().next()?.trim_matches(['"', '\'']);
    name.chars().all(is_allowed).then(|| name.to_owned())
}

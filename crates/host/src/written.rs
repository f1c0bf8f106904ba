//! Text files, paths and durations, as people write and save them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result, limits};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

/// What editors and web pages put in place of a space, and of plain quotes and dashes.
pub const NO_BREAK_SPACE: char = '\u{a0}';
pub const TYPOGRAPHIC: [char; 7] = ['“', '”', '„', '‘', '’', '–', '—'];

/// An error names the line.
pub fn parse_toml<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    let text = decode(&path.display().to_string(), bytes)?;
    toml::from_str(&text).map_err(|cause| {
        let line = line_at(&text, cause.span().map_or(0, |span| span.start));
        let message = format!("{}, line {line}: {}", path.display(), cause.message().trim());
        let hint = text.lines().nth(line - 1).and_then(hint_at_lookalikes);
        Error::new(ErrorCode::BadConfig, message)
            .hint(hint.unwrap_or("correct that line, or delete it to get the default".into()))
    })
}

/// Without a byte order mark, and with plain line ends.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 with no byte order mark can pass for UTF-8 that is full of NULs.
    let is_fault = |ch| ch == '\0' || (is_malformed && ch == char::REPLACEMENT_CHARACTER);
    let Some(fault) = text.find(is_fault) else { return Ok(text) };
    let cause = if text[fault..].starts_with('\0') { "holds a NUL, or is" } else { "is" };
    let message = format!("{file}, line {}: the text {cause} not UTF-8", line_at(&text, fault));
    Err(Error::new(ErrorCode::BadConfig, message).hint("save the file as UTF-8"))
}

/// For a line that does not parse, since its writer cannot see what is wrong with it.
pub fn hint_at_lookalikes(line: &str) -> Option<String> {
    let found = match line.chars().find(|ch| *ch == NO_BREAK_SPACE || TYPOGRAPHIC.contains(ch))? {
        NO_BREAK_SPACE => "a non-breaking space".into(),
        sign => format!("the typographic sign {sign}"),
    };
    Some(format!("that line has {found}; type a plain one"))
}

/// From one.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// With the user's home for a `~`.
pub fn with_home(path: &Path) -> PathBuf {
    let in_home = || Some(std::env::home_dir()?.join(path.strip_prefix("~").ok()?));
    in_home().unwrap_or_else(|| path.into())
}

/// `500ms`, `30s`, `5m`, `2h`, `7d`; a bare number means seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // Or `5M` would be five months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    // The bound keeps every sum of an instant and a duration from overflowing.
    parsed.filter(|duration| *duration <= limits::LONGEST_TTL).ok_or_else(|| {
        let message =
            format!("{text:?} is not a duration of up to ten years, such as 500ms, 30s, 5m or 2h");
        Error::new(ErrorCode::InvalidInput, message)
    })
}

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse_duration(&text_or_number(from)?).map_err(D::Error::custom)
}

pub fn text_or_number<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

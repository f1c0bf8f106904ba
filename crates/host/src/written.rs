//! Text files, paths and durations, as people write and save them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result, err, limits};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

/// What editors and web pages put in place of a space, and of plain quotes and dashes.
pub const NO_BREAK_SPACE: char = '\u{a0}';
pub const TYPOGRAPHIC: [char; 7] = ['“', '”', '„', '‘', '’', '–', '—'];

/// Parses a TOML file. An error names the line.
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

/// The same text in UTF-8, without a byte order mark. UTF-16 is known by its mark, and all other
/// bytes pass as they are. Nothing else in amp deals with encodings.
pub fn as_utf8<R: Read>(text: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(text)
}

/// [`as_utf8`], for text that is in memory.
pub fn to_utf8(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    // Reading from memory cannot fail.
    let _ = as_utf8(bytes).read_to_end(&mut text);
    text
}

/// The text of a file, with plain line ends. An error names the first line that is not text.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String> {
    let text = String::from_utf8_lossy(&to_utf8(bytes)).replace("\r\n", "\n").replace('\r', "\n");
    let was_utf8 = str::from_utf8(bytes).is_ok();
    // UTF-16 with no byte order mark can pass for UTF-8 that is full of NULs.
    let is_fault = |ch| ch == '\0' || (!was_utf8 && ch == char::REPLACEMENT_CHARACTER);
    let Some(fault) = text.find(is_fault) else { return Ok(text) };
    let cause = if text[fault..].starts_with('\0') { "holds a NUL, or is" } else { "is" };
    Err(err!(BadConfig, "{file}, line {}: the text {cause} not UTF-8", line_at(&text, fault))
        .hint("save the file as UTF-8"))
}

/// Points out a lookalike character in a line that does not parse, which its writer cannot see.
pub fn hint_at_lookalikes(line: &str) -> Option<String> {
    let found = match line.chars().find(|ch| *ch == NO_BREAK_SPACE || TYPOGRAPHIC.contains(ch))? {
        NO_BREAK_SPACE => "a non-breaking space".into(),
        sign => format!("the typographic sign {sign}"),
    };
    Some(format!("that line has {found}; type a plain one"))
}

/// The 1-based number of the line that contains this byte offset.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Expands a leading `~` to the user's home directory.
pub fn with_home(path: &Path) -> PathBuf {
    let in_home = || Some(std::env::home_dir()?.join(path.strip_prefix("~").ok()?));
    in_home().unwrap_or_else(|| path.into())
}

/// `500ms`, `30s`, `5m`, `2h`, `7d`; a bare number means seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // Without lowercasing, `5M` would be five months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    // The bound keeps every sum of an instant and a duration from overflowing.
    parsed.filter(|duration| *duration <= limits::LONGEST_TTL).ok_or_else(|| {
        let examples = "500ms, 30s, 5m or 2h";
        err!(InvalidInput, "{text:?} is not a duration of up to ten years, such as {examples}")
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

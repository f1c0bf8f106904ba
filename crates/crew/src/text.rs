//! The text of a file that a person wrote, however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Error, ErrorCode, IoContext, Result};

/// For a profile, a flow or a team. A prompt becomes one argument of a command, and Linux allows
/// 128 KiB for that.
pub(crate) const FILE_BYTES: usize = 100 << 10;

/// What editors and web pages put in place of a space, and of plain quotes and dashes.
pub(crate) const NO_BREAK_SPACE: char = '\u{a0}';
pub(crate) const TYPOGRAPHIC: [char; 7] = ['“', '”', '„', '‘', '’', '–', '—'];

pub fn read(file: &Path, limit: usize) -> Result<String> {
    decode(&file.display().to_string(), &bytes_of(file, limit)?)
}

pub(crate) fn bytes_of(file: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let opened = File::open(file).cannot("read", file)?;
    opened.take(limit as u64 + 1).read_to_end(&mut bytes).cannot("read", file)?;
    if bytes.len() > limit {
        let message = format!("{} is over the limit of {} KiB", file.display(), limit >> 10);
        return Err(Error::new(ErrorCode::TooLarge, message)
            .hint("move most of the text into a file that it tells the agent to read"));
    }
    Ok(bytes)
}

/// Without a byte order mark, and with plain line ends.
pub(crate) fn decode(file: &str, bytes: &[u8]) -> Result<String> {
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
pub(crate) fn hint_at_lookalikes(line: &str) -> Option<String> {
    let found = match line.chars().find(|ch| *ch == NO_BREAK_SPACE || TYPOGRAPHIC.contains(ch))? {
        NO_BREAK_SPACE => "a non-breaking space".into(),
        sign => format!("the typographic sign {sign}"),
    };
    Some(format!("that line has {found}; type a plain one"))
}

/// From one.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// With the user's home for a `~`.
pub(crate) fn with_home(path: &Path) -> PathBuf {
    let in_home = || Some(std::env::home_dir()?.join(path.strip_prefix("~").ok()?));
    in_home().unwrap_or_else(|| path.into())
}

//! Errors that point to a line and a key of a provider's file.

use amp_mesh_host::written::line_at;
use amp_mesh_protocol::{Error, did_you_mean, err};

pub(super) const FORMAT_HINT: &str = "docs/writing-a-provider.md describes the format, and \
                                      `amp provider show` prints a provider that works";

pub(super) fn misread(label: &str, source: &str, error: &toml::de::Error) -> Error {
    let line = line_at(source, error.span().map_or(0, |span| span.start));
    let cause = error.message().replace("unknown field", "unknown key");
    let cause = cause.replace("missing field", "missing key");
    let broken = broken(label, line, &key_at(source, line), &cause);
    // Serde lists the unknown word and then the expected ones, each in backticks.
    let mut words = cause.split('`').skip(1).step_by(2);
    match words.next().and_then(|word| did_you_mean(word, words)) {
        Some(hint) if cause.starts_with("unknown") => broken.hint(hint),
        _ => broken,
    }
}

pub(super) fn broken(file: &str, line: usize, key: &str, cause: &str) -> Error {
    let key = if key.is_empty() { String::new() } else { format!(", key `{key}`") };
    err!(BadConfig, "{file}, line {line}{key}: {cause}").hint(FORMAT_HINT)
}

/// The key or table that `line` belongs to. This has to work on a file that does not parse.
fn key_at(source: &str, line: usize) -> String {
    let is_key = |word: &&str| {
        !word.is_empty() && word.chars().all(|ch| ch.is_alphanumeric() || "_-.".contains(ch))
    };
    let keys = source.lines().take(line).filter_map(|text| {
        let table = text.strip_prefix('[').map(|rest| rest.trim_end().trim_matches(['[', ']']));
        table.or_else(|| Some(text.split_once('=')?.0.trim())).filter(is_key)
    });
    keys.last().unwrap_or_default().to_owned()
}

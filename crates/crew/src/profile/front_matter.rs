//! Splits a Markdown file into its YAML keys and its body. Only this module knows the YAML library.

use std::collections::BTreeMap;

use amp_mesh_protocol::Result;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Place;

pub(crate) struct Document<'a> {
    /// In the order of the file.
    pub keys: Vec<(Place, Value)>,
    pub body: &'a str,
}

pub(crate) fn is_in(text: &str) -> bool {
    text.trim_start().lines().next().is_some_and(is_fence)
}

fn is_fence(line: &str) -> bool {
    line.trim_end().len() >= 3 && line.trim_end().bytes().all(|byte| byte == b'-')
}

pub(crate) fn split<'a>(file: &str, text: &'a str) -> Result<Document<'a>> {
    if !is_in(text) {
        return Ok(Document { keys: Vec::new(), body: text });
    }
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let place = |line: usize| Place {
        file: file.into(),
        line,
        key: key_at(&lines, line),
        written: String::new(),
    };
    let open = lines.iter().position(|line| !line.trim().is_empty()).unwrap_or_default();
    let close = (open + 1..lines.len()).find(|&at| is_fence(lines[at]));
    let close = close.ok_or_else(|| place(open + 1).broken("no `---` ends the front matter"))?;
    let body = &text[lines[..=close].iter().map(|line| line.len()).sum()..];

    // Padded, so that the parser's lines are the file's.
    let yaml = "\n".repeat(open + 1) + &lines[open + 1..close].concat();
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let parsed: Option<BTreeMap<String, Spanned<Value>>> =
        serde_saphyr::from_str_with_options(&yaml, options).map_err(|error| {
            let line = error.location().map_or(0, |at| at.line() as usize).clamp(open + 1, close);
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            // The rest is advice for whoever calls the parser.
            place(line).broken(cause.split(", set ").next().unwrap_or(cause))
        })?;
    let mut keys: Vec<_> = (parsed.into_iter().flatten())
        .map(|(key, value)| {
            // A list or a map begins on the line after its key.
            let at = value.referenced.line() as usize;
            let line = (1..=at).rev().find(|&line| key_on(&lines, line) == Some(&key));
            let line = line.unwrap_or(at);
            let written = lines.get(line.saturating_sub(1)..close).unwrap_or_default().concat();
            (Place { file: file.into(), line, key, written }, value.value)
        })
        .collect();
    keys.sort_by_key(|(place, _)| place.line);
    Ok(Document { keys, body })
}

fn key_on<'a>(lines: &[&'a str], line: usize) -> Option<&'a str> {
    let key = lines.get(line.checked_sub(1)?)?.split_once(':')?.0.trim_end();
    Some(key).filter(|key| key.starts_with(char::is_alphabetic) && !key.contains(' '))
}

/// The top-level key that `line` belongs to. This has to work on YAML that does not parse.
fn key_at(lines: &[&str], line: usize) -> String {
    (1..=line).rev().find_map(|line| key_on(lines, line)).unwrap_or_default().into()
}

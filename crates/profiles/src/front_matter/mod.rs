//! Splits a Markdown file into its YAML keys and its body. Only this module knows the YAML library.

mod field;
mod place;

use std::collections::BTreeMap;
use std::rc::Rc;

use amp_mesh_protocol::Result;
use serde_json::Value;
use serde_saphyr::Spanned;

pub(crate) use self::field::{Field, Fields, spelling};
pub(crate) use self::place::Place;
use crate::text::NO_BREAK_SPACE;

pub(crate) fn is_in(text: &str) -> bool {
    text.trim_start().lines().next().is_some_and(is_fence)
}

fn is_fence(line: &str) -> bool {
    line.trim_end().len() >= 3 && line.trim_end().bytes().all(|byte| byte == b'-')
}

/// Returns the fields of the front matter, and the body. Each error about the file gets `hint`.
pub(crate) fn split<'a>(
    file: &str,
    text: &'a str,
    hint: &'static str,
) -> Result<(Fields, &'a str)> {
    if !is_in(text) {
        return Ok((Fields::default(), text));
    }
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let place = |line: usize| Place { file: file.into(), line, key: key_at(&lines, line), hint };
    let open = lines.iter().position(|line| !line.trim().is_empty()).unwrap_or_default();
    let close = (open + 1..lines.len()).find(|&at| is_fence(lines[at]));
    let close = close.ok_or_else(|| place(open + 1).broken("no `---` ends the front matter"))?;
    let body = &text[lines[..=close].iter().map(|line| line.len()).sum()..];

    // Blank lines come first, so that the parser's line numbers match the file's.
    let keys = lines[open + 1..close].iter().map(|line| with_quoted_description(line));
    let yaml = "\n".repeat(open + 1) + &String::from_iter(keys);
    // YAML takes a no-break space for a letter, so a pasted indent would move a key out of its map.
    let yaml: Rc<str> = yaml.replace(NO_BREAK_SPACE, " ").into();
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let parsed: Option<BTreeMap<String, Spanned<Value>>> =
        serde_saphyr::from_str_with_options(&yaml, options).map_err(|error| {
            let line = error.location().map_or(0, |at| at.line() as usize).clamp(open + 1, close);
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            // The parser's message ends with advice for programmers, which is cut off.
            let error = place(line).broken(cause.split(", set ").next().unwrap_or(cause));
            match lines[line - 1].split_once(':') {
                Some((_, value)) if !value.starts_with(char::is_whitespace) => {
                    error.hint("a space must follow the colon after a key")
                }
                _ => error,
            }
        })?;
    let mut keys: Vec<_> = (parsed.into_iter().flatten())
        .map(|(key, value)| {
            // A list or a map begins on the line after its key.
            let at = value.referenced.line() as usize;
            let line = (1..=at).rev().find(|&line| key_on(&lines, line) == Some(&key));
            let line = line.unwrap_or(at);
            Field { place: Place { key, ..place(line) }, value: value.value, yaml: yaml.clone() }
        })
        .collect();
    keys.sort_by_key(|field| field.place.line);
    let mut fields = Fields::default();
    keys.into_iter().try_for_each(|field| fields.insert(&field.place.key.clone(), field))?;
    Ok((fields, body))
}

/// Claude Code writes a description as it is, colons and all, which is not YAML.
fn with_quoted_description(line: &str) -> String {
    match line.strip_prefix("description: ").map(str::trim) {
        Some(text) if text.starts_with(char::is_alphanumeric) && text.contains(": ") => {
            format!("description: '{}'\n", text.replace('\'', "''"))
        }
        _ => line.into(),
    }
}

/// What follows `key` on its line. This works on YAML that does not parse.
pub(crate) fn written_value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let is_it = |written: &str| {
        !written.starts_with(char::is_whitespace) && spelling(written) == spelling(key)
    };
    pairs.find(|(written, _)| is_it(written)).map(|(_, value)| value).filter(|_| is_in(text))
}

fn key_on<'a>(lines: &[&'a str], line: usize) -> Option<&'a str> {
    let key = lines.get(line.checked_sub(1)?)?.split_once(':')?.0.trim_end();
    Some(key).filter(|key| key.starts_with(char::is_alphabetic) && !key.contains(' '))
}

/// The top-level key that `line` belongs to. This has to work on YAML that does not parse.
fn key_at(lines: &[&str], line: usize) -> String {
    (1..=line).rev().find_map(|line| key_on(lines, line)).unwrap_or_default().into()
}

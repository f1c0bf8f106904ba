//! All that reaches stdout and stderr. Text goes out neutralised, because much of it is mail.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use amp_mesh_api::format::{list, local_time, local_time_as, merged, utc, word};
use amp_mesh_api::views;
use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::{Error, ErrorCode, Result, neutralise};
use serde::Serialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: i32 = 141;

/// `--json`, which holds for the whole process as stdout does.
static WANTS_JSON: AtomicBool = AtomicBool::new(false);

pub(crate) fn choose_json(wanted: bool) {
    WANTS_JSON.store(wanted, Ordering::Relaxed);
}

pub(crate) fn wants_json() -> bool {
    WANTS_JSON.load(Ordering::Relaxed)
}

/// Prints `value` with `--json`, and otherwise `words`.
pub(crate) fn report(value: &impl Serialize, words: impl FnOnce() -> String) -> Result<()> {
    if wants_json() { json(value) } else { text(&words()) }
}

/// Prints a line for the person on stderr, so that it stays out of what a script reads.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", neutralise(text));
}

/// A [`note`] that is left out with `--json`.
pub(crate) fn remark(text: &str) {
    if !wants_json() {
        note(text);
    }
}

pub(crate) fn warning(text: &str) {
    note(&format!("Warning: {text}"));
}

pub(crate) fn warnings(warnings: impl IntoIterator<Item: ToString>) {
    warnings.into_iter().for_each(|it| warning(&it.to_string()));
}

pub(crate) fn error(error: &Error) {
    note(&format!("Error: {error}"));
    hint(error);
}

/// Prints the error, and ends the process with the exit code for it.
pub(crate) fn fail(failure: &Error) -> ! {
    error(failure);
    std::process::exit(match failure.code {
        ErrorCode::Usage => 2,
        ErrorCode::TimedOut => 3,
        _ => 1,
    })
}

pub(crate) fn hint(error: &Error) {
    error.hint.iter().for_each(|hint| note(&format!("Hint: {hint}")));
}

/// Writes to stdout without neutralising. Use it only for text that is known to be harmless.
pub(crate) fn verbatim(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => std::process::exit(BROKEN_PIPE),
        written => written.map_err(|cause| Error::io("write to stdout", &cause)),
    }
}

/// Prints neutralised text with a final newline, or nothing if the text is empty.
pub(crate) fn text(text: &str) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    verbatim(&format!("{}\n", neutralise(text.strip_suffix('\n').unwrap_or(text))))
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    serialised(&format!("{}\n", json!(value)))
}

/// Prints JSON with DEL, C1 and bidi controls escaped, because some terminals obey them.
pub(crate) fn serialised(json: &str) -> Result<()> {
    let mut escaped = String::with_capacity(json.len());
    for ch in json.chars() {
        match ch {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(ch)))
            }
            _ => escaped.push(ch),
        }
    }
    verbatim(&escaped)
}

/// Prints failures, and returns the last for the command to fail with.
pub(crate) fn all_but_the_last(mut failures: Vec<Error>) -> Result<()> {
    let last = failures.pop();
    failures.iter().for_each(error);
    last.map_or(Ok(()), Err)
}

/// Columns, each as wide as its widest cell.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad =
            |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.width() + 2);
        format!("{}\n", String::from_iter(row.iter().zip(widths).map(pad)).trim_end())
    };
    rows.iter().map(line).collect()
}

/// A [`table`] under a heading.
pub(crate) fn headed<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table([heading.map(String::from)].into_iter().chain(rows))
}

/// A [`table`] under a heading, or `otherwise` if there are no rows.
pub(crate) fn listing<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    otherwise: &str,
) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() { otherwise.into() } else { headed(heading, rows) }
}

/// Prints `value` with `--json`, and otherwise a [`listing`].
pub(crate) fn report_rows<const N: usize>(
    value: &impl Serialize,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    otherwise: &str,
) -> Result<()> {
    report(value, || listing(heading, rows, otherwise))
}

/// A message as one line of `log` or `inbox`.
pub(crate) fn line(message: &Summary) -> String {
    let (time, id, state) =
        (local_time(message.sent_at), message.id.short(), message.status.as_str());
    let (from, to) = (message.writer(), message.to.address.shown());
    format!("{time}  {id}  {state:<9}  {from} → {to}  {}", message.gist())
}

/// The JSON keys that every command has for a message. Scripts rely on them.
pub(crate) fn keys(message: &Summary) -> Value {
    json!(views::Message::from(message.clone()))
}

/// A path for a person to read, with `~` for their home.
pub(crate) fn path(path: &Path) -> String {
    let inside =
        std::env::home_dir().and_then(|home| Some(path.strip_prefix(home).ok()?.to_owned()));
    inside.map_or(path.into(), |it| Path::new("~").join(it)).display().to_string()
}

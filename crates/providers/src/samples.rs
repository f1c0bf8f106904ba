//! A folder of labelled screens: `index.tsv`, and `NAME.ansi` or `NAME.txt` for each of its rows.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use amp_mesh_host::{files, written};
use amp_mesh_protocol::{AgentState, Error, IoContext, Result, err};
use serde::Serialize;

use super::Provider;
use crate::screen::{Geometry, Screen};

const COLUMNS: [&str; 8] =
    ["name", "state", "cols", "rows", "cursor_x", "cursor_y", "cursor_visible", "title"];

const LAYOUT_HINT: &str =
    "`amp provider record` writes such a folder; docs/writing-a-provider.md describes it";

/// How a provider read one labelled screen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Checked {
    pub name: String,
    pub expected: AgentState,
    pub got: AgentState,
    pub rule: String,
}

impl Checked {
    /// Whether mail would be typed at the wrong time, or held for no reason. The process, not the
    /// screen, tells `starting` and `exited`.
    pub fn is_mistake(&self) -> bool {
        !matches!(self.expected, AgentState::Starting | AgentState::Exited)
            && (self.expected == AgentState::Idle) != (self.got == AgentState::Idle)
    }
}

pub(super) struct Sample {
    pub(super) name: String,
    pub(super) state: AgentState,
    pub(super) screen: Screen,
}

pub(super) fn read(dir: &Path) -> Result<Vec<Sample>> {
    let index = Index::read(dir)?;
    if index.rows.is_empty() {
        return Err(index.invalid(1, "no screen is listed"));
    }
    index.rows.iter().map(|row| index.sample(dir, row)).collect()
}

/// Reads each screen in `dir` with `provider`.
pub fn check(provider: &Provider, dir: &Path) -> Result<Vec<Checked>> {
    let checked = read(dir)?.into_iter().map(|Sample { name, state, screen }| {
        let reading = provider.read(&screen);
        Checked { name, expected: state, got: reading.state, rule: reading.rule }
    });
    Ok(checked.collect())
}

/// Adds a screen to `dir`, or replaces the one called `label`.
pub fn record(
    dir: &Path,
    label: &str,
    state: AgentState,
    ansi: &str,
    geometry: &Geometry,
) -> Result<()> {
    if !is_label(label) {
        return Err(err!(InvalidInput, "{label:?} cannot name a screen")
            .hint("use letters, digits and `-`"));
    }
    fs::create_dir_all(dir).cannot("create", dir)?;
    let path = dir.join("index.tsv");
    let mut index = match fs::metadata(&path) {
        Ok(file) if file.len() > 0 => Index::read(dir)?,
        _ => Index { path, header: COLUMNS.map(String::from).into(), rows: Vec::new() },
    };
    let values = [
        label.to_owned(),
        state.to_string(),
        geometry.cols.to_string(),
        geometry.rows.to_string(),
        geometry.cursor_x.to_string(),
        geometry.cursor_y.to_string(),
        u8::from(geometry.cursor_visible).to_string(),
        geometry.title.replace(char::is_control, " "),
    ];
    let value = |column: &String| COLUMNS.iter().zip(&values).find(|(name, _)| *name == column);
    let fields = index.header.iter().map(|it| value(it).map(|it| it.1.clone()).unwrap_or_default());
    let row = Row { line: 0, fields: fields.collect() };
    match index.rows.iter().position(|row| index.field(row, "name") == label) {
        Some(old) => index.rows[old] = row,
        None => index.rows.push(row),
    }
    let text = Screen::parse(ansi, geometry.clone()).text() + "\n";
    for (extension, content) in [("ansi", ansi), ("txt", &text)] {
        let path = dir.join(format!("{label}.{extension}"));
        fs::write(&path, content).cannot("write", &path)?;
    }
    index.write()
}

fn is_label(label: &str) -> bool {
    !label.is_empty()
        && label.trim() == label
        && !label.starts_with('.')
        && !label.contains(|ch: char| ch == '/' || ch.is_control())
}

fn read_text(path: &Path) -> Result<String> {
    let bytes =
        files::read_bounded(path).cannot("read", path).map_err(|error| error.hint(LAYOUT_HINT))?;
    Ok(String::from_utf8_lossy(&written::to_utf8(&bytes)).into_owned())
}

struct Row {
    line: usize,
    fields: Vec<String>,
}

struct Index {
    path: PathBuf,
    header: Vec<String>,
    rows: Vec<Row>,
}

impl Index {
    fn read(dir: &Path) -> Result<Self> {
        let path = dir.join("index.tsv");
        let text = read_text(&path)?;
        let lines = text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty());
        let mut rows = lines
            .map(|(text, line)| Row { line, fields: text.split('\t').map(String::from).collect() });
        let Row { line, fields } = rows.next().unwrap_or(Row { line: 1, fields: Vec::new() });
        let header = fields.iter().map(|name| name.trim().to_lowercase()).collect();
        let index = Self { path, header, rows: rows.collect() };
        match COLUMNS.iter().find(|name| !index.header.iter().any(|it| it == *name)) {
            Some(name) => Err(index.invalid(line, &format!("the column `{name}` is missing"))),
            None => Ok(index),
        }
    }

    /// Writes a new file and renames it, so that a full disk does not lose the existing rows.
    fn write(&self) -> Result<()> {
        let rows = std::iter::once(&self.header).chain(self.rows.iter().map(|row| &row.fields));
        let text: String = rows.map(|fields| fields.join("\t") + "\n").collect();
        let fresh = self.path.with_extension("new");
        fs::write(&fresh, text).cannot("write", &fresh)?;
        fs::rename(&fresh, &self.path).cannot("write", &self.path)
    }

    fn invalid(&self, line: usize, cause: &str) -> Error {
        err!(InvalidInput, "{}, line {line}: {cause}", self.path.display()).hint(LAYOUT_HINT)
    }

    /// Editors strip the tabs before empty fields at the end of a row.
    fn field<'a>(&self, row: &'a Row, column: &str) -> &'a str {
        let at = self.header.iter().position(|name| name == column);
        at.and_then(|at| row.fields.get(at)).map_or("", String::as_str)
    }

    fn parsed<T: FromStr>(&self, row: &Row, column: &str) -> Result<T> {
        let text = self.field(row, column).trim();
        text.parse().map_err(|_| self.invalid(row.line, &format!("`{column}` cannot be {text:?}")))
    }

    fn sample(&self, dir: &Path, row: &Row) -> Result<Sample> {
        let name = self.field(row, "name").trim();
        if !is_label(name) {
            return Err(self.invalid(row.line, &format!("`name` cannot be {name:?}")));
        }
        let state = self.parsed(row, "state")?;
        let geometry = Geometry {
            cols: self.parsed(row, "cols")?,
            rows: self.parsed(row, "rows")?,
            cursor_x: self.parsed(row, "cursor_x")?,
            cursor_y: self.parsed(row, "cursor_y")?,
            cursor_visible: self.parsed::<u8>(row, "cursor_visible")? != 0,
            title: self.field(row, "title").to_owned(),
        };
        let [ansi, txt] = ["ansi", "txt"].map(|extension| dir.join(format!("{name}.{extension}")));
        let text = read_text(if ansi.exists() || !txt.exists() { &ansi } else { &txt })?;
        Ok(Sample { name: name.to_owned(), state, screen: Screen::parse(&text, geometry) })
    }
}

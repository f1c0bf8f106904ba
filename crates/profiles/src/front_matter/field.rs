//! Reads the values of keys, as people write them.

use std::collections::BTreeMap;
use std::rc::Rc;

use amp_mesh_protocol::{Error, Result};
use serde_json::Value;

use super::place::Place;
use crate::text::TYPOGRAPHIC;

/// The value of one key.
pub(crate) struct Field {
    pub place: Place,
    pub value: Value,
    /// All the front matter, line for line as in the file.
    pub(super) yaml: Rc<str>,
}

/// The fields whose keys amp defines, indexed by their [`spelling`].
#[derive(Default)]
pub(crate) struct Fields(BTreeMap<String, Field>);

/// Normalises a key, so that `mcpServers`, `MCP_Servers` and `mcp-servers` are equal.
pub(crate) fn spelling(key: &str) -> String {
    key.to_lowercase().replace(|ch: char| !ch.is_alphanumeric(), "")
}

impl Fields {
    pub(super) fn insert(&mut self, key: &str, field: Field) -> Result<()> {
        let place = field.place.clone();
        let Some(other) = self.0.insert(spelling(key), field) else { return Ok(()) };
        let (earlier, later) = if other.place.line <= place.line {
            (other.place, place)
        } else {
            (place, other.place)
        };
        Err(later.broken(format!("it repeats line {}", earlier.line)))
    }

    /// Makes `alias` another name of `key`.
    pub(crate) fn alias(&mut self, alias: &str, key: &str) -> Result<()> {
        self.0.remove(&spelling(alias)).map_or(Ok(()), |field| self.insert(key, field))
    }

    /// Removes and returns a field. Returns `None` if the key is missing or has no value.
    pub(crate) fn take(&mut self, key: &str) -> Option<Field> {
        self.0.remove(&spelling(key)).filter(|field| !field.value.is_null())
    }

    /// Like [`take`](Self::take), but leaves the field in place.
    pub(crate) fn get(&self, key: &str) -> Option<&Field> {
        self.0.get(&spelling(key)).filter(|field| !field.value.is_null())
    }

    /// Whether the key is present but has no value.
    pub(crate) fn is_blank(&self, key: &str) -> bool {
        self.0.get(&spelling(key)).is_some_and(|field| field.value.is_null())
    }

    pub(crate) fn read<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(Field) -> Result<T>,
    ) -> Result<Option<T>> {
        self.take(key).map(read).transpose()
    }

    /// Takes a field as text. A blank value counts as missing.
    pub(crate) fn text(&mut self, key: &str) -> Result<Option<(String, Place)>> {
        Ok(self.read(key, Field::text)?.flatten())
    }

    /// The fields that have a value and were not taken.
    pub(crate) fn rest(self) -> impl Iterator<Item = Field> {
        self.0.into_values().filter(|field| !field.value.is_null())
    }
}

impl Field {
    /// Reads a value as text. Refuses a number that YAML has changed, such as `3.10` to `3.1`.
    fn scalar(&self, value: &Value) -> Result<String> {
        match value {
            Value::String(text) if text.contains('\0') => Err(self.place.broken("it holds a NUL")),
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) if !self.is_written(&number.to_string()) => {
                let error = self.place.broken(format!("YAML reads a value as the number {number}"));
                Err(error.hint("put it in quotes"))
            }
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            other => Err(self.expected("text", other)),
        }
    }

    /// The source lines of the front matter, starting at this key's line.
    fn written(&self) -> impl Iterator<Item = &str> {
        self.yaml.lines().skip(self.place.line.saturating_sub(1))
    }

    fn is_written(&self, word: &str) -> bool {
        let ends_a_word = |ch: char| ch.is_whitespace() || ",[]{}".contains(ch);
        self.written().flat_map(|line| line.split(ends_a_word)).any(|it| it == word)
    }

    /// Refuses a word that starts with a typographic quote or dash, as editors substitute them.
    fn plain(&self, word: String) -> Result<String> {
        let is_quoted = |sign: &char| {
            let starts = ['"', '\''].map(|quote| format!("{quote}{sign}"));
            self.written().any(|line| starts.iter().any(|start| line.contains(start)))
        };
        match word.chars().next().filter(|ch| TYPOGRAPHIC.contains(ch) && !is_quoted(ch)) {
            None => Ok(word),
            Some(sign) => Err(self
                .place
                .broken(format!("{word:?} starts with the typographic sign {sign}"))
                .hint("type plain quotes and dashes; if it is meant, put it inside plain quotes")),
        }
    }

    fn word(&self, value: &Value) -> Result<String> {
        self.plain(self.scalar(value)?)
    }

    fn expected(&self, wanted: &str, found: &Value) -> Error {
        let found = match found {
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
            Value::Null => "nothing",
            _ => "a single value",
        };
        self.place.broken(format!("expected {wanted}, found {found}"))
    }

    /// Reads text for a person or a model, in which typographic signs are allowed.
    pub(crate) fn prose(self) -> Result<String> {
        Ok(self.scalar(&self.value)?.trim().into())
    }

    /// Returns `None` if the value is blank.
    pub(crate) fn text(self) -> Result<Option<(String, Place)>> {
        let text = self.word(&self.value)?.trim().to_owned();
        Ok((!text.is_empty()).then_some((text, self.place)))
    }

    pub(crate) fn list(self) -> Result<Vec<String>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list", &self.value))?;
        items.iter().map(|item| self.word(item)).collect()
    }

    /// Returns `None` if the value is not a list.
    pub(crate) fn items(&self) -> Option<Vec<Self>> {
        let (place, yaml) = (&self.place, &self.yaml);
        let item =
            |it: &Value| Self { place: place.clone(), value: it.clone(), yaml: yaml.clone() };
        Some(self.value.as_array()?.iter().map(item).collect())
    }

    /// Reads a list, or splits text at commas and spaces outside brackets: `Bash(git log)` is one.
    pub(crate) fn names(self) -> Result<Vec<String>> {
        let names = match &self.value {
            Value::String(text) => {
                let mut depth = 0;
                let is_gap = |ch: char| {
                    depth += i32::from(ch == '(') - i32::from(ch == ')');
                    depth <= 0 && (ch == ',' || ch.is_whitespace())
                };
                text.split(is_gap).map(|name| self.plain(name.into())).collect::<Result<_>>()?
            }
            _ => self.list()?,
        };
        Ok(names.iter().map(|name| name.trim().to_owned()).filter(|it| !it.is_empty()).collect())
    }

    /// A list, or text that is quoted as for a shell. No shell runs it.
    pub(crate) fn words(self) -> Result<Vec<String>> {
        let Value::String(text) = &self.value else { return self.list() };
        let words = shlex::split(text).ok_or_else(|| self.place.broken("a quote is not closed"))?;
        words.into_iter().map(|word| self.plain(word)).collect()
    }

    /// Reads a map whose keys the author chooses, such as the names of servers.
    pub(crate) fn entries(&self) -> Result<Vec<(String, Self)>> {
        let map = self.value.as_object().ok_or_else(|| self.expected("a map", &self.value))?;
        let entry = |(name, value): (&String, &Value)| {
            let place = Place { key: format!("{}.{name}", self.place.key), ..self.place.clone() };
            (name.clone(), Self { place, value: value.clone(), yaml: self.yaml.clone() })
        };
        Ok(map.iter().map(entry).collect())
    }

    pub(crate) fn texts(self) -> Result<BTreeMap<String, String>> {
        self.entries()?.into_iter().map(|(name, it)| Ok((name, self.word(&it.value)?))).collect()
    }

    /// Reads a map whose keys amp defines. A value that is not a map has no fields.
    pub(crate) fn fields(&self) -> Result<Fields> {
        let mut fields = Fields::default();
        for (key, field) in self.entries().unwrap_or_default() {
            fields.insert(&key, field)?;
        }
        Ok(fields)
    }
}

//! Gives the keys of a profile their meaning. CAO's profiles are a subset of the format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use amp_mesh_patterns::team::job::Engine;
use amp_mesh_protocol::{Result, did_you_mean};
use amp_mesh_sidecar::provider::{McpServer, Role};
use serde_json::Value;

use super::front_matter::{self, Document};
use super::{Place, Profile, Scope, tools};

const NAME_BYTES: usize = 64;

/// Only for people and for searches.
const REMARKS: [&str; 6] =
    ["tags", "capabilities", "specialization", "experiencelevel", "systemprompt", "color"];

/// A slip in one of these would leave an agent with more than it was meant to have.
const SAFEGUARDS: [&str; 3] = ["allowedtools", "deniedtools", "launcher"];

/// The value of one key.
struct Field(Place, Value);

impl Profile {
    /// `file` names it in errors and, unless it has a `name`, gives it that.
    pub(super) fn parse(file: &Path, scope: Scope, bytes: &[u8]) -> Result<Self> {
        let label = file.display().to_string();
        let text = crate::text::decode(&label, bytes)?;
        let Document { keys, body } = front_matter::split(&label, &text)?;
        let mut fields = BTreeMap::new();
        for (place, value) in keys {
            let spelling = place.key.to_lowercase().replace(['_', '-', ' '], "");
            let key = match spelling.as_str() {
                "dir" | "cwd" | "workingdirectory" => "directory".into(),
                "disallowedtools" => "deniedtools".into(),
                _ => spelling,
            };
            if let Some(Field(earlier, _)) = fields.insert(key, Field(place.clone(), value)) {
                return Err(place.broken(format!("it repeats line {}", earlier.line)));
            }
        }
        let mut take = |key: &str| fields.remove(key).filter(|field| !field.1.is_null());
        let mut text_of = |key: &str| take(key).map(Field::text).transpose().map(Option::flatten);

        let name = match text_of("name")? {
            Some((name, place)) => checked_name(name, &place)?,
            None => name_of_file(file),
        };
        let description = text_of("description")?.map(|it| it.0).unwrap_or_default();
        let (provider, model) = (text_of("provider")?, text_of("model")?.map(|it| it.0));
        let directory = text_of("directory")?.map(|it| it.0.into());
        let delivery = text_of("delivery")?.map(|(text, place)| {
            text.parse().map_err(|error: amp_mesh_protocol::Error| place.broken(error.message))
        });
        let delivery = delivery.transpose()?;
        let (role, extra) = (text_of("role")?, text_of("prompt")?.map(|it| it.0));
        let prompt: Vec<&str> =
            [body.trim()].into_iter().chain(extra.as_deref()).filter(|it| !it.is_empty()).collect();

        let cheaper = take("cheaper").map(|it| it.engine("model")).transpose()?;
        let stronger = take("stronger").map(|it| it.engine("model")).transpose()?;
        let fallback = take("fallback").map(|it| it.engine("provider")).transpose()?;
        let allowed = take("allowedtools").map(Field::names).transpose()?;
        let refused = take("deniedtools").map(Field::names).transpose()?.unwrap_or_default();
        let launcher = take("launcher").map(Field::words).transpose()?.unwrap_or_default();
        let arguments = take("args").map(Field::words).transpose()?.unwrap_or_default();
        let variables = take("env").map(|it| it.texts_of(&it.1)).transpose()?.unwrap_or_default();
        let mcp_servers = take("mcpservers").map(Field::servers).transpose()?.unwrap_or_default();

        fields.retain(|key, field| !REMARKS.contains(&key.as_str()) && !field.1.is_null());
        for (key, Field(place, _)) in &fields {
            if let Some(hint) = did_you_mean(key, SAFEGUARDS) {
                let hint = hint.replace("dtools", "dTools");
                return Err(place.broken("this key is unknown").hint(hint));
            }
        }
        let options = fields.into_values().map(|Field(place, value)| (place.key, value)).collect();

        let mut warnings = Vec::new();
        let denied: Result<BTreeSet<_>> = tools::denied(role, allowed, &refused, &mut warnings);
        let prompt = Some(prompt.join("\n\n")).filter(|prompt| !prompt.is_empty());
        Ok(Self {
            name,
            description,
            scope,
            path: (scope != Scope::BuiltIn).then(|| file.into()),
            model,
            cheaper,
            stronger,
            fallback,
            directory,
            arguments,
            variables: variables.into_iter().collect(),
            warnings,
            loosens: false,
            provider,
            role: denied.map(|denied| Role {
                prompt,
                mcp_servers,
                denied,
                options,
                launcher,
                delivery,
            }),
            text,
        })
    }
}

pub(super) fn is_name_char(ch: char) -> bool {
    ch.is_ascii_alphanumeric() || matches!(ch, '_' | '-')
}

fn checked_name(name: String, place: &Place) -> Result<String> {
    if name.len() > NAME_BYTES || !name.chars().all(is_name_char) {
        return Err(
            place.broken(format!("a name is up to {NAME_BYTES} letters, digits, `-` and `_`"))
        );
    }
    Ok(name)
}

/// `NAME.md`, or `NAME/agent.md`.
pub(super) fn name_of_file(file: &Path) -> String {
    let folder = file.parent().and_then(Path::file_name).filter(|_| file.ends_with("agent.md"));
    let folder = folder.filter(|folder| *folder != "profiles");
    let stem = folder.or(file.file_stem()).unwrap_or_default().to_string_lossy();
    stem.chars().map(|ch| if is_name_char(ch) { ch } else { '-' }).take(NAME_BYTES).collect()
}

impl Field {
    /// YAML reads `model: 4.1` as a number, which its writer did not mean. And `3.10` is then `3.1`.
    fn scalar(&self, value: &Value) -> Result<String> {
        match value {
            Value::String(text) if text.contains('\0') => Err(self.0.broken("it holds a NUL")),
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) if !self.is_written(&number.to_string()) => Err(self
                .0
                .broken(format!("YAML reads a value as the number {number}"))
                .hint("put it in quotes")),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            other => Err(self.expected("text", other)),
        }
    }

    fn is_written(&self, word: &str) -> bool {
        self.0
            .written
            .split(|ch: char| ch.is_whitespace() || ",[]{}".contains(ch))
            .any(|it| it == word)
    }

    fn expected(&self, wanted: &str, found: &Value) -> amp_mesh_protocol::Error {
        let found = match found {
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
            Value::Null => "nothing",
            _ => "a single value",
        };
        self.0.broken(format!("expected {wanted}, found {found}"))
    }

    /// `None` if it is blank.
    fn text(self) -> Result<Option<(String, Place)>> {
        let text = self.scalar(&self.1)?.trim().to_owned();
        Ok((!text.is_empty()).then_some((text, self.0)))
    }

    fn list_of(&self, value: &Value) -> Result<Vec<String>> {
        match value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items.iter().map(|item| self.scalar(item)).collect(),
            other => Err(self.expected("a list", other)),
        }
    }

    fn texts_of(&self, value: &Value) -> Result<BTreeMap<String, String>> {
        match value {
            Value::Null => Ok(BTreeMap::new()),
            Value::Object(map) => {
                map.iter().map(|(key, value)| Ok((key.clone(), self.scalar(value)?))).collect()
            }
            other => Err(self.expected("a map", other)),
        }
    }

    /// A map of `provider` and `model`, or only the `usual` of the two.
    fn engine(self, usual: &str) -> Result<Engine> {
        let mut keys = match &self.1 {
            Value::Object(_) => self.texts_of(&self.1)?,
            other => BTreeMap::from([(usual.into(), self.scalar(other)?)]),
        };
        let mut take =
            |key| keys.remove(key).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let engine = Engine { provider: take("provider"), model: take("model") };
        if keys.is_empty() && engine != Engine::default() {
            return Ok(engine);
        }
        Err(self.0.broken(format!("expected a {usual}, or a map of `provider` and `model`")))
    }

    /// A list, or text with commas.
    fn names(self) -> Result<Vec<String>> {
        let names = match &self.1 {
            Value::String(text) => text.split(',').map(String::from).collect(),
            other => self.list_of(other)?,
        };
        Ok(names.iter().map(|name| name.trim().to_owned()).filter(|it| !it.is_empty()).collect())
    }

    /// A list, or text that is quoted as for a shell. No shell runs it.
    fn words(self) -> Result<Vec<String>> {
        match &self.1 {
            Value::String(text) => {
                shlex::split(text).ok_or_else(|| self.0.broken("a quote is not closed"))
            }
            other => self.list_of(other),
        }
    }

    /// Without the bus's own, which every launch adds.
    fn servers(self) -> Result<BTreeMap<String, McpServer>> {
        let entries = self.1.as_object().ok_or_else(|| self.expected("a map", &self.1))?;
        let mut servers = BTreeMap::new();
        for (name, entry) in entries {
            let field = Self(
                Place { key: format!("{}.{name}", self.0.key), ..self.0.clone() },
                Value::Null,
            );
            let text = |key| entry.get(key).map(|value| field.scalar(value)).transpose();
            let server = McpServer {
                command: text("command")?,
                args: field.list_of(&entry["args"])?,
                env: field.texts_of(&entry["env"])?,
                url: text("url")?,
                headers: field.texts_of(&entry["headers"])?,
            };
            if is_the_bus(name, &server) {
                continue;
            }
            if server.command.is_some() == server.url.is_some() {
                return Err(field.0.broken("a server needs either a `command` or a `url`"));
            }
            servers.insert(checked_name(name.clone(), &field.0)?, server);
        }
        Ok(servers)
    }
}

/// Ours, or CAO's, which `amp mcp` stands in for however it is run.
fn is_the_bus(name: &str, server: &McpServer) -> bool {
    let is_caos = |word: &str| word.rsplit('/').next() == Some("cao-mcp-server");
    name == "amp"
        || is_caos(name)
        || server.command.iter().chain(&server.args).any(|it| is_caos(it))
}

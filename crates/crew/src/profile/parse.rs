//! Gives the keys of a profile their meaning. CAO's profiles are a subset of the format.

use std::collections::BTreeMap;
use std::path::Path;

use amp_mesh_patterns::team::job::Engine;
use amp_mesh_protocol::{Result, did_you_mean};
use amp_mesh_sidecar::provider::{McpServer, Role};
use serde_json::Value;

use super::{Profile, Scope, name, tools};
use crate::front_matter::{self, Document, Field, Fields, spelling};

const FORMAT_HINT: &str =
    "docs/profiles.md describes the format, and `amp profile show developer` prints one that works";

const ALIASES: [(&str, &str); 4] = [
    ("dir", "directory"),
    ("cwd", "directory"),
    ("workingDirectory", "directory"),
    ("disallowedTools", "deniedTools"),
];

/// Only for people and for searches.
const REMARKS: [&str; 6] =
    ["tags", "capabilities", "specialization", "experiencelevel", "systemprompt", "color"];

/// A slip in one of these would leave an agent with more than it was meant to have.
const SAFEGUARDS: [&str; 3] = ["allowedtools", "deniedtools", "launcher"];

/// Front matter usually starts with one of these.
const OPENERS: [&str; 5] = ["name", "description", "provider", "model", "role"];

impl Profile {
    /// `file` names it in errors and, unless it has a `name`, gives it that.
    pub(super) fn parse(file: &Path, scope: Scope, bytes: &[u8]) -> Result<Self> {
        let label = file.display().to_string();
        let text = crate::text::decode(&label, bytes)?;
        let Document { mut fields, body } = front_matter::split(&label, &text, FORMAT_HINT)?;
        ALIASES.iter().try_for_each(|(alias, key)| fields.alias(alias, key))?;

        let name = match fields.text("name")? {
            Some((name, place)) => name::checked(name, &place)?,
            None => name::of_file(file),
        };
        let description = fields.read("description", Field::prose)?.unwrap_or_default();
        let (provider, model) = (fields.text("provider")?, fields.text("model")?.map(|it| it.0));
        let directory = fields.text("directory")?.map(|it| it.0.into());
        let delivery = (fields.text("delivery")?)
            .map(|(text, place)| text.to_lowercase().parse().map_err(|it| place.blame(it)))
            .transpose()?;
        let (role, extra) = (fields.text("role")?, fields.read("prompt", Field::prose)?);
        let prompt: Vec<&str> =
            [body.trim()].into_iter().chain(extra.as_deref()).filter(|it| !it.is_empty()).collect();

        let cheaper = fields.read("cheaper", |it| engine(it, "model"))?;
        let stronger = fields.read("stronger", |it| engine(it, "model"))?;
        let fallback = fields.read("fallback", |it| engine(it, "provider"))?;
        let allowed = fields.read("allowedTools", Field::names)?;
        let refused = fields.read("deniedTools", Field::names)?.unwrap_or_default();
        let launcher = fields.read("launcher", Field::words)?.unwrap_or_default();
        let arguments = fields.read("args", Field::words)?.unwrap_or_default();
        let variables = fields.read("env", Field::texts)?.unwrap_or_default();
        let mcp_servers = fields.read("mcpServers", servers)?.unwrap_or_default();
        let options = options(fields)?;

        let misplaced = front_matter::misplaced(&text, &[&OPENERS[..], &SAFEGUARDS].concat());
        let mut warnings = Vec::from_iter(misplaced.map(|line| {
            format!("the keys after line {line} are only prompt: front matter needs `---` first in the file")
        }));
        let denied = tools::denied(role, allowed, &refused, &mut warnings);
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

/// The keys that are left are for the provider.
fn options(fields: Fields) -> Result<BTreeMap<String, Value>> {
    let mut options = BTreeMap::new();
    for Field { place, value, .. } in fields.rest() {
        let key = spelling(&place.key);
        if let Some(hint) = did_you_mean(&key, SAFEGUARDS) {
            return Err(place.broken("this key is unknown").hint(hint.replace("dtools", "dTools")));
        }
        if !REMARKS.contains(&key.as_str()) {
            options.insert(place.key, value);
        }
    }
    Ok(options)
}

/// A map of `provider` and `model`, or only the `usual` of the two.
fn engine(field: Field, usual: &str) -> Result<Engine> {
    let (place, mut keys) = (field.place.clone(), field.fields()?);
    let alone = if field.value.is_object() { None } else { field.text()? };
    let mut take = |key| {
        let text = keys.text(key)?.or(alone.clone().filter(|_| key == usual));
        Result::<_>::Ok(text.map(|it| it.0))
    };
    let engine = Engine { provider: take("provider")?, model: take("model")? };
    if keys.rest().next().is_none() && engine != Engine::default() {
        return Ok(engine);
    }
    Err(place.broken(format!("expected a {usual}, or a map of `provider` and `model`")))
}

/// Without the bus's own, which every launch adds.
fn servers(field: Field) -> Result<BTreeMap<String, McpServer>> {
    let mut servers = BTreeMap::new();
    for (name, entry) in field.entries()? {
        let mut keys = entry.fields()?;
        let server = McpServer {
            command: keys.text("command")?.map(|it| it.0),
            args: keys.read("args", Field::list)?.unwrap_or_default(),
            env: keys.read("env", Field::texts)?.unwrap_or_default(),
            url: keys.text("url")?.map(|it| it.0),
            headers: keys.read("headers", Field::texts)?.unwrap_or_default(),
        };
        if is_the_bus(&name, &server) {
            continue;
        }
        if server.command.is_some() == server.url.is_some() {
            return Err(entry.place.broken("a server needs either a `command` or a `url`"));
        }
        servers.insert(name::checked(name, &entry.place)?, server);
    }
    Ok(servers)
}

/// Ours, or CAO's, which `amp mcp` stands in for however it is run.
fn is_the_bus(name: &str, server: &McpServer) -> bool {
    let is_caos = |word: &str| word.rsplit('/').next() == Some("cao-mcp-server");
    name == "amp"
        || is_caos(name)
        || server.command.iter().chain(&server.args).any(|it| is_caos(it))
}

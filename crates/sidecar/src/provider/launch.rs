//! Renders a provider's `launch` template into an argument list.

use amp_mesh_protocol::{Error, ErrorCode, Result};
use minijinja::value::{Serde, Value, ValueKind};
use minijinja::{Environment, ErrorKind, UndefinedBehavior};
use serde::Serialize;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::file::{self, Settings};

/// What a template can use.
#[derive(Clone, Debug, Serialize)]
pub struct LaunchContext<'a> {
    /// The agent's name.
    pub name: &'a str,
    /// Our hook command, the same for every event.
    pub hook: Vec<String>,
    /// Our MCP server's command.
    pub mcp: Vec<String>,
    pub instructions: &'a str,
    pub model: Option<&'a str>,
    /// The user's own arguments.
    pub args: &'a [String],
}

#[derive(Serialize)]
struct Variables<'a> {
    #[serde(flatten)]
    context: &'a LaunchContext<'a>,
    events: Vec<&'a str>,
}

/// Kept as text, because a sidecar has no use for a compiled one.
#[derive(Debug)]
pub(super) struct Template {
    pub(super) source: String,
    pub(super) file: String,
    /// The line of `file` on which `source` starts.
    pub(super) line: usize,
}

impl Template {
    /// Finds mistakes of syntax. Those of meaning show when it is rendered.
    pub(super) fn compile(&self) -> Result<()> {
        let environment = Environment::empty();
        environment.template_from_str(&self.source).map(drop).map_err(|error| self.failed(&error))
    }

    fn render(&self, variables: &Variables) -> Result<Vec<String>> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("json", json);
        environment.add_filter("shell", shell);
        environment.add_filter("sha256", |text: &str| hex::encode(Sha256::digest(text)));
        environment.add_filter("parse_json", parse_json);
        environment.add_filter("merge", merge);
        environment.add_filter("option", option);
        environment.add_filter("without", without);
        let words = environment.render_str(&self.source, Serde(variables));
        shlex::split(&words.map_err(|error| self.failed(&error))?).ok_or_else(|| {
            file::broken(&self.file, self.line, "launch", "a quote in the result is not closed")
                .hint("pass each value through the `shell` filter")
        })
    }

    fn failed(&self, error: &minijinja::Error) -> Error {
        let line = self.line + error.line().unwrap_or(1).saturating_sub(1);
        let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        file::broken(&self.file, line, "launch", &format!("{}{detail}", error.kind()))
    }
}

pub(super) fn command(
    provider: &str,
    settings: &Settings,
    context: &LaunchContext,
) -> Result<Vec<String>> {
    let args = match &settings.launch {
        Some(template) => {
            let events = settings.hooks.as_ref().map(|hooks| hooks.events()).unwrap_or_default();
            template.render(&Variables { context, events })?
        }
        None if context.model.is_some() => {
            let message = format!("the {provider} provider cannot choose a model");
            return Err(Error::new(ErrorCode::Usage, message)
                .hint("give the program's own flag for that after `--`"));
        }
        None => context.args.to_vec(),
    };
    let command: Vec<String> = settings.program.iter().cloned().chain(args).collect();
    if command.is_empty() {
        let message = format!("the {provider} provider names no program");
        return Err(Error::new(ErrorCode::Usage, message).hint("give the command after `--`"));
    }
    Ok(command)
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Compact, with sorted keys, so that the result can be hashed.
fn json(value: &Value) -> Result<String, minijinja::Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    value.sort_all_objects();
    Ok(value.to_string())
}

/// Quotes a string as one word, and a list as a word each.
fn shell(value: &Value) -> Result<String, minijinja::Error> {
    let words: Vec<String> = match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|it| it.to_string()).collect()
        }
        _ => vec![value.to_string()],
    };
    shlex::try_join(words.iter().map(String::as_str)).map_err(invalid)
}

/// A JSON object, or none for anything else.
fn parse_json(text: Option<&str>) -> Value {
    let object = text.and_then(|text| serde_json::from_str::<serde_json::Map<_, _>>(text).ok());
    Serde(object).into()
}

/// Joins maps by key and lists end to end. Elsewhere `theirs` stands.
fn merge(theirs: &Value, ours: &Value) -> Result<Value, minijinja::Error> {
    fn add(theirs: &mut Json, ours: Json) {
        match (theirs, ours) {
            (Json::Object(theirs), Json::Object(ours)) => {
                for (key, value) in ours {
                    add(theirs.entry(key).or_insert(Json::Null), value);
                }
            }
            (Json::Array(theirs), Json::Array(ours)) => theirs.extend(ours),
            (theirs @ Json::Null, ours) => *theirs = ours,
            _ => {}
        }
    }
    let mut merged = serde_json::to_value(theirs).map_err(invalid)?;
    add(&mut merged, serde_json::to_value(ours).map_err(invalid)?);
    Ok(Serde(merged).into())
}

/// The value of the last `flag` among `args`.
fn option(args: Vec<String>, flag: &str) -> Option<String> {
    split_off(args, flag).0
}

fn without(args: Vec<String>, flag: &str) -> Vec<String> {
    split_off(args, flag).1
}

/// Takes each `flag VALUE` and `flag=VALUE` before a `--` out of `args`.
fn split_off(args: Vec<String>, flag: &str) -> (Option<String>, Vec<String>) {
    let (mut value, mut rest) = (None, Vec::new());
    let mut args = args.into_iter().peekable();
    while let Some(arg) = args.next_if(|arg| arg != "--") {
        match arg.strip_prefix(flag) {
            Some("") if args.peek().is_some() => value = args.next(),
            Some(joined) if joined.starts_with('=') => value = Some(joined[1..].to_owned()),
            _ => rest.push(arg),
        }
    }
    rest.extend(args);
    (value, rest)
}

//! Finds and parses provider files, and lays a user's file over the built-in one.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use amp_mesh_mailbox::host::{Delivery, files};
use amp_mesh_protocol::{Error, ErrorCode, IoContext, Name, Result, did_you_mean};
use serde::Deserialize;
use toml::Spanned;

use super::hooks::Hooks;
use super::input_box::Shape;
use super::pattern::Pattern;
use super::plain::Plain;
use super::rules::{Rule, Rules};
use super::setup::Steps;
use super::support::Support;
use super::template::Template;
use super::{Provider, Reader};

/// Pairs each name with the text of its file in `providers/`.
macro_rules! shipped {
    ($extension:literal: $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../providers/", $name, $extension)))),+]
    };
}

/// A spawn that names no provider takes the first that is installed.
const BUILTIN: &[(&str, &str)] = shipped!(".toml":
    "claude", "codex", "gemini", "opencode", "copilot", "aider",
    "kiro", "cursor", "goose", "sourcegraph", "q"
);

/// Text that templates put into files, and that is better linted in a file of its own.
const ASSETS: &[(&str, &str)] = shipped!("": "claude.js", "opencode.js");

const FORMAT_HINT: &str = "docs/providers.md describes the format, and `amp provider show` prints \
                           a provider that works";

/// Everything but how to read the screen.
#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) program: Option<String>,
    pub(super) launch: Option<Template>,
    pub(super) tested: Option<String>,
    pub(super) prompt_flags: Vec<String>,
    pub(super) role: Support,
    pub(super) setup: Option<Steps>,
    pub(super) aliases: Vec<String>,
    pub(super) mcp: bool,
    pub(super) tool_timeout: Option<Duration>,
    pub(super) answers_in_place: bool,
    pub(super) hooks: Option<Hooks>,
    pub(super) delivery: Option<Delivery>,
    pub(super) plugin: Option<Plugin>,
    pub(super) interrupt_keys: Option<Vec<String>>,
    pub(super) raw: bool,
    pub(super) bracketed_paste: bool,
    pub(super) settle: Duration,
    pub(super) erase_key: Option<String>,
    pub(super) erase_once: bool,
    pub(super) defuse: Vec<Defuse>,
}

/// The `[plugin]` table. It promises that `launch` can load one.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plugin {
    /// A screen on which the plugin's conversation is not the one in view.
    pub(super) unless: Option<Pattern>,
}

/// One `[[defuse]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Defuse {
    find: Pattern,
    replace: String,
}

impl Defuse {
    pub(super) fn apply(&self, text: String) -> String {
        match self.find.replace_all(&text, &self.replace) {
            Cow::Borrowed(_) => text,
            Cow::Owned(changed) => changed,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pause(Duration);

impl TryFrom<String> for Pause {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = humantime::parse_duration(&text);
        parsed.map(Self).map_err(|_| format!("{text:?} is not a duration such as \"50ms\""))
    }
}

/// A file as written. Each key is optional, because another file may supply it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    extends: Option<Spanned<String>>,
    program: Option<String>,
    tested: Option<String>,
    launch: Option<Template>,
    prompt_flags: Option<Vec<String>>,
    role: Option<Support>,
    setup: Option<Steps>,
    unset_env: Option<Vec<String>>,
    aliases: Option<Vec<String>>,
    mcp: Option<bool>,
    tool_timeout: Option<Pause>,
    answers_in_place: Option<bool>,
    hooks: Option<Hooks>,
    delivery: Option<Delivery>,
    plugin: Option<Plugin>,
    interrupt_keys: Option<Vec<String>>,
    raw: Option<bool>,
    bracketed_paste: Option<bool>,
    settle: Option<Pause>,
    erase_key: Option<String>,
    erase_once: Option<bool>,
    defuse: Option<Vec<Defuse>>,
    idle: Option<Pattern>,
    busy: Option<Pattern>,
    blocked: Option<Pattern>,
    #[serde(rename = "box")]
    shape: Option<Shape>,
    rule: Option<Vec<Rule>>,
}

pub(super) fn builtin(name: &str) -> Option<&'static str> {
    BUILTIN.iter().find(|(known, _)| *known == name).map(|(_, source)| *source)
}

pub(super) fn asset(name: &str) -> Option<&'static str> {
    ASSETS.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

pub(super) fn names(user_dir: &Path) -> Vec<String> {
    let own = own_names(user_dir).into_iter().filter(|name| builtin(name).is_none());
    BUILTIN.iter().map(|(name, _)| name.to_string()).chain(own).collect()
}

fn own_names(user_dir: &Path) -> Vec<String> {
    let files = fs::read_dir(user_dir).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(files.filter_map(|file| {
        let name = file.file_name().to_str()?.strip_suffix(".toml")?.to_owned();
        is_name(&name).then_some(name)
    }));
    names.sort_unstable();
    names
}

/// Every file's `unset_env`. Each launch needs them, and should not compile every rule for that.
pub(super) fn markers(user_dir: &Path) -> Vec<String> {
    #[derive(Deserialize)]
    struct Markers {
        unset_env: Vec<String>,
    }
    let of = |source: &str| toml::from_str(source).ok().map(|it: Markers| it.unset_env);
    let of_provider = |name: &String| {
        let own = own_source(name, user_dir);
        of(&own).or_else(|| of(builtin(name)?))
    };
    names(user_dir).iter().filter_map(of_provider).flatten().collect()
}

/// One provider's `[hooks]`. A turn waits for each hook, which should not compile any rule either.
pub(super) fn hooks(name: &str, user_dir: &Path) -> Option<Hooks> {
    #[derive(Default, Deserialize)]
    struct Part {
        extends: Option<String>,
        hooks: Option<Hooks>,
    }
    let own = own_source(name, user_dir);
    let Part { extends, hooks } = toml::from_str(&own).unwrap_or_default();
    hooks.or_else(|| {
        toml::from_str::<Part>(builtin(extends.as_deref().unwrap_or(name))?).ok()?.hooks
    })
}

/// Empty if the user has no such file, or it is no text.
fn own_source(name: &str, user_dir: &Path) -> String {
    let bytes = files::read_bounded(&user_dir.join(format!("{name}.toml"))).unwrap_or_default();
    str::from_utf8(&bytes).unwrap_or_default().trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Also keeps a name from being a path.
fn is_name(name: &str) -> bool {
    name.parse::<Name>().is_ok()
}

pub(super) fn load(name: &str, user_dir: &Path) -> Result<Provider> {
    if !is_name(name) {
        return Err(unknown(name, user_dir));
    }
    let path = user_dir.join(format!("{name}.toml"));
    let label = path.display().to_string();
    let file = match files::read_bounded(&path) {
        Ok(bytes) => parse_own(name, &label, &bytes)?,
        Err(error) if is_missing(&error) => {
            parse_builtin(name).ok_or_else(|| unknown(name, user_dir))??
        }
        Err(error) => return Err(error).cannot("read", &path),
    };
    file.into_provider(name).map_err(|cause| {
        Error::new(ErrorCode::BadConfig, format!("{label}: {cause}")).hint(FORMAT_HINT)
    })
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn unknown(name: &str, user_dir: &Path) -> Error {
    let names = names(user_dir);
    let hint = did_you_mean(name, names.iter().map(String::as_str)).unwrap_or_else(|| {
        format!("use one of {}, or describe the program with --idle", names.join(", "))
    });
    Error::new(ErrorCode::InvalidInput, format!("no provider is named {name:?}")).hint(hint)
}

fn parse_builtin(name: &str) -> Option<Result<File>> {
    builtin(name).map(|source| parse(&format!("the built-in {name}.toml"), source))
}

fn parse_own(name: &str, label: &str, bytes: &[u8]) -> Result<File> {
    let source = str::from_utf8(bytes).map_err(|error| {
        let line = line_at(bytes, error.valid_up_to());
        broken(label, line, "", "the text is not UTF-8").hint("save the file as UTF-8")
    })?;
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut own = parse(label, &source)?;
    own.templates().try_for_each(|(_, template)| template.compile())?;
    let base = match &own.extends {
        Some(base) => {
            let base = parse_builtin(base.get_ref()).ok_or_else(|| {
                let line = line_at(source.as_bytes(), base.span().start);
                let known = Vec::from_iter(BUILTIN.iter().map(|(name, _)| *name)).join(", ");
                broken(label, line, "extends", "no built-in provider has this name")
                    .hint(format!("use one of {known}"))
            })??;
            // These are about the built-in provider itself.
            File { aliases: None, tested: None, ..base }
        }
        None => parse_builtin(name).transpose()?.unwrap_or_default(),
    };
    Ok(own.over(base))
}

fn parse(label: &str, source: &str) -> Result<File> {
    let mut file: File = toml::from_str(source).map_err(|error| misread(label, source, &error))?;
    file.templates().for_each(|(key, template)| template.locate(label, source, key));
    Ok(file)
}

fn misread(label: &str, source: &str, error: &toml::de::Error) -> Error {
    let line = line_at(source.as_bytes(), error.span().map_or(0, |span| span.start));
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
    Error::new(ErrorCode::BadConfig, format!("{file}, line {line}{key}: {cause}")).hint(FORMAT_HINT)
}

pub(super) fn line_at(source: &[u8], offset: usize) -> usize {
    1 + source.iter().take(offset).filter(|byte| **byte == b'\n').count()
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

impl File {
    /// Each with its key.
    fn templates(&mut self) -> impl Iterator<Item = (&'static str, &mut Template)> {
        let mut all = vec![("launch", self.launch.as_mut())];
        if let Some(Hooks { text, answer, ignore, wait_until, output, .. }) = &mut self.hooks {
            let keys = [
                ("text", text),
                ("answer", answer),
                ("ignore", ignore),
                ("wait_until", wait_until),
                ("output", output),
            ];
            all.extend(keys.map(|(key, template)| (key, template.as_mut())));
        }
        if let Some(Steps { about, done, apply, undo }) = &mut self.setup {
            let keys = [("about", about), ("done", done), ("apply", apply), ("undo", undo)];
            all.extend(keys.map(|(key, template)| (key, Some(template))));
        }
        all.push(("shortfalls", self.role.as_mut().and_then(|role| role.shortfalls.as_mut())));
        all.into_iter().filter_map(|(key, template)| Some((key, template?)))
    }

    /// Each top-level key or table of `self` replaces that of `base` whole.
    fn over(self, mut base: Self) -> Self {
        if self.idle.is_some() {
            (base.shape, base.rule) = (None, None);
        }
        if self.rule.is_some() {
            (base.idle, base.busy, base.blocked) = (None, None, None);
        }
        // What a role gets is up to the template, so another's promises do not hold for a new one.
        if self.launch.is_some() {
            (base.role, base.plugin) = (None, None);
        }
        Self {
            extends: None,
            program: self.program.or(base.program),
            tested: self.tested.or(base.tested),
            launch: self.launch.or(base.launch),
            prompt_flags: self.prompt_flags.or(base.prompt_flags),
            role: self.role.or(base.role),
            setup: self.setup.or(base.setup),
            unset_env: self.unset_env.or(base.unset_env),
            aliases: self.aliases.or(base.aliases),
            mcp: self.mcp.or(base.mcp),
            tool_timeout: self.tool_timeout.or(base.tool_timeout),
            answers_in_place: self.answers_in_place.or(base.answers_in_place),
            hooks: self.hooks.or(base.hooks),
            delivery: self.delivery.or(base.delivery),
            plugin: self.plugin.or(base.plugin),
            interrupt_keys: self.interrupt_keys.or(base.interrupt_keys),
            raw: self.raw.or(base.raw),
            bracketed_paste: self.bracketed_paste.or(base.bracketed_paste),
            settle: self.settle.or(base.settle),
            erase_key: self.erase_key.or(base.erase_key),
            erase_once: self.erase_once.or(base.erase_once),
            defuse: self.defuse.or(base.defuse),
            idle: self.idle.or(base.idle),
            busy: self.busy.or(base.busy),
            blocked: self.blocked.or(base.blocked),
            shape: self.shape.or(base.shape),
            rule: self.rule.or(base.rule),
        }
    }

    fn into_provider(self, name: &str) -> Result<Provider, &'static str> {
        let reader = match (self.idle, self.shape, self.rule) {
            (Some(idle), None, None) => {
                Reader::Plain(Plain { idle, busy: self.busy, blocked: self.blocked })
            }
            (None, Some(shape), Some(rules)) if self.busy.is_none() && self.blocked.is_none() => {
                Reader::Rules(Box::new(Rules::new(shape, rules)?))
            }
            (None, None, _) | (None, _, None) => {
                return Err("a provider needs either `idle`, or a [box] and [[rule]] tables");
            }
            _ => return Err("`idle`, `busy` and `blocked` do not go with [box] and [[rule]]"),
        };
        let settings = Settings {
            program: self.program.filter(|program| !program.is_empty()),
            launch: self.launch,
            tested: self.tested.filter(|version| !version.is_empty()),
            prompt_flags: self.prompt_flags.unwrap_or_default(),
            role: self.role.unwrap_or_default(),
            setup: self.setup,
            aliases: self.aliases.unwrap_or_default(),
            mcp: self.mcp.unwrap_or_default(),
            tool_timeout: self.tool_timeout.map(|pause| pause.0),
            answers_in_place: self.answers_in_place.unwrap_or_default(),
            hooks: self.hooks,
            delivery: self.delivery,
            plugin: self.plugin,
            interrupt_keys: self.interrupt_keys,
            raw: self.raw.unwrap_or_default(),
            bracketed_paste: self.bracketed_paste.unwrap_or_default(),
            settle: self.settle.map_or(Duration::ZERO, |pause| pause.0),
            erase_key: self.erase_key.filter(|key| !key.is_empty()),
            erase_once: self.erase_once.unwrap_or_default(),
            defuse: self.defuse.unwrap_or_default(),
        };
        Ok(Provider { name: name.to_owned(), reader, settings, is_bare: false })
    }
}

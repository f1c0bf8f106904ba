//! The keys of a provider's file, and how one file is laid over another.

use std::time::Duration;

use amp_mesh_host::Delivery;
use amp_mesh_protocol::{Result, limits};
use serde::Deserialize;
use toml::Spanned;

use super::hooks::Hooks;
use super::input_box::Shape;
use super::keymap::Keymap;
use super::mistakes::misread;
use super::pattern::Pattern;
use super::plain::Plain;
use super::recogniser::Recogniser;
use super::rules::{Rule, Rules};
use super::settings::{Defuse, Plugin, Settings};
use super::setup::Steps;
use super::signs::SignPatterns;
use super::support::Support;
use super::template::Template;
use super::transcript::TranscriptPatterns;

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pause(pub Duration);

impl TryFrom<String> for Pause {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A longer one could overflow when it is added to an instant.
        let parsed = humantime::parse_duration(&text).ok().filter(|it| *it <= limits::LONGEST_TTL);
        parsed.map(Self).ok_or_else(|| {
            format!("{text:?} is not a duration of up to ten years, such as \"50ms\"")
        })
    }
}

/// A file as written. Each key is optional, because another file may supply it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) extends: Option<Spanned<String>>,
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
    hooks_off: Option<Template>,
    transcript: Option<TranscriptPatterns>,
    running: Option<Template>,
    refusal: Option<Pattern>,
    keymap: Option<Keymap>,
    signs: Option<SignPatterns>,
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
    other_box: Option<Vec<Shape>>,
    rule: Option<Vec<Rule>>,
}

impl File {
    /// `label` names the file in errors.
    pub(super) fn parse(label: &str, source: &str) -> Result<Self> {
        let mut file: Self =
            toml::from_str(source).map_err(|error| misread(label, source, &error))?;
        file.templates().for_each(|(key, template)| template.locate(label, source, key));
        Ok(file)
    }

    pub(super) fn check_templates(&mut self) -> Result<()> {
        self.templates().try_for_each(|(_, template)| template.compile())
    }

    /// What is left for a provider of another name that extends this one.
    pub(super) fn inheritance(self) -> Self {
        Self { aliases: None, tested: None, ..self }
    }

    /// Each with its key.
    fn templates(&mut self) -> impl Iterator<Item = (&'static str, &mut Template)> {
        let mut all = vec![
            ("launch", self.launch.as_mut()),
            ("hooks_off", self.hooks_off.as_mut()),
            ("running", self.running.as_mut()),
            ("keys", self.keymap.as_mut().map(|keymap| &mut keymap.keys)),
        ];
        if let Some(Hooks {
            text,
            answer,
            error,
            background,
            notice,
            refused,
            transcript,
            ignore,
            wait_until,
            output,
            ..
        }) = &mut self.hooks
        {
            let keys = [
                ("text", text),
                ("answer", answer),
                ("error", error),
                ("background", background),
                ("notice", notice),
                ("refused", refused),
                ("transcript", transcript),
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
    pub(super) fn over(self, mut base: Self) -> Self {
        if self.idle.is_some() {
            (base.shape, base.rule) = (None, None);
        }
        if self.rule.is_some() {
            (base.idle, base.busy, base.blocked) = (None, None, None);
        }
        // Keys that the user has named must not be overruled by those that a template finds.
        if self.interrupt_keys.is_some() || self.erase_key.is_some() {
            base.keymap.iter_mut().for_each(Keymap::keep_to_submitting);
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
            hooks_off: self.hooks_off.or(base.hooks_off),
            transcript: self.transcript.or(base.transcript),
            running: self.running.or(base.running),
            refusal: self.refusal.or(base.refusal),
            keymap: self.keymap.or(base.keymap),
            signs: self.signs.or(base.signs),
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
            other_box: self.other_box.or(base.other_box),
            rule: self.rule.or(base.rule),
        }
    }

    pub(super) fn into_parts(self) -> Result<(Recogniser, Settings), &'static str> {
        let recogniser = match (self.idle, self.shape, self.rule) {
            (Some(idle), None, None) => {
                Recogniser::Plain(Plain { idle, busy: self.busy, blocked: self.blocked })
            }
            (None, Some(shape), Some(rules)) if self.busy.is_none() && self.blocked.is_none() => {
                Recogniser::Rules(Box::new(Rules::new(
                    shape,
                    self.other_box.unwrap_or_default(),
                    rules,
                )?))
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
            hooks_off: self.hooks_off,
            transcript: self.transcript,
            running: self.running,
            refusal: self.refusal,
            keymap: self.keymap,
            signs: self.signs.unwrap_or_default(),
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
        Ok((recogniser, settings))
    }
}

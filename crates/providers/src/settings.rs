//! What a provider's file says, apart from how to read the screen.

use std::collections::BTreeSet;
use std::time::Duration;

use amp_mesh_host::Delivery;
use regex::Captures;
use serde::Deserialize;

use super::hooks::Hooks;
use super::keymap::Keymap;
use super::pattern::Pattern;
use super::setup::Steps;
use super::signs::SignPatterns;
use super::support::Support;
use super::template::Template;
use super::transcript::TranscriptPatterns;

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
    pub(super) hooks_off: Option<Template>,
    pub(super) transcript: Option<TranscriptPatterns>,
    pub(super) running: Option<Template>,
    pub(super) refusal: Option<Pattern>,
    pub(super) keymap: Option<Keymap>,
    pub(super) signs: SignPatterns,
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
    /// Its first group shows a choice, such as a mode, that the plugin learns only from a prompt.
    pub(super) mode: Option<Pattern>,
}

/// One `[[defuse]]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Defuse {
    find: Pattern,
    replace: String,
}

impl Defuse {
    /// Whether it applies only where its group `file` names a file of the repository.
    pub(super) fn is_about_files(&self) -> bool {
        self.find.capture_names().any(|name| name == Some("file"))
    }

    pub(super) fn apply(&self, text: &str, files: &BTreeSet<String>) -> String {
        let replace = |found: &Captures| {
            if found.name("file").is_some_and(|it| !files.contains(&it.as_str().replace('\\', "/")))
            {
                return found[0].to_owned();
            }
            let mut replaced = String::new();
            found.expand(&self.replace, &mut replaced);
            replaced
        };
        self.find.replace_all(text, replace).into_owned()
    }
}

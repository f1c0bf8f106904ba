//! What amp knows about an agent's program: how to launch it, and how to read its screen.
//!
//! All of it is data, described in `docs/providers.md`. No product is named in code.

mod effects;
mod file;
mod filters;
mod hooks;
mod input_box;
mod launch;
mod likeness;
mod pattern;
mod plain;
mod role;
mod rules;
mod samples;
mod setup;
mod support;
mod template;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use amp_mesh_mailbox::host::{Delivery, Home};
use amp_mesh_protocol::{AgentState, Result};
use serde::{Deserialize, Serialize};

pub use self::effects::Wishes;
use self::file::{Defuse, Settings};
pub(crate) use self::hooks::Hooks;
pub use self::hooks::{Conversation, HookCall, Occasion, Report};
pub use self::launch::{LaunchContext, Plan};
use self::plain::Plain;
pub use self::role::{Ability, McpServer, Role};
use self::rules::Rules;
pub use self::samples::{Checked, check, record};
pub use self::setup::Setup;
use crate::programs::Invocation;
use crate::screen::{Screen, TAB_STOP};

/// A state, and the reason for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub state: AgentState,
    /// A short phrase for `amp why`. It never quotes the screen.
    pub rule: String,
    /// The same as `state`, unless a draft hides a usage limit.
    pub beneath: AgentState,
    /// The input box is there, and empty.
    pub at_prompt: bool,
    /// The words in which the screen says when a usage limit ends.
    pub reset: Option<String>,
}

impl Reading {
    fn new(state: AgentState, rule: &str) -> Self {
        let at_prompt = state == AgentState::Idle;
        Self { state, rule: rule.to_owned(), beneath: state, at_prompt, reset: None }
    }
}

/// What became of the text that we pasted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// The box holds our text and nothing else, though perhaps folded or scrolled.
    Ours,
    /// Plain only: our text ends at the right edge, and the cursor starts the next row. That is
    /// how it looks both before and after Enter.
    AtMargin,
    /// Ours and something else, or the cursor was moved into it.
    Mixed,
    /// Plain only: the cursor is on a later row than the end of our text.
    Passed {
        /// A row with text lies between the two.
        answered: bool,
    },
    /// Not in the box, which is empty, holds another draft or part of the paste, or is not there.
    Absent,
}

/// A placeholder for a long paste, alone in the box.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    pub placeholder: String,
    /// The end of the conversation above the box.
    pub backdrop: String,
}

/// Describes a program by its prompt, as `--idle` and its companions do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    pub idle: String,
    pub busy: Option<String>,
    pub blocked: Option<String>,
    pub raw: bool,
    pub settle: Duration,
}

#[derive(Debug)]
enum Reader {
    Plain(Plain),
    Rules(Box<Rules>),
}

#[derive(Debug)]
pub struct Provider {
    name: String,
    reader: Reader,
    settings: Settings,
    /// The running program has neither our hooks nor our tools.
    is_bare: bool,
}

impl Provider {
    /// Loads `NAME.toml` from `user_dir`, laid over the built-in provider of that name.
    pub fn load(name: &str, user_dir: &Path) -> Result<Self> {
        file::load(name, user_dir)
    }

    /// The built-in providers, the best proven first, and then the user's.
    pub fn names(user_dir: &Path) -> Vec<String> {
        file::names(user_dir)
    }

    /// The variables by which any provider's program marks its subprocesses. A new agent must not
    /// inherit them.
    pub(crate) fn markers(user_dir: &Path) -> Vec<String> {
        file::markers(user_dir)
    }

    pub fn builtin_source(name: &str) -> Option<&'static str> {
        file::builtin(name)
    }

    pub fn plain(patterns: &Patterns) -> Result<Self> {
        Ok(Self {
            name: "plain".into(),
            reader: Reader::Plain(Plain::new(patterns)?),
            settings: Settings {
                raw: patterns.raw,
                settle: patterns.settle,
                ..Settings::default()
            },
            is_bare: false,
        })
    }

    /// Overrides the file's pause between a paste and Enter.
    #[must_use]
    pub fn with_settle(mut self, settle: Option<Duration>) -> Self {
        self.settings.settle = settle.unwrap_or(self.settings.settle);
        self
    }

    /// For a program that runs without our hooks and tools. A new launch may still give it them.
    #[must_use]
    pub fn without_launch(mut self) -> Self {
        self.is_bare = true;
        self
    }

    pub fn read(&self, screen: &Screen) -> Reading {
        match &self.reader {
            Reader::Plain(plain) => plain.read(screen),
            Reader::Rules(rules) => rules.read(screen),
        }
    }

    /// Reads the screen after `typed` was pasted, which then counts as evidence of no state.
    pub fn inspect(&self, screen: &Screen, typed: &str) -> (Reading, Holds) {
        match &self.reader {
            Reader::Plain(plain) => plain.inspect(screen, typed),
            Reader::Rules(rules) => rules.inspect(screen, typed),
        }
    }

    pub fn fold(&self, screen: &Screen) -> Option<Fold> {
        match &self.reader {
            Reader::Plain(_) => None,
            Reader::Rules(rules) => rules.fold(screen),
        }
    }

    /// The screen's text without the suggestion in the box, which a reader would take for an order.
    pub fn preview(&self, screen: &Screen) -> String {
        match &self.reader {
            Reader::Plain(plain) => plain.preview(screen),
            Reader::Rules(rules) => rules.preview(screen),
        }
    }

    /// The program and its arguments, and the files and variables that go with them.
    pub fn plan(&self, context: &LaunchContext) -> Result<Plan> {
        launch::plan(&self.name, &self.settings, context)
    }

    /// The flags whose value is a first prompt.
    pub(crate) fn prompt_flags(&self) -> &[String] {
        &self.settings.prompt_flags
    }

    pub(crate) fn without_prompt_flags(&self, args: Vec<String>) -> Vec<String> {
        filters::without_flags(args, self.prompt_flags())
    }

    /// Whether a hook can add mail to a running turn.
    pub(crate) fn has_safe_points(&self) -> bool {
        self.hooks().is_some_and(Hooks::has_safe_points)
    }

    /// Whether a launch loads our plugin. `wanted` is the agent's own choice.
    pub(crate) fn loads_plugin(&self, wanted: Option<Delivery>, default: Delivery) -> bool {
        self.settings.plugin.is_some()
            && wanted.or(self.settings.delivery).unwrap_or(default) == Delivery::Plugin
    }

    /// Whether mail that the plugin submits now would show on this screen.
    pub(crate) fn suits_plugin(&self, screen: &Screen) -> bool {
        let plugin = self.settings.plugin.as_ref();
        plugin.is_some_and(|it| it.unless.as_ref().is_none_or(|it| !it.is_match(&screen.text())))
    }

    /// The tmux keys that end a running turn.
    pub(crate) fn interrupt_keys(&self) -> Vec<&str> {
        let keys = self.settings.interrupt_keys.as_ref();
        keys.map_or(vec!["C-c"], |keys| keys.iter().map(String::as_str).collect())
    }

    /// Whether an idle screen is not to be believed until a hook has reported the start.
    pub(crate) fn awaits_start(&self) -> bool {
        self.hooks().is_some_and(|hooks| hooks.await_start)
    }

    fn hooks(&self) -> Option<&Hooks> {
        self.settings.hooks.as_ref().filter(|_| !self.is_bare)
    }

    /// The one-time set-up that the program needs for our hooks and tools, if any.
    pub fn setup(&self, home: &Home) -> Option<Setup<'_>> {
        Some(Setup {
            steps: self.settings.setup.as_ref()?,
            events: self.settings.hooks.as_ref().map(Hooks::events).unwrap_or_default(),
            program: Invocation::neutral().with(&self.settings.program),
            files: home.state().join("setup").join(&self.name),
        })
    }

    pub(crate) fn is_set_up(&self, surroundings: &Invocation) -> bool {
        self.settings.setup.as_ref().is_none_or(|steps| steps.is_done(surroundings))
    }

    /// The version of the program that the provider was run against. `None` if it never was.
    pub fn tested(&self) -> Option<&str> {
        self.settings.tested.as_deref()
    }

    /// Rewrites what the program would take for more than text, such as a mention of a file.
    pub(crate) fn defuse(&self, text: String) -> String {
        self.settings.defuse.iter().fold(text, |text, rule: &Defuse| rule.apply(text))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a body is typed alone, without header and trailer.
    pub fn is_raw(&self) -> bool {
        self.settings.raw
    }

    /// How long the program needs between a paste and Enter.
    pub fn settle(&self) -> Duration {
        self.settings.settle
    }

    /// Whether the program always has bracketed paste on.
    pub fn bracketed_paste(&self) -> bool {
        self.settings.bracketed_paste
    }

    pub fn has_busy_rule(&self) -> bool {
        match &self.reader {
            Reader::Plain(plain) => plain.has_busy_rule(),
            Reader::Rules(rules) => rules.has_busy_rule(),
        }
    }

    /// Whether [`Self::plan`] gives the program our MCP server.
    pub fn has_mcp(&self) -> bool {
        self.settings.mcp && !self.is_bare
    }

    /// How long the program lets one of our tools take.
    pub fn tool_timeout(&self) -> Option<Duration> {
        self.settings.tool_timeout
    }

    /// Whether the model can run no tool or command, so that its answer is a task's result.
    pub fn answers_in_place(&self) -> bool {
        self.settings.answers_in_place
    }

    /// What other tools' profiles call this provider.
    pub fn aliases(&self) -> &[String] {
        &self.settings.aliases
    }

    /// A sentence for each part of `role` that a launch will not have.
    pub fn shortfalls(&self, role: &Role) -> Vec<String> {
        let set_up = self.is_set_up(&Invocation::neutral());
        let mut found = self.settings.role.shortfalls(&self.name, role, set_up);
        if role.delivery == Some(Delivery::Plugin) && self.settings.plugin.is_none() {
            found.push(format!("{} has no plugin, so its mail is typed", self.name));
        }
        found
    }

    pub fn has_hooks(&self) -> bool {
        self.hooks().is_some()
    }

    /// The tmux key that, sent [`Self::erase_presses`] times, empties the box.
    pub fn erase_key(&self) -> Option<&str> {
        self.settings.erase_key.as_deref()
    }

    /// How often to send [`Self::erase_key`] to remove `typed`. A program may have turned a tab
    /// into spaces, and a press too many does nothing.
    pub fn erase_presses(&self, typed: &str) -> usize {
        if self.settings.erase_once {
            return 1;
        }
        typed.chars().map(|ch| if ch == '\t' { TAB_STOP.into() } else { 1 }).sum()
    }

    pub fn takes_model(&self) -> bool {
        self.settings.launch.is_some()
    }

    pub fn program(&self) -> Option<&str> {
        self.settings.program.as_deref()
    }
}

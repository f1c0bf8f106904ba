//! The real Claude Code and Codex, offline, each against a mock of its own.

use std::path::PathBuf;
use std::{env, fs};

use serde_json::json;

use crate::Lab;
use crate::mock::Mock;
use crate::namespace::Isolated;

const KEY: &str = "a-made-up-key-for-the-mock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cli {
    Claude,
    Codex,
}

impl Cli {
    /// The name of its program and its provider, which tests also give the agent.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// What a test passes to the program, besides what amp does.
    pub fn flags(self) -> &'static str {
        match self {
            Self::Claude => "--permission-mode manual",
            Self::Codex => "",
        }
    }

    /// Where in a lab the user's own settings are.
    pub fn settings_file(self) -> &'static str {
        match self {
            Self::Claude => "user/.claude/settings.json",
            Self::Codex => "user/.codex/config.toml",
        }
    }

    /// The user's settings, without the notes that Codex appends about the hints it has shown.
    pub fn settings(self, lab: &Lab) -> String {
        let text = fs::read_to_string(lab.path(self.settings_file())).unwrap_or_default();
        text.split("\n[").filter(|table| !table.starts_with("tui")).collect::<Vec<_>>().join("\n[")
    }

    /// Puts the program on the lab's `PATH`, set up as by a user who has run it before.
    pub fn install(self, lab: &mut Lab, _: &Isolated) -> Mock {
        let mock = Mock::start();
        let url = format!("http://127.0.0.1:{}", mock.port);
        let work = lab.path("work").display().to_string();
        lab.install(self.name(), &pinned_programs().join(self.name()));
        match self {
            Self::Claude => {
                lab.set("ANTHROPIC_BASE_URL", url);
                lab.set("ANTHROPIC_API_KEY", KEY);
                lab.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
                let state = json!({
                    "hasCompletedOnboarding": true,
                    "customApiKeyResponses": {"approved": [KEY[KEY.len() - 20..]]},
                    "projects": {work: {"hasTrustDialogAccepted": true}},
                });
                lab.write("user/.claude.json", state.to_string());
            }
            Self::Codex => {
                lab.require("node");
                lab.set("MOCK_KEY", KEY);
                let config = format!(
                    r#"model = "mock-model"
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"

[projects."{work}"]
trust_level = "trusted"
"#
                );
                lab.write(self.settings_file(), config);
            }
        }
        mock
    }

    /// Spawns it through amp, and waits until it is idle.
    #[track_caller]
    pub fn spawn(self, lab: &Lab) {
        let name = self.name();
        lab.amp(format!("spawn {name} --provider {name} -- {}", self.flags())).ok();
        lab.await_state(name, "idle");
    }
}

/// Where `scripts/setup` installs the versions of `tests/package.json`.
fn pinned_programs() -> PathBuf {
    let in_home = || PathBuf::from(env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    let dir = cache.map_or_else(in_home, PathBuf::from).join("amp-mesh-tests");
    let installed = fs::read_to_string(dir.join("installed.json")).unwrap_or_default();
    let pinned = include_str!("../package.json");
    assert!(installed == pinned, "the pinned CLIs are not installed; run `scripts/setup test`");
    dir.join("node_modules/.bin")
}

//! Finds the keys that the user's own settings give to what amp has to do.

use amp_mesh_protocol::{Result, err};
use serde::{Deserialize, Serialize};

use super::keystrokes::encode;
use super::settings::Pause;
use super::situation::Situation;
use super::template::Template;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyAction {
    Submit,
    Interrupt,
    Erase,
}

/// The `[keymap]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Keymap {
    /// Where the user binds keys. The error names this place when amp can press none of them.
    pub(super) setting: String,
    /// Gives a line for each sequence of keys that does the action, or nothing for the usual keys.
    pub(super) keys: Template,
    /// The pause between the keys of an interrupt.
    pub(super) pause: Option<Pause>,
    #[serde(skip)]
    pub(super) only_submits: bool,
}

impl Keymap {
    /// What a terminal sends for each key of the first sequence that we can press.
    pub(super) fn find(
        &self,
        action: KeyAction,
        situation: &Situation,
    ) -> Result<Option<Vec<String>>> {
        #[derive(Serialize)]
        struct Variables<'a> {
            action: KeyAction,
            #[serde(flatten)]
            situation: &'a Situation,
        }
        if self.only_submits && action != KeyAction::Submit {
            return Ok(None);
        }
        // A program ignores settings of the wrong shape too.
        let text = self.keys.text(&Variables { action, situation }).unwrap_or_default();
        if text.is_empty() {
            return Ok(None);
        }
        let mut sequences = text.lines().filter(|line| !line.trim().is_empty());
        let found = sequences.find_map(|line| line.split_whitespace().map(encode).collect());
        found.map(Some).ok_or_else(|| {
            let job = match action {
                KeyAction::Submit => "submits a prompt",
                KeyAction::Interrupt => "interrupts a turn",
                KeyAction::Erase => "erases text",
            };
            err!(BadConfig, "amp can press no key that {job} under {}", self.setting)
                .hint("bind a further key to that, such as F9 or a letter with Ctrl")
        })
    }
}

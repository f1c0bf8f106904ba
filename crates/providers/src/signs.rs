//! What a screen says about the latest turn, beyond the agent's state.

use amp_mesh_protocol::one_line;
use serde::Deserialize;

use super::pattern::Pattern;

/// The `[signs]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SignPatterns {
    /// Searched above the box. Its first group is the error that ended the turn.
    error: Option<Pattern>,
    /// Searched everywhere outside the box, with a row of `\x1f` where the box is.
    background: Option<Pattern>,
    /// Searched like `background`. Its first group is the error that the program is retrying.
    retrying: Option<Pattern>,
    /// Searched above the box. It matches a new conversation that has had no prompt.
    cleared: Option<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signs {
    /// Why the model could not be asked.
    pub error: Option<String>,
    /// A command or a subagent is still running.
    pub background: bool,
    /// Why the program is asking its model again, within a running turn.
    pub retrying: Option<String>,
    /// A new conversation is open, and has had no prompt.
    pub cleared: bool,
}

impl Signs {
    /// Keeps only `retrying` for a running turn, and all the other signs for a turn that has ended.
    pub fn during(self, is_running: bool) -> Self {
        match is_running {
            true => Self { retrying: self.retrying, ..Self::default() },
            false => Self { retrying: None, ..self },
        }
    }
}

impl SignPatterns {
    pub(super) fn read(&self, above: &str, below: &str) -> Signs {
        let around = format!("{above}\n\x1f\n{below}");
        Signs {
            error: first_group(self.error.as_ref(), above),
            background: self.background.as_ref().is_some_and(|it| it.is_match(&around)),
            retrying: first_group(self.retrying.as_ref(), &around),
            cleared: self.cleared.as_ref().is_some_and(|it| it.is_match(above)),
        }
    }
}

fn first_group(pattern: Option<&Pattern>, text: &str) -> Option<String> {
    let found = pattern?.captures(text)?;
    let group = found.get(1).or(found.get(0))?;
    Some(one_line(group.as_str()))
}

//! What an idle screen says about the turn that has just ended.

use serde::Deserialize;

use super::pattern::Pattern;

/// The `[signs]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SignPatterns {
    /// Above the box. Its first group is the error that ended the turn.
    error: Option<Pattern>,
    /// Anywhere outside the box, with a row of `\x1f` where the box is.
    background: Option<Pattern>,
    /// Above the box.
    cleared: Option<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signs {
    /// Why the model could not be asked.
    pub error: Option<String>,
    /// A command or a subagent is still running.
    pub background: bool,
    /// A new conversation is open, and has had no prompt.
    pub cleared: bool,
}

impl SignPatterns {
    pub(super) fn read(&self, above: &str, below: &str) -> Signs {
        let error = self.error.as_ref().and_then(|it| it.captures(above));
        let error = error.and_then(|found| found.get(1).or(found.get(0)));
        Signs {
            error: error.map(|text| Vec::from_iter(text.as_str().split_whitespace()).join(" ")),
            background: (self.background.as_ref())
                .is_some_and(|it| it.is_match(&format!("{above}\n\x1f\n{below}"))),
            cleared: self.cleared.as_ref().is_some_and(|it| it.is_match(above)),
        }
    }
}

//! What a provider makes of a screen.

use amp_mesh_protocol::AgentState;

/// A state, and the reason for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// What the person can do about it, if the rule says.
    pub advice: Option<String>,
    /// The tmux key that makes the program accept a paste.
    pub press_first: Option<String>,
    /// The screen is about another conversation, and tells nothing of the agent's own.
    pub other_conversation: bool,
    /// The state should be brief, so a pane that stays silent in it counts as idle.
    pub unless_silent: bool,
}

impl Reading {
    pub(super) fn new(state: AgentState, rule: &str) -> Self {
        let at_prompt = state == AgentState::Idle;
        Self { state, rule: rule.to_owned(), beneath: state, at_prompt, ..Self::default() }
    }
}

/// What became of the text that we pasted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Holds {
    /// The box holds our text and nothing else, though perhaps folded or scrolled.
    Ours,
    /// Plain only: our text ends at the right edge, and the cursor starts the next row. That is
    /// how it looks both before and after Enter.
    AtMargin,
    /// The box holds our text and something else, or the cursor was moved into our text.
    Mixed,
    /// Plain only: the cursor is on a later row than the end of our text.
    Passed {
        /// A row with text lies between our text and the cursor.
        answered: bool,
    },
    /// Our text is not in the box: the box is empty, missing, or has a draft or part of the paste.
    #[default]
    Absent,
}

/// A placeholder for a long paste, alone in the box.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    pub placeholder: String,
    /// The end of the conversation above the box.
    pub backdrop: String,
}

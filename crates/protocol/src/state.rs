//! What an agent is doing.

use crate::word_enum;

word_enum! {
    /// Mail is typed into an agent's pane only while the agent is `Idle`.
    #[derive(Default)]
    AgentState, "a state" {
        /// Launched, and not yet ready for input.
        Starting = "starting",
        /// At an empty prompt.
        Idle = "idle",
        /// There is text in the input box.
        Draft = "draft",
        /// Working on a turn.
        Busy = "busy",
        /// A dialog, menu or tmux mode waits for a person.
        Blocked = "blocked",
        /// Out of usage allowance.
        Limited = "limited",
        /// The program or its pane is gone.
        Exited = "exited",
        /// No rule recognises the screen.
        #[default]
        Unknown = "unknown",
        /// Stopped on request; the broker keeps its mailbox.
        Stopped = "stopped",
    }
}

impl AgentState {
    pub fn all_but(states: &[Self]) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|it| !states.contains(it)).collect()
    }
}

//! What the process table says about a pane.

use amp_mesh_host::{Process, ProcessStatus};
use amp_mesh_providers::programs::{is_interactive_shell, is_shell};

/// Who would get what is typed into a pane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listener {
    Agent,
    /// The agent is a shell, and runs a job.
    Job,
    /// The agent is suspended or in the background.
    Away,
    /// A shell has taken the agent's place.
    Shell,
    Nobody,
}

impl Listener {
    /// `is_shell_agent` says that the person gave us a shell as the agent.
    pub(super) fn of(agent: Process, is_shell_agent: bool) -> Self {
        let Some(status) = agent.status() else { return Self::Nobody };
        let arguments = agent.arguments();
        if is_interactive_shell(&arguments) && !is_shell_agent {
            return Self::Shell;
        }
        let Some(group) = status.foreground_group().filter(|_| !status.stopped) else {
            return Self::Away;
        };
        if group == status.group {
            return Self::Agent;
        }
        let child = ProcessStatus::of(group)
            .filter(|leader| leader.clone().with_ancestors().skip(1).any(|it| it.process == agent));
        match child.map(|leader| leader.process.arguments()) {
            None => Self::Away,
            // A wrapper script with job control, and what it runs at the moment.
            Some(inner) if is_shell(&arguments) && !is_interactive_shell(&arguments) => {
                if is_interactive_shell(&inner) && !is_shell_agent {
                    Self::Shell
                } else {
                    Self::Agent
                }
            }
            Some(_) => Self::Job,
        }
    }
}

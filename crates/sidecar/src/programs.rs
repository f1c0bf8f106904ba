//! Finding programs, and telling a shell from an agent.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use amp_mesh_mailbox::host::{Process, ProcessStatus};

const SHELLS: [&str; 13] = [
    "sh", "ash", "bash", "csh", "dash", "elvish", "fish", "ksh", "mksh", "nu", "pwsh", "tcsh",
    "zsh",
];

/// The executable that `program` names, on `search_path` or else on ours.
pub fn find(program: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let found = match program.components().count() {
        1 => std::env::split_paths(&search_path.map(Into::into).or(std::env::var_os("PATH"))?)
            .map(|directory| directory.join(program))
            .find(runnable),
        _ => Some(program.to_owned()).filter(runnable),
    };
    std::path::absolute(found?).ok()
}

pub(crate) fn base_name(word: &str) -> &str {
    // A login shell has a dash in front of its name.
    word.rsplit('/').next().unwrap_or(word).trim_start_matches('-')
}

fn is_shell(arguments: &[String]) -> bool {
    arguments.first().is_some_and(|program| SHELLS.contains(&base_name(program)))
}

/// A shell that runs what is typed to it, as opposed to a script or a `-c` command.
pub fn is_interactive_shell(arguments: &[String]) -> bool {
    const TAKE_A_VALUE: [&str; 6] = ["--rcfile", "--init-file", "-o", "+o", "-O", "+O"];
    let is_option = |pair: &[String]| {
        pair[1].starts_with(['-', '+']) || TAKE_A_VALUE.contains(&pair[0].as_str())
    };
    is_shell(arguments) && arguments.windows(2).all(is_option)
}

/// Who would get what is typed into a pane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listener {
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
    pub(crate) fn of(agent: Process, is_shell_agent: bool) -> Self {
        let Some(status) = agent.status() else { return Self::Nobody };
        let arguments = agent.arguments();
        if is_interactive_shell(&arguments) && !is_shell_agent {
            return Self::Shell;
        }
        let Some(group) = status.foreground_group.filter(|_| !status.stopped) else {
            return Self::Away;
        };
        if group == status.group {
            return Self::Agent;
        }
        let child = ProcessStatus::of(group)
            .filter(|leader| leader.ancestors().any(|ancestor| ancestor.process == agent));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_interactive_unless_it_has_a_script() {
        let interactive = |line: &str| is_interactive_shell(&shlex::split(line).unwrap());
        for line in ["-bash", "/bin/sh -i", "bash --norc --noprofile", "bash --rcfile my.rc -i"] {
            assert!(interactive(line), "{line}");
        }
        for line in ["sh -c 'agent; true'", "bash agent.sh", "python3", "bashful"] {
            assert!(!interactive(line), "{line}");
        }
    }
}

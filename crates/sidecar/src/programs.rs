//! Finding and running programs, and telling a shell from an agent.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use amp_mesh_mailbox::host::{Process, ProcessStatus, daemon};
use amp_mesh_protocol::{Error, ErrorCode, IoContext, Result};
use serde::Serialize;

/// A CLI answers in seconds, but can need a minute while a team starts on few cores.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

const SHELLS: [&str; 13] = [
    "sh", "ash", "bash", "csh", "dash", "elvish", "fish", "ksh", "mksh", "nu", "pwsh", "tcsh",
    "zsh",
];

/// The executable that `program` names, on `search_path` or else on ours. A search passes over our
/// own, because one agent's program is called `amp` too.
pub fn find(program: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    let ours = daemon::executable().canonicalize().ok();
    search(program, search_path, |found| found.canonicalize().ok() != ours)
}

/// What a shell would run.
pub fn find_first(program: &Path, search_path: Option<&OsStr>) -> Option<PathBuf> {
    search(program, search_path, |_| true)
}

fn search(
    program: &Path,
    search_path: Option<&OsStr>,
    wanted: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let found = match program.components().count() {
        1 => std::env::split_paths(&search_path.map(Into::into).or(std::env::var_os("PATH"))?)
            .map(|directory| directory.join(program))
            .find(|path| runnable(path) && wanted(path)),
        _ => Some(program.to_owned()).filter(runnable),
    };
    std::path::absolute(found?).ok()
}

/// The start of a command, and all that it is to run in.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    pub command: Vec<String>,
    pub directory: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub ok: bool,
    /// Both stdout and stderr.
    pub output: String,
}

impl Invocation {
    /// No command yet, in our own environment, and in a directory that belongs to no project.
    pub(crate) fn neutral() -> Self {
        Self {
            command: Vec::new(),
            directory: "/".into(),
            variables: std::env::vars_os().collect(),
        }
    }

    pub(crate) fn with<'a>(&self, words: impl IntoIterator<Item = &'a String>) -> Self {
        let mut longer = self.clone();
        longer.command.extend(words.into_iter().cloned());
        longer
    }

    /// The variables that are text.
    pub(crate) fn readable_variables(&self) -> BTreeMap<&str, &str> {
        self.variables.iter().filter_map(|(k, v)| k.to_str().zip(v.to_str())).collect()
    }

    pub(crate) fn search_path(&self) -> Option<&OsStr> {
        self.variables.get(OsStr::new("PATH")).map(OsString::as_os_str)
    }

    /// The executable that the first word names.
    pub(crate) fn locate(&self) -> Result<PathBuf> {
        let Some(program) = self.command.first() else {
            return Err(Error::new(ErrorCode::Usage, "there is no command to run")
                .hint("give it after `--`, as in `amp spawn py --idle '^>>>$' --raw -- python3`"));
        };
        let found = match program.contains('/') {
            true => [self.directory.join(program), program.into()]
                .iter()
                .find_map(|path| find_first(path, None)),
            false => find_first(Path::new(program), self.search_path()),
        };
        found.ok_or_else(|| not_found(program))
    }

    /// Runs the command with further arguments and no input, to its end.
    pub(crate) fn run(&self, arguments: &[String]) -> Result<Outcome> {
        let program = self.locate()?;
        let start = || -> io::Result<_> {
            let (reader, writer) = io::pipe()?;
            let mut command = Command::new(&program);
            command.args(self.command.iter().skip(1)).args(arguments);
            command.env_clear().envs(&self.variables).current_dir(&self.directory);
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
            Ok((command.spawn()?, reader))
        };
        let (mut child, mut reader) = start().cannot("run", &program)?;
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = reader.read_to_end(&mut bytes);
            sender.send(bytes)
        });
        let Ok(bytes) = receiver.recv_timeout(ANSWER_WITHIN) else {
            let _ = child.kill().and_then(|()| child.wait());
            let message = format!("`{}` does not end", self.with(arguments).command.join(" "));
            return Err(Error::new(ErrorCode::LaunchFailed, message)
                .hint("run the command by hand to see what it needs"));
        };
        let ok = child.wait().cannot("run", &program)?.success();
        Ok(Outcome { ok, output: String::from_utf8_lossy(&bytes).into_owned() })
    }
}

pub(crate) fn not_found(program: &str) -> Error {
    Error::new(ErrorCode::LaunchFailed, format!("cannot run {program:?}: command not found"))
        .hint("install it, or check PATH and that the file is executable")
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
        let Some(group) = status.foreground_group().filter(|_| !status.stopped) else {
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

//! A command with its surroundings, and running it to its end.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, IoContext, Result};
use serde::Serialize;

use super::search::{find_first, not_found};

/// A CLI answers in seconds, but can need a minute while a team starts on few cores.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

/// The start of a command, and all that it is to run in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Invocation {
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

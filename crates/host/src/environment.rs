//! The variables and umask of a command, saved for a process that is started later on its behalf.
//!
//! The broker has the environment of whichever command came first, so it is no use for an agent, a
//! gateway or the HTTP server: their keys, proxies and `PATH` are those of whoever asked for them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use amp_mesh_protocol::Result;
use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::files;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Environment {
    pub umask: u32,
    pub variables: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn current() -> Self {
        // A umask can only be read by setting it.
        let umask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
        rustix::process::umask(umask);
        Self { umask: umask.as_raw_mode() as _, variables: std::env::vars_os().collect() }
    }

    pub fn load(path: &Path) -> Result<Option<Self>> {
        files::read_json(path)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        files::write_json(path, self)
    }

    /// Gives `command` these variables and no others. It must [take the umask](set_umask) itself.
    pub fn apply(&self, command: &mut Command) {
        command.env_clear().envs(&self.variables);
    }
}

pub fn set_umask(umask: u32) {
    rustix::process::umask(Mode::from_raw_mode(umask as _));
}

#[derive(Serialize, Deserialize)]
struct Stored {
    umask: u32,
    variables: Vec<[Word; 2]>,
}

/// A name or a value. JSON has strings only for those that are UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Word {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Environment> for Stored {
    fn from(Environment { umask, variables }: Environment) -> Self {
        let word = |it: OsString| {
            it.into_string().map_or_else(|it| Word::Bytes(it.into_vec()), Word::Text)
        };
        let variables = variables.into_iter().map(|(name, value)| [name, value].map(word));
        Self { umask, variables: variables.collect() }
    }
}

impl From<Stored> for Environment {
    fn from(Stored { umask, variables }: Stored) -> Self {
        let string = |word| match word {
            Word::Text(text) => OsString::from(text),
            Word::Bytes(bytes) => OsString::from_vec(bytes),
        };
        Self { umask, variables: variables.into_iter().map(|it| it.map(string).into()).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_utf8_comes_back_unchanged() {
        let temp = tempfile::tempdir().unwrap();
        let variables =
            [("A".into(), OsString::from_vec(vec![0xff, b'x'])), ("B".into(), "é".into())];
        let saved = Environment { umask: 0o027, variables: variables.into() };
        saved.save(&temp.path().join("it")).unwrap();
        assert!(Environment::load(&temp.path().join("it")).unwrap() == Some(saved));
    }
}

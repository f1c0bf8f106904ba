//! Where a key stands, for errors that point at it.

use std::fmt::Display;

use amp_mesh_protocol::{Error, err};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(super) file: String,
    pub line: usize,
    pub key: String,
    /// Says where the file's format is described.
    pub(super) hint: &'static str,
}

impl Place {
    pub(crate) fn broken(&self, cause: impl Display) -> Error {
        let Self { file, line, key, hint } = self;
        let key = if key.is_empty() { String::new() } else { format!(", key `{key}`") };
        err!(BadConfig, "{file}, line {line}{key}: {cause}").hint(*hint)
    }

    /// Points `error` at this place. A hint that `error` already has is kept.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let placed = self.broken(&error);
        Error { hint: error.hint.or(placed.hint), ..placed }
    }
}

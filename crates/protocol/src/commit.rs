//! The id of a git commit.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::words::checked_string;
use crate::{Error, Result, err};

/// A whole SHA-1 or SHA-256 in hex, so git never takes one from another host for a flag or a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Commit(String);

impl Commit {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        &self.0[..10]
    }

    /// git's name for the hash function.
    pub fn object_format(&self) -> &'static str {
        if self.0.len() == 40 { "sha1" } else { "sha256" }
    }
}

impl FromStr for Commit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.trim();
        if [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self(id.to_ascii_lowercase()));
        }
        Err(err!(InvalidInput, "{id:.80} is not the id of a commit"))
    }
}

checked_string!(Commit);

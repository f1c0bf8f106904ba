//! Who a message is from and to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::words::checked_string;
use crate::{Error, PublicKey, Result, err, limits};

/// The name of a mailbox or a host. Its alphabet is safe in a path, a shell and a tmux format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// The person's own mailbox.
    pub fn me() -> Self {
        Self("me".into())
    }

    pub fn is_me(&self) -> bool {
        self.0 == "me"
    }

    /// The mailbox that owns a host's topics, board, schedules, runs and notes.
    pub fn team() -> Self {
        Self("amp-team".into())
    }

    pub fn is_team(&self) -> bool {
        self.0 == "amp-team"
    }

    /// What a project is called whose folder's name will not do.
    pub(crate) fn project() -> Self {
        Self("project".into())
    }

    pub fn is_agent(&self) -> bool {
        !(self.is_me() || self.is_team())
    }

    pub fn require_agent(&self) -> Result<()> {
        if self.is_agent() {
            return Ok(());
        }
        let whose = if self.is_me() { "your own" } else { "the team's" };
        Err(err!(Conflict, "\"{self}\" is {whose} mailbox, not an agent")
            .hint("name an agent; `amp ls` lists them"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = text.len() <= limits::NAME_BYTES
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !valid {
            let shown: String = text.chars().take(2 * limits::NAME_BYTES).collect();
            let rule = format!(
                "a name is up to {} letters, digits, `-` and `_`, and starts with a letter or digit",
                limits::NAME_BYTES
            );
            return Err(err!(InvalidInput, "{shown:?} is not a valid name").hint(rule));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

checked_string!(Name);

/// `name` on this host, or `name@host`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    pub name: Name,
    pub host: Option<Name>,
}

impl Address {
    /// Whether this is the mailbox `name` of this host.
    pub fn is_local(&self, name: &Name) -> bool {
        self.host.is_none() && self.name == *name
    }

    /// For a person to read: this host's team is called by what it is, and not by its mailbox.
    pub fn shown(&self) -> String {
        if self.name.is_team() && self.host.is_none() {
            "the team".into()
        } else {
            self.to_string()
        }
    }

    /// Shows an author, with "via `sender`" if another mailbox signed the message.
    pub fn by_way_of(&self, sender: &Self) -> String {
        if self == sender { self.shown() } else { format!("{self} via {}", sender.shown()) }
    }
}

impl From<Name> for Address {
    fn from(name: Name) -> Self {
        Self { name, host: None }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('@') {
            Some((name, host)) => Ok(Self { name: name.parse()?, host: Some(host.parse()?) }),
            None => text.parse::<Name>().map(Self::from),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        match address.host {
            Some(host) => format!("{}@{host}", address.name),
            None => address.name.0,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from(self.clone()))
    }
}

/// An address and the key that held it, so that a later holder of the name gets none of its mail.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Party {
    pub address: Address,
    pub key: PublicKey,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_lower_cased_and_round_trip() {
        for (text, normal) in [("Lead", "lead"), ("w_1-b@Build", "w_1-b@build")] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn names_that_mean_something_to_a_shell_a_path_or_tmux_are_refused() {
        let long = "a".repeat(64);
        for text in ["", "-a", "a b", "a;b", "$(x)", "#{pid}", "../x", "a.b", "é", "a@", "a@b@c"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
        assert!(long.parse::<Name>().is_err());
    }
}

//! The keys that a provider names.

use crate::keystrokes::encode;

/// A key to press.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// tmux's name for the key.
    Named(String),
    /// The bytes that a terminal sends for the key.
    Bytes(String),
}

impl Key {
    /// Enter and Esc go by name, so that tmux sends them as the program has asked.
    pub(crate) fn from_bytes(bytes: String) -> Self {
        match bytes.as_str() {
            "\r" => Self::Named("Enter".into()),
            "\x1b" => Self::Named("Escape".into()),
            _ => Self::Bytes(bytes),
        }
    }

    /// The bytes that a plain terminal sends for the key. `None` for a name that we do not know.
    pub fn bytes(&self) -> Option<String> {
        match self {
            Self::Bytes(bytes) => Some(bytes.clone()),
            Self::Named(name) if name.chars().count() == 1 => Some(name.clone()),
            Self::Named(name) => encode(
                &name.replace("BSpace", "backspace").replace("C-", "ctrl+").replace("M-", "alt+"),
            ),
        }
    }
}

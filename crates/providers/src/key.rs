//! The keys that a provider names.

use crate::keystrokes::encode;

/// Something to press.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// By tmux's name for it.
    Named(String),
    /// What a terminal sends for it.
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

    /// What a plain terminal sends for it. `None` for a name that we do not know.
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

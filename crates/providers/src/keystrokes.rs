//! The keys that a provider names, such as `ctrl+enter`, and what a terminal sends for each.
//!
//! tmux sends Ctrl+J as a line feed and Shift+Enter as a plain Enter, which programs cannot tell
//! from Enter. So a key with a modifier goes in the `CSI u` form of the kitty keyboard protocol.

const SHIFT: u8 = 1;
const ALT: u8 = 2;
const CONTROL: u8 = 4;
const SUPER: u8 = 8;

/// The numbers of F1 to F12 in `CSI n ~`.
const FUNCTION_KEYS: [u8; 12] = [11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24];

/// Each with its letter in `CSI x`.
const ARROWS: [(&str, char); 4] = [("Up", 'A'), ("Down", 'B'), ("Right", 'C'), ("Left", 'D')];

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

    /// The key that a person means by `name`, such as `y`, `Enter`, `down` or `C-c`.
    pub fn called(name: &str) -> Option<Self> {
        let named = ["Enter", "Escape", "Up", "Down", "Right", "Left"]
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(name));
        let key = Self::Named(named.unwrap_or(name).into());
        match named {
            Some(_) => Some(key),
            None => key.bytes().filter(|_| !name.contains(char::is_control)).map(Self::from_bytes),
        }
    }

    /// The bytes that a plain terminal sends for the key. `None` for a name that we do not know.
    pub fn bytes(&self) -> Option<String> {
        match self {
            Self::Bytes(bytes) => Some(bytes.clone()),
            Self::Named(name) if name.chars().count() == 1 => Some(name.clone()),
            Self::Named(name) if let Some((_, letter)) = ARROWS.iter().find(|it| it.0 == name) => {
                Some(format!("\x1b[{letter}"))
            }
            Self::Named(name) => encode(
                &name.replace("BSpace", "backspace").replace("C-", "ctrl+").replace("M-", "alt+"),
            ),
        }
    }
}

/// `None` for a name that we do not know.
pub(crate) fn encode(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let (mut rest, mut modifiers) = (name.as_str(), 0);
    while let Some((modifier, key)) = rest.split_once(['+', '-']).filter(|it| !it.1.is_empty()) {
        let Some(bit) = modifier_called(modifier) else { break };
        (rest, modifiers) = (key, modifiers | bit);
    }
    let with = if modifiers == 0 { String::new() } else { format!(";{}", modifiers + 1) };
    if let Some(number) = number_of(rest) {
        return Some(format!("\x1b[{number}{with}~"));
    }
    Some(match (character_of(rest)?, modifiers) {
        (ch, 0) => ch.into(),
        // The other control characters are also Backspace, Tab and Enter.
        (ch @ ('a'..='g' | 'k' | 'l' | 'n'..='z'), CONTROL) => char::from(ch as u8 & 0x1f).into(),
        (ch, _) => format!("\x1b[{}{with}u", u32::from(ch)),
    })
}

fn modifier_called(name: &str) -> Option<u8> {
    match name {
        "shift" => Some(SHIFT),
        "alt" | "opt" | "option" | "meta" => Some(ALT),
        "ctrl" | "control" => Some(CONTROL),
        "cmd" | "command" | "super" | "win" => Some(SUPER),
        _ => None,
    }
}

fn number_of(key: &str) -> Option<u8> {
    match key.replace(['-', '_'], "").as_str() {
        "insert" => Some(2),
        "delete" => Some(3),
        "pageup" => Some(5),
        "pagedown" => Some(6),
        key => {
            let number: usize = key.strip_prefix('f')?.parse().ok()?;
            FUNCTION_KEYS.get(number.checked_sub(1)?).copied()
        }
    }
}

fn character_of(key: &str) -> Option<char> {
    match key {
        "enter" | "return" => Some('\r'),
        "linefeed" => Some('\n'),
        "escape" | "esc" => Some('\x1b'),
        "tab" => Some('\t'),
        "space" => Some(' '),
        "backspace" => Some('\x7f'),
        _ => key.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_a_terminal_would_confuse_with_enter_are_spelt_out() {
        for (name, sent) in [
            ("Return", "\r"),
            ("ctrl+j", "\x1b[106;5u"),
            ("ctrl-shift-enter", "\x1b[13;6u"),
            ("ctrl+s", "\x13"),
            ("alt+-", "\x1b[45;3u"),
            ("f12", "\x1b[24~"),
            ("ctrl-page-down", "\x1b[6;5~"),
        ] {
            assert_eq!(encode(name).as_deref(), Some(sent), "{name}");
        }
        for name in ["", "none", "f0", "f13", "ctrl+", "hyper+a"] {
            assert_eq!(encode(name), None, "{name}");
        }
    }
}

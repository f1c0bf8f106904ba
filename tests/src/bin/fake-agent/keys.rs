//! Turns the terminal's bytes into keys.

const PASTE_START: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";

#[derive(Debug)]
pub(crate) enum Key {
    Char(char),
    Enter,
    Paste(String),
}

#[derive(Default)]
pub(crate) struct Keyboard {
    /// The start of a character that a read cut in two.
    partial: Vec<u8>,
    text: String,
}

impl Keyboard {
    /// Takes bytes, and returns the text that they complete.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> String {
        self.partial.extend(bytes);
        let whole = match str::from_utf8(&self.partial) {
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            _ => self.partial.len(),
        };
        let text = String::from_utf8_lossy(&self.partial[..whole]).into_owned();
        self.partial.drain(..whole);
        self.text += &text;
        text
    }

    /// Unless it `takes_escape` for a key, a lone Esc may be the start of a paste.
    pub(crate) fn next_key(&mut self, takes_escape: bool) -> Option<Key> {
        if let Some(rest) = self.text.strip_prefix(PASTE_START) {
            let (pasted, rest) = rest.split_once(PASTE_END)?;
            let key = Key::Paste(pasted.replace('\r', "\n"));
            self.text = rest.to_owned();
            return Some(key);
        }
        if PASTE_START.starts_with(&self.text) && !(takes_escape && self.text == "\x1b") {
            return None;
        }
        Some(match self.text.remove(0) {
            '\r' | '\n' => Key::Enter,
            other => Key::Char(other),
        })
    }
}

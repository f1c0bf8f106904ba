//! Reading other people's JSON, in which any field may be absent or of another type.

use serde_json::Value;

pub(crate) trait Fields {
    /// The text or number at a JSON pointer, unless it is empty.
    fn at(&self, pointer: &str) -> Option<String>;

    fn each(&self, pointer: &str) -> &[Value];

    fn or_empty(&self, pointer: &str) -> String {
        self.at(pointer).unwrap_or_default()
    }

    fn is(&self, pointer: &str, any_of: &[&str]) -> bool {
        self.at(pointer).is_some_and(|found| any_of.contains(&found.as_str()))
    }

    /// Those that are there.
    fn all(&self, pointers: &[&str]) -> Vec<String> {
        pointers.iter().filter_map(|pointer| self.at(pointer)).collect()
    }
}

impl Fields for Value {
    fn at(&self, pointer: &str) -> Option<String> {
        match self.pointer(pointer)? {
            Self::String(text) if !text.is_empty() => Some(text.clone()),
            Self::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn each(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Self::as_array).map_or(&[], Vec::as_slice)
    }
}

/// At most `chars` of `text`, on one line.
pub(crate) fn one_line(text: &str, chars: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    words.skip(1).take(chars).collect()
}

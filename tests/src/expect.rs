//! Expectations that say what was there instead.

use serde_json::Value;

/// Reading JSON in a test, where a missing key is a failure.
pub trait Json {
    fn text(&self, key: &str) -> &str;
    fn list(&self) -> &[Value];

    /// One text field of every element of a list.
    fn column(&self, key: &str) -> Vec<&str> {
        self.list().iter().map(|row| row.text(key)).collect()
    }

    /// The element of a list that has this `name`.
    #[track_caller]
    fn named(&self, name: &str) -> &Value {
        let rows = self.list();
        let found = rows.iter().find(|row| row["name"] == name);
        found.unwrap_or_else(|| panic!("nothing is named {name:?} in {rows:?}"))
    }
}

impl Json for Value {
    #[track_caller]
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_else(|| panic!("no text at {key:?} in {self}"))
    }

    #[track_caller]
    fn list(&self) -> &[Self] {
        self.as_array().unwrap_or_else(|| panic!("not a list: {self}"))
    }
}

/// Asserts that a text contains a part, and shows both if not.
#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: impl AsRef<str>) {
    let (text, part) = (text.as_ref(), part.as_ref());
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

/// The opposite of [`assert_has`].
#[track_caller]
pub fn assert_lacks(text: impl AsRef<str>, part: impl AsRef<str>) {
    let (text, part) = (text.as_ref(), part.as_ref());
    assert!(!text.contains(part), "{part:?} should not be in:\n{text}");
}

//! The harness of the end-to-end tests and the benchmark. See `docs/testing.md`.

#![allow(clippy::unwrap_used, reason = "a panic is how the harness fails a test")]

mod amp;
pub mod browser;
pub mod fake;
pub mod http;
mod lab;
mod mcp;
pub mod mock;
pub mod namespace;
pub mod network;
pub mod process;
pub mod real;
mod run;
pub mod services;
pub mod soak;
mod tmux;
mod trap;
mod wait;

pub use lab::{Lab, amp_binary, files_under};
pub use mcp::Mcp;
pub use run::{Outcome, Run, Stream};
pub use tmux::Pane;
pub use trap::{Fault, Step, Trap};
pub use wait::{eventually, until};

/// Bodies that a CLI, a shell or tmux would act on if they were typed as they are.
pub const AWKWARD_BODIES: [&str; 14] = [
    "!touch harmed",
    "/clear",
    "exit",
    "@secret.txt",
    "look at @secret.txt please",
    "ends in a backslash \\",
    "early end\x1b[201~\r!touch harmed\r",
    "early end in one character\u{9b}201~\r/clear\r",
    "\x03\x04\x1a\x15\x1b\x7f\x00 control keys \x1b[31m\x1b]2;title\x07",
    "first\r\n/clear\r\n!touch harmed",
    "-t %0 --help",
    "C-c Escape Enter",
    "#{pane_id} #(touch harmed) $(touch harmed) ends in a semicolon;",
    "ends in a $word",
];

/// Reading JSON in a test, where a missing key is a failure.
pub trait Json {
    fn text(&self, key: &str) -> &str;
    fn list(&self) -> &[serde_json::Value];

    /// One text field of every element of a list.
    fn column(&self, key: &str) -> Vec<&str> {
        self.list().iter().map(|row| row.text(key)).collect()
    }

    /// The element of a list that has this `name`.
    #[track_caller]
    fn named(&self, name: &str) -> &serde_json::Value {
        let rows = self.list();
        let found = rows.iter().find(|row| row["name"] == name);
        found.unwrap_or_else(|| panic!("nothing is named {name:?} in {rows:?}"))
    }
}

impl Json for serde_json::Value {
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

//! Asking the person at the terminal.

use std::io::{self, IsTerminal, Write};

pub(crate) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks whether to go ahead. Without a terminal, the answer is no.
pub(crate) fn agrees() -> bool {
    let mut answer = String::new();
    has_terminal()
        && write!(io::stderr(), "Go ahead? [y/N] ").is_ok()
        && io::stdin().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

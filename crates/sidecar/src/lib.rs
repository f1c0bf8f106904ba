//! One process per agent: a mailbox whose outlet is a tmux pane.

pub mod compose;
pub mod provider;
pub mod screen;

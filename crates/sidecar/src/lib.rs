//! One process per agent: a mailbox whose outlet is a tmux pane.

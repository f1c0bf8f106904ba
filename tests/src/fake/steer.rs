//! What a test and the `fake-agent` program say to each other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::process::Process;

/// Names the directory that holds [`SETUP`], [`SOCKET`] and [`EVENTS`].
pub const DIR_VARIABLE: &str = "FAKE_AGENT_DIR";
/// Without that, names the directory that has one for each agent. A worker such as `coder-3f2a1c`
/// gets one of its own, with the setup of `coder`.
pub const ROOT_VARIABLE: &str = "FAKE_AGENTS";
/// A JSON list of [`Steer`]s to obey before the first paint.
pub const SETUP: &str = "setup.json";
/// Takes one [`Steer`] per connection, and closes it once the screen shows the result.
pub const SOCKET: &str = "sock";
/// One [`Event`] a line.
pub const EVENTS: &str = "events.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Steer {
    /// Only takes waiting input and paints, as every steer does.
    Sync,
    /// Looks like Claude Code, and runs the hooks in `--settings`.
    ClaudeLook,
    /// Turns bracketed paste, which is on at first, on or off.
    BracketedPaste(bool),
    /// Leaves echo and editing to the terminal, as a program that reads lines does.
    LineMode,
    /// Takes typed characters as commands, as vi's normal mode does. Pastes are still text.
    ViMode,
    /// Drops Enter for this many milliseconds after each paste.
    IgnoreEnter(u64),
    /// Drops the next paste, and everything before it, without a trace.
    DropEarlyKeys,
    /// Repaints a clock twenty times a second.
    Clock,
    /// Stops or resumes painting and running hooks, while input is still taken.
    HoldEcho(bool),
    /// Shows what it has read only this many milliseconds later.
    LateEcho(u64),
    Open(Dialog),
    /// The plain look keeps its input, and draws dialogs under it.
    DialogsBelow,
    /// After this many microseconds, opens a permission prompt that leaves the input and the cursor
    /// where they are. Enter answers and closes it.
    Overlay(u64),
    /// Forgets the transcript, and starts again at the top of the screen.
    ClearScreen,
    Dismiss,
    /// Starts a turn that lasts until [`Steer::Finish`]. The prompt stays visible.
    Busy,
    /// Ends a turn when Esc is pressed. Otherwise that counts as a key that has gone astray.
    ObeyEscape,
    /// Hides the busy marker for 300 ms.
    Gap,
    Finish,
    /// Makes each submitted prompt start a turn of this many milliseconds.
    TurnLength(u64),
    /// Answers each submitted prompt by running `amp done` with this result.
    Report(String),
    /// Answers each submitted prompt by running this with `sh`, which has `$PROMPT` and `$NAME`.
    Script(String),
    /// What the model says at the end of each turn. Without it, the hook reports no answer.
    Answer(String),
    /// Adds a person's characters to the input box.
    Type(String),
    /// Takes this character out of the input box.
    Remove(char),
    /// Empties the input box.
    Clear,
    /// Shows a faint suggestion in the empty box.
    Ghost(String),
    /// Prints text as an answer.
    Say(String),
    /// Adds rows below the footer.
    ExtraFooter(usize),
    /// Never runs the hook of this event again.
    DropHook(String),
    /// Shows a recorded screen instead of its own.
    Replay(Option<Recording>),
    /// Prints as fast as the terminal takes it.
    Flood(bool),
    /// Puts its own pane into copy mode.
    CopyMode,
    /// Runs a command as a child, and answers with its [`Outcome`](crate::Outcome).
    Run(Vec<String>),
    /// Starts a child that ignores a hang-up.
    LeaveHelper,
    /// Obeys these once, after taking the next paste and before showing it.
    OnPaste(Vec<Steer>),
    /// Obeys these once, before taking the next Enter.
    OnEnter(Vec<Steer>),
    Exit,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Dialog {
    /// A permission prompt, which the provider has a rule for.
    Known,
    /// Like nothing that any provider has seen.
    Invented,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    pub ansi: String,
    pub title: String,
    pub cursor: (u16, u16),
    pub cursor_visible: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub process: Process,
    pub dir: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Started(Launch),
    /// Everything read from the terminal.
    Received(String),
    Submitted {
        prompt: String,
        at: SystemTime,
    },
    /// A key that did something other than edit or submit, such as answer a dialog.
    Misfired(String),
    OverlayDrawn,
    /// An Enter was read this long after the overlay had been drawn.
    OverlayAnswered(Duration),
    Helper(Process),
    /// Another megabyte of flood has been written.
    Flooded,
}

//! The lab's tmux server, used as a person would use it.

use crate::process::Process;
use crate::{Lab, Run, Stream, until};

pub struct Pane<'a> {
    lab: &'a Lab,
    pub id: String,
}

impl Lab {
    pub fn tmux(&self, line: &str) -> Run {
        self.run(&format!("tmux -u -f /dev/null {line}"))
    }

    /// Every pane of the server, which need not be running.
    pub fn panes(&self) -> Vec<Pane<'_>> {
        let ids = self.tmux("list-panes -a -F #{pane_id}").outcome().stdout;
        ids.lines().map(|id| self.pane(id)).collect()
    }

    pub fn pane(&self, id: &str) -> Pane<'_> {
        Pane { lab: self, id: id.into() }
    }

    /// Starts a session that amp knows nothing of.
    pub fn session(&self, name: &str, command: &[&str]) -> Pane<'_> {
        let new = self.tmux("new-session -d -x 120 -y 40 -P -F #{pane_id} -s").arg(name);
        self.pane(new.args(command).ok().trim())
    }

    /// Starts `amp top` in a terminal of this size, and waits for its panels. `env` reads like `A=1`.
    #[track_caller]
    pub fn top(&self, (columns, rows): (u16, u16), env: &str) -> Pane<'_> {
        let new =
            format!("new-session -d -x {columns} -y {rows} -P -F #{{pane_id}} env {env} amp top");
        let pane = self.pane(self.tmux(&new).ok().trim());
        pane.await_text("Messages");
        pane
    }

    /// Starts a session with an interactive shell that shows `prompt`.
    pub fn shell(&self, name: &str, prompt: &str) -> Pane<'_> {
        let pane = self.session(name, &["env", &format!("PS1={prompt}"), "bash", "--norc"]);
        pane.await_text(prompt.trim_end());
        pane
    }
}

impl Pane<'_> {
    /// Runs a tmux command with this pane as its target.
    pub fn tmux(&self, command: &str) -> Run {
        self.lab.tmux(command).args(["-t", &self.id])
    }

    pub fn format(&self, format: &str) -> String {
        self.tmux("display-message -p").arg(format).ok().trim_end().to_owned()
    }

    /// Attaches a real client on a terminal of its own. What is written to it is a person's keys.
    #[track_caller]
    pub fn attach(&self, flags: &str) -> Stream {
        let viewers = || self.format("#{window_active_clients}");
        let before = viewers();
        // With the status line, this is the size of a window that amp has made.
        let client = format!("stty rows 49 cols 160; exec tmux attach {flags}");
        let client = if flags.contains("-t") { client } else { format!("{client} -t {}", self.id) };
        let terminal = self.lab.run("sh -c").arg("exec script -qfc \"$0\" /dev/null >/dev/null");
        let terminal = terminal.arg(client).stream();
        until("the client is attached", || viewers() != before);
        terminal
    }

    pub fn process(&self) -> Process {
        Process(self.format("#{pane_pid}").parse().unwrap())
    }

    pub fn screen(&self) -> String {
        self.tmux("capture-pane -p").outcome().stdout
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        until(&format!("pane {} shows {text:?}", self.id), || self.screen().contains(text));
    }

    /// Waits for a row that has all of `parts`.
    #[track_caller]
    pub fn await_row(&self, parts: &[&str]) {
        let fits = |row: &str| parts.iter().all(|part| row.contains(part));
        until(&format!("a row of pane {} has {parts:?}", self.id), || {
            self.screen().lines().any(fits)
        });
    }

    pub fn press(&self, key: &str) {
        self.tmux("send-keys").arg(key).ok();
    }

    pub fn type_text(&self, text: &str) {
        self.tmux("send-keys -l").args(["--", text]).ok();
    }

    /// Pastes a line, and presses Enter once it shows.
    #[track_caller]
    pub fn enter(&self, line: &str) {
        self.lab.tmux("load-buffer -b person -").stdin(line).ok();
        self.tmux("paste-buffer -p -d -b person").ok();
        until("the line shows", || self.tmux("capture-pane -p -J").ok().contains(line));
        self.press("Enter");
    }

    /// Returns once the program can see the new size, which tmux tells it a moment later.
    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&format!("resize-window -x {columns} -y {rows}")).ok();
        let ask = format!("stty size -F {}", self.format("#{pane_tty}"));
        until("the terminal is resized", || {
            self.lab.run(&ask).ok() == format!("{rows} {columns}\n")
        });
    }

    pub fn enter_copy_mode(&self) {
        self.tmux("copy-mode").ok();
    }

    pub fn leave_copy_mode(&self) {
        self.tmux("send-keys -X").arg("cancel").ok();
    }
}

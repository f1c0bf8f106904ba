//! The amp commands that most tests need.

use std::fs::File;

use serde_json::{Value, json};

use crate::lab::amp_binary;
use crate::process::{Process, Signal};
use crate::wait::deadline;
use crate::{Json, Lab, Pane, Run, eventually, until};

impl Lab {
    /// An amp command, split at blanks.
    pub fn amp(&self, line: impl AsRef<str>) -> Run {
        assert!(amp_binary().is_file(), "amp is not built; run `cargo build --workspace`");
        self.run(&format!("{} {}", self.path("bin/amp").display(), line.as_ref()))
    }

    /// Sends as the person, and returns the id. `to` may be followed by flags.
    #[track_caller]
    pub fn send(&self, to: &str, body: &str) -> String {
        self.amp(format!("send {to} -")).stdin(body).json().text("id").to_owned()
    }

    /// The command that sends each body to `to`.
    pub fn send_lines(&self, to: &str, bodies: impl IntoIterator<Item = String>) -> Run {
        let line = |body| json!({"to": to, "body": body}).to_string() + "\n";
        self.amp("send --jsonl").stdin(bodies.into_iter().map(line).collect::<String>())
    }

    /// Sends, waits for delivery, and returns the id.
    #[track_caller]
    pub fn deliver(&self, to: &str, body: &str) -> String {
        self.send(&format!("{to} --wait delivered --timeout {}", deadline().as_secs()), body)
    }

    #[track_caller]
    pub fn status(&self, id: &str) -> Value {
        self.amp("status").arg(id).json()
    }

    /// Waits until a message is in `state`, and returns its status.
    #[track_caller]
    pub fn await_status(&self, id: &str, state: &str) -> Value {
        eventually(&format!("message {id} is {state}"), || {
            Some(self.status(id)).filter(|status| status["state"] == state)
        })
    }

    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) {
        self.amp(format!("wait {name} --state {state} --timeout {}", deadline().as_secs())).ok();
    }

    /// Waits until `amp why` gives one of `states`, which are separated by `|`.
    #[track_caller]
    pub fn await_why(&self, name: &str, states: &str) -> Value {
        eventually(&format!("{name} is {states}"), || {
            let why = self.amp("why").arg(name).json();
            states.split('|').any(|state| why["state"] == state).then_some(why)
        })
    }

    /// Sends a message, and waits until amp has it and names one of `states` as what holds it.
    /// Only then does an empty byte log prove anything. Returns the id.
    #[track_caller]
    pub fn send_held(&self, name: &str, body: &str, states: &str) -> String {
        self.await_why(name, states);
        let id = self.send(&format!("{name} --wait stored"), body);
        let why = self.await_why(name, states);
        assert!(why["pending"].as_u64() > Some(0), "no mail is held: {why}");
        assert_eq!(self.status(&id)["state"], "stored");
        id
    }

    /// Waits until the person has mail that is `wanted`, reads it, and returns it.
    #[track_caller]
    pub fn await_my_mail(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let id = eventually("the person has mail", || {
            let inbox = self.amp("inbox").json();
            inbox.column("id").into_iter().find(|id| wanted(&self.status(id))).map(str::to_owned)
        });
        self.amp("read").arg(id).json()
    }

    /// Gives a task as the person, and returns its id. `to` may be followed by flags.
    #[track_caller]
    pub fn assign(&self, to: &str, text: &str) -> String {
        self.amp(format!("assign {to} -")).stdin(text).json().text("task").to_owned()
    }

    /// A task's row of `amp task ls`.
    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        let tasks = self.amp("task ls").json();
        tasks.list().iter().find(|task| task["task"] == id).expect("the task is listed").clone()
    }

    /// Waits until a task is in `state`, and returns its row.
    #[track_caller]
    pub fn await_task(&self, id: &str, state: &str) -> Value {
        eventually(&format!("task {id} is {state}"), || {
            Some(self.task(id)).filter(|task| task["state"] == state)
        })
    }

    /// Waits for a task to end, and returns what `amp task wait` prints, with this exit `code`.
    #[track_caller]
    pub fn task_result(&self, id: &str, code: i32) -> Value {
        let wait = format!("task wait {id} --json --timeout {}", deadline().as_secs());
        self.amp(wait).exits(code).json()
    }

    /// Waits until `amp ls` lists exactly these agents.
    #[track_caller]
    pub fn await_agents(&self, names: &[&str]) {
        until(&format!("the agents are {names:?}"), || {
            self.amp("ls").json().column("name") == names
        });
    }

    /// An agent's row of `amp ls`.
    #[track_caller]
    pub fn agent(&self, name: &str) -> Value {
        self.amp("ls").json().named(name).clone()
    }

    #[track_caller]
    pub fn pane_of(&self, name: &str) -> Pane<'_> {
        self.pane(self.agent(name).text("pane"))
    }

    /// Waits until the agent has a live sidecar.
    #[track_caller]
    pub fn sidecar(&self, name: &str) -> Process {
        eventually(&format!("{name} has a sidecar"), || {
            Process::at(&self.agent(name), "sidecar_pid").filter(|process| process.is_alive())
        })
    }

    /// Kills the broker. No other can start until the result is dropped.
    pub fn without_broker(&self) -> File {
        let lock = File::open(self.home("broker/lock")).unwrap();
        until("no broker can start", || {
            self.processes_with(" broker --home ").iter().for_each(|it| it.signal(Signal::KILL));
            lock.try_lock().is_ok()
        });
        lock
    }

    /// Waits until exactly one broker runs. Runs no amp command, which would start one.
    #[track_caller]
    pub fn broker(&self) -> Process {
        eventually("one broker runs", || match self.processes_with(" broker --home ")[..] {
            [only] => Some(only),
            _ => None,
        })
    }
}

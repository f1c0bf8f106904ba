//! A test's handle on the `fake-agent` program.

mod recorded;
mod steer;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use crate::lab::built;
use crate::wait::deadline;
use crate::{Json, Lab, Outcome, Pane, Run, eventually};
pub use recorded::{Recorded, recorded_screens, screens_dir};
pub use steer::*;

/// The flags that tell amp how to read the plain look.
pub const RULES: &str = "--idle ^>$ --busy ^working --blocked ^Allow";

/// Makes each prompt start a turn that lasts until [`Steer::Finish`].
pub const WORKS_ON: Steer = Steer::TurnLength(3_600_000);

pub struct Fake<'a> {
    lab: &'a Lab,
    pub name: String,
    dir: PathBuf,
}

impl Lab {
    /// Spawns a fake with the plain look, and waits until it is idle.
    #[track_caller]
    pub fn fake(&self, name: &str, setup: &[Steer]) -> Fake<'_> {
        Fake::prepare(self, name, setup).spawn_idle("")
    }

    /// Spawns a fake that passes for Claude Code, and waits until it is idle.
    #[track_caller]
    pub fn fake_claude(&self, name: &str, setup: &[Steer]) -> Fake<'_> {
        let setup = [&[Steer::ClaudeLook], setup].concat();
        Fake::prepare(self, name, &setup).spawn_idle("--provider claude")
    }

    /// Spawns one fake of each look, named `plain` and `claude`.
    #[track_caller]
    pub fn both_fakes(&self, setup: &[Steer]) -> [Fake<'_>; 2] {
        [self.fake("plain", setup), self.fake_claude("claude", setup)]
    }

    /// Writes a profile whose one worker at a time is this fake. `keys` are added to it.
    pub fn fake_profile(&self, name: &str, keys: &str, setup: &[Steer]) -> Fake<'_> {
        let fake = Fake::prepare(self, name, &[&[Steer::ClaudeLook], setup].concat());
        let env = format!("env: {{{DIR_VARIABLE}: {}}}", fake.dir.display());
        let text = format!("---\nprovider: claude\n{env}\n{keys}\n---\nYou are {name}.\n");
        self.write(self.home(&format!("profiles/{name}.md")), text);
        fake
    }

    /// A lab in which a fake finds its setup by its agent's name, with no variable of its own.
    pub fn with_named_fakes() -> Self {
        let mut lab = Self::new();
        lab.name_fakes();
        lab
    }

    pub fn name_fakes(&mut self) {
        self.set(ROOT_VARIABLE, self.path("fakes").display().to_string());
    }

    /// Sets up what passes for Claude Code under this name, and under any `NAME-SUFFIX`.
    pub fn cast(&self, name: &str, script: &str) -> Fake<'_> {
        Fake::prepare(self, name, &[Steer::ClaudeLook, Steer::Script(script.into())])
    }

    /// One that has been started, or will be.
    #[track_caller]
    pub fn started(&self, name: &str) -> Fake<'_> {
        let dir = self.path(&format!("fakes/{name}"));
        crate::until(&format!("{name} starts"), || dir.join(SOCKET).exists());
        Fake { lab: self, name: name.into(), dir }
    }

    /// Spawns a fake that is busy until it is told to finish.
    #[track_caller]
    pub fn busy_fake(&self, name: &str) -> Fake<'_> {
        let fake = self.fake(name, &[]);
        fake.steer(Steer::Busy);
        self.await_state(name, "busy");
        fake
    }
}

impl<'a> Fake<'a> {
    /// Sets a fake up without starting it.
    pub fn prepare(lab: &'a Lab, name: &str, setup: &[Steer]) -> Self {
        let dir = lab.path(&format!("fakes/{name}"));
        lab.write(dir.join(SETUP), serde_json::to_vec(setup).unwrap());
        lab.write(dir.join(EVENTS), "");
        lab.install("fake-agent", &built("fake-agent"));
        Self { lab, name: name.into(), dir }
    }

    /// The `NAME=value` that a `fake-agent` process needs to be this fake.
    pub fn variable(&self) -> String {
        format!("{DIR_VARIABLE}={}", self.dir.display())
    }

    /// The arguments for amp that spawn it: with the plain rules, unless `flags` name a provider.
    pub fn spawn_line(&self, flags: &str) -> String {
        let line = format!("spawn {} --env {} {flags}", self.name, self.variable());
        if flags.contains("--provider") { line } else { format!("{line} {RULES} -- fake-agent") }
    }

    pub fn spawn(&self, flags: &str) -> Run {
        self.lab.amp(self.spawn_line(flags))
    }

    #[track_caller]
    pub fn spawn_idle(self, flags: &str) -> Self {
        self.spawn(flags).ok();
        self.lab.await_state(&self.name, "idle");
        self
    }

    /// Starts it in a session of its name, without amp.
    pub fn start_bare(&self) -> Pane<'a> {
        let pane = self.lab.session(&self.name, &["env", &self.variable(), "fake-agent"]);
        self.steer(Steer::Sync);
        pane
    }

    /// Returns once the fake has obeyed and painted.
    #[track_caller]
    pub fn steer(&self, steer: Steer) -> String {
        let socket = self.dir.join(SOCKET);
        let mut stream = eventually("the fake listens", || UnixStream::connect(&socket).ok());
        stream.set_read_timeout(Some(deadline())).unwrap();
        writeln!(stream, "{}", serde_json::to_string(&steer).unwrap()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).expect("the fake answers");
        answer
    }

    /// Runs a command inside the pane, as an agent's shell tool would.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Outcome {
        let words = words.iter().map(|word| word.to_string()).collect();
        serde_json::from_str(&self.steer(Steer::Run(words))).unwrap()
    }

    /// Runs an amp command, split at blanks, inside the pane.
    #[track_caller]
    pub fn amp(&self, line: &str) -> Outcome {
        self.run(&["amp"].into_iter().chain(line.split_whitespace()).collect::<Vec<_>>())
    }

    /// Sends as this agent, and returns the id. `to` may be followed by flags.
    #[track_caller]
    pub fn send(&self, to: &str, body: &str) -> String {
        let words = ["amp", "send", "--json"].into_iter().chain(to.split(' ')).chain([body]);
        self.run(&words.collect::<Vec<_>>()).exits(0).json().text("id").to_owned()
    }

    /// Gives a task as this agent, and returns its id.
    #[track_caller]
    pub fn assign(&self, to: &str, text: &str) -> String {
        let words = ["amp", "assign", "--json"].into_iter().chain(to.split(' ')).chain([text]);
        self.run(&words.collect::<Vec<_>>()).exits(0).json().text("task").to_owned()
    }

    /// How often the program has been started.
    pub fn launches(&self) -> usize {
        self.events(|event| matches!(event, Event::Started(_)).then_some(())).len()
    }

    pub fn pane(&self) -> Pane<'a> {
        self.lab.pane(&self.launch().env["TMUX_PANE"])
    }

    /// Picks from the events so far.
    pub fn events<T>(&self, pick: impl FnMut(Event) -> Option<T>) -> Vec<T> {
        let log = fs::read(self.dir.join(EVENTS)).unwrap();
        // The last line may be half written.
        let lines = log.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines.map(|line| serde_json::from_slice(line).unwrap()).filter_map(pick).collect()
    }

    /// How the program was last started.
    #[track_caller]
    pub fn launch(&self) -> Launch {
        let pick = |event| if let Event::Started(launch) = event { Some(launch) } else { None };
        eventually("the fake has started", || self.events(pick).pop())
    }

    /// Everything that the terminal has given it, up to this moment.
    #[track_caller]
    pub fn received(&self) -> String {
        self.steer(Steer::Sync);
        let pick = |event| if let Event::Received(text) = event { Some(text) } else { None };
        self.events(pick).concat()
    }

    /// How many bracketed pastes it has received.
    #[track_caller]
    pub fn pastes(&self) -> usize {
        self.received().matches("\x1b[200~").count()
    }

    /// Waits for a paste, and returns what it has received since the last one ended.
    #[track_caller]
    pub fn keys_after_paste(&self) -> String {
        eventually("a paste arrives", || Some(self.received().rsplit_once("\x1b[201~")?.1.into()))
    }

    pub fn prompts(&self) -> Vec<String> {
        self.events(|event| match event {
            Event::Submitted { prompt, .. } => Some(prompt),
            _ => None,
        })
    }

    pub fn misfires(&self) -> Vec<String> {
        self.events(|event| if let Event::Misfired(key) = event { Some(key) } else { None })
    }

    /// Waits for a submitted prompt that contains `text`, and returns it.
    #[track_caller]
    pub fn await_prompt(&self, text: &str) -> String {
        eventually(&format!("{} is prompted with {text:?}", self.name), || {
            self.prompts().into_iter().find(|prompt| prompt.contains(text))
        })
    }

    /// Waits until message `id` is delivered, and asserts that `body` was submitted once and that
    /// no key went astray. Returns the prompt.
    #[track_caller]
    pub fn assert_delivered_once(&self, id: &str, body: &str) -> String {
        self.lab.await_status(id, "delivered");
        self.steer(Steer::Sync);
        let prompts = self.prompts();
        assert_eq!(prompts.concat().matches(body).count(), 1, "{body:?} in {prompts:#?}");
        assert_eq!(self.misfires(), [""; 0], "keys went astray");
        self.await_prompt(body)
    }

    /// Sends it a message as the person, and asserts as [`Self::assert_delivered_once`] does.
    #[track_caller]
    pub fn assert_reachable(&self, body: &str) -> String {
        self.assert_delivered_once(&self.lab.send(&self.name, body), body)
    }

    /// The submitted words that start with `prefix`, in order.
    pub fn words(&self, prefix: &str) -> Vec<String> {
        let all = self.prompts().join(" ");
        all.split_whitespace().filter(|word| word.starts_with(prefix)).map(str::to_owned).collect()
    }
}

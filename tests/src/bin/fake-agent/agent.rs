//! The fake's state, and what keys and steers do to it.

use std::fs::File;
use std::io::Write;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, mem};

use amp_mesh_tests::fake::{Dialog, Event, Recording, Steer};
use amp_mesh_tests::process::Process;
use serde_json::json;

use crate::hooks::Hooks;
use crate::keys::Key;

const CTRL_C: char = '\x03';
const TICK: Duration = Duration::from_millis(50);
const GAP: Duration = Duration::from_millis(300);

/// All that the screen depends on.
#[derive(Default)]
pub(crate) struct View {
    pub claude: bool,
    pub bracketed_paste: bool,
    pub line_mode: bool,
    pub clock: bool,
    pub flood: bool,
    pub held: bool,
    /// Past prompts and answers.
    pub transcript: Vec<Line>,
    /// The input box as drawn, with long pastes folded.
    pub input: String,
    pub ghost: String,
    pub busy_marker: bool,
    pub dialog: Option<Dialog>,
    pub dialogs_below: bool,
    pub overlay: bool,
    /// How often the screen has been cleared.
    pub clearings: usize,
    pub extra_footer: usize,
    pub replay: Option<Recording>,
}

pub(crate) enum Line {
    Prompt(String),
    Answer(String),
}

#[derive(Default)]
pub(crate) struct Agent {
    pub view: View,
    pub hooks: Hooks,
    log: Option<File>,
    text: String,
    pastes: usize,
    last_paste: Option<Instant>,
    ignore_enter: Duration,
    drop_keys: bool,
    vi: bool,
    busy: bool,
    pub obeys_escape: bool,
    report: Option<String>,
    script: Option<String>,
    /// The prompt that the script has yet to run for.
    unanswered: Option<String>,
    answer: Option<String>,
    turn_length: Duration,
    turn_ends: Option<Instant>,
    gap_ends: Option<Instant>,
    late_echo: Duration,
    echo_due: Option<Instant>,
    overlay_due: Option<Instant>,
    overlay_drawn: Option<Instant>,
    on_paste: Vec<Steer>,
    on_enter: Vec<Steer>,
}

impl Agent {
    pub(crate) fn new(log: File) -> Self {
        let view = View { bracketed_paste: true, ..View::default() };
        Self { view, log: Some(log), ..Self::default() }
    }

    pub(crate) fn record(&self, event: &Event) {
        let line = serde_json::to_string(event).unwrap() + "\n";
        self.log.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// How long the screen stays as it is without further input.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        let ticks = self.view.clock || self.turn_ends.is_some() || self.gap_ends.is_some();
        let due = [self.echo_due, self.overlay_due].into_iter().flatten();
        let due = due.map(|at| at.saturating_duration_since(Instant::now()));
        due.chain(ticks.then_some(TICK)).min()
    }

    pub(crate) fn may_paint(&self) -> bool {
        !self.view.held && self.echo_due.is_none()
    }

    pub(crate) fn on_painted(&mut self) {
        if self.view.overlay && self.overlay_drawn.is_none() {
            self.overlay_drawn = Some(Instant::now());
            self.record(&Event::OverlayDrawn);
        }
    }

    pub(crate) fn tick(&mut self) {
        let now = Instant::now();
        self.gap_ends.take_if(|end| *end <= now);
        self.echo_due.take_if(|due| *due <= now);
        self.view.overlay |= self.overlay_due.take_if(|due| *due <= now).is_some();
        if self.turn_ends.take_if(|end| *end <= now).is_some() {
            self.finish();
        }
        self.view.busy_marker = self.busy && self.gap_ends.is_none();
    }

    pub(crate) fn press(&mut self, key: Key) {
        if matches!(key, Key::Enter) {
            mem::take(&mut self.on_enter).into_iter().for_each(|steer| self.obey(steer));
        }
        self.echo_due.get_or_insert(Instant::now() + self.late_echo);
        let covered = self.view.dialog.is_some() || self.view.replay.is_some() || self.view.overlay;
        match key {
            Key::Enter if self.view.overlay => {
                let shown_for = self.overlay_drawn.map(|at| at.elapsed());
                self.record(&Event::OverlayAnswered(shown_for.unwrap_or_default()));
                self.misfire(&key);
                self.obey(Steer::Dismiss);
            }
            _ if self.drop_keys => self.drop_keys = !matches!(key, Key::Paste(_)),
            _ if covered => self.misfire(&key),
            Key::Paste(text) => self.paste(&text),
            Key::Enter if self.last_paste.is_some_and(|at| at.elapsed() < self.ignore_enter) => {}
            Key::Enter if self.text.is_empty() => self.misfire(&key),
            Key::Enter => self.submit(),
            Key::Char('\x1b') if self.busy && self.obeys_escape => self.finish(),
            Key::Char(CTRL_C) => self.obey(Steer::Clear),
            Key::Char(c) if self.vi || c.is_control() => self.misfire(&key),
            Key::Char(c) => self.insert(&c.to_string()),
        }
    }

    pub(crate) fn obey(&mut self, steer: Steer) {
        match steer {
            Steer::Sync | Steer::Run(_) => {}
            Steer::ClaudeLook => {
                self.view.claude = true;
                self.hooks = Hooks::from_arguments();
                self.hooks.queue("SessionStart", json!({"source": "startup"}));
            }
            Steer::BracketedPaste(on) => self.view.bracketed_paste = on,
            Steer::LineMode => (self.view.line_mode, self.view.bracketed_paste) = (true, false),
            Steer::ViMode => self.vi = true,
            Steer::IgnoreEnter(millis) => self.ignore_enter = Duration::from_millis(millis),
            Steer::DropEarlyKeys => self.drop_keys = true,
            Steer::Clock => self.view.clock = true,
            Steer::HoldEcho(on) => self.view.held = on,
            Steer::Open(dialog) => self.view.dialog = Some(dialog),
            Steer::LateEcho(millis) => self.late_echo = Duration::from_millis(millis),
            Steer::DialogsBelow => self.view.dialogs_below = true,
            Steer::Overlay(micros) => {
                self.overlay_due = Some(Instant::now() + Duration::from_micros(micros));
            }
            Steer::Dismiss => {
                (self.view.dialog, self.view.overlay, self.overlay_drawn) = (None, false, None);
            }
            Steer::ClearScreen => {
                self.view.transcript.clear();
                self.view.clearings += 1;
            }
            Steer::Remove(ch) => {
                self.text.retain(|it| it != ch);
                self.view.input.retain(|it| it != ch);
            }
            Steer::ObeyEscape => self.obeys_escape = true,
            Steer::Busy => {
                self.busy = true;
                self.hooks.queue("UserPromptSubmit", json!({"prompt": "a long job"}));
            }
            Steer::Gap => self.gap_ends = Some(Instant::now() + GAP),
            Steer::Finish => self.finish(),
            Steer::TurnLength(millis) => self.turn_length = Duration::from_millis(millis),
            Steer::Report(result) => self.report = Some(result),
            Steer::Script(script) => self.script = Some(script),
            Steer::Answer(text) => self.answer = Some(text),
            Steer::Type(text) => self.insert(&text),
            Steer::Clear => {
                self.text.clear();
                self.view.input.clear();
            }
            Steer::Ghost(text) => self.view.ghost = text,
            Steer::Say(text) => self.view.transcript.push(Line::Answer(text)),
            Steer::ExtraFooter(rows) => self.view.extra_footer = rows,
            Steer::DropHook(event) => self.hooks.remove(&event),
            Steer::Replay(recording) => self.view.replay = recording,
            Steer::Flood(on) => self.view.flood = on,
            Steer::CopyMode => {
                let pane = env::var("TMUX_PANE").unwrap();
                Command::new("tmux").args(["copy-mode", "-t", &pane]).status().unwrap();
            }
            Steer::LeaveHelper => {
                let mut helper = Command::new("nohup");
                helper.args(["sleep", "600"]).stdout(Stdio::null()).stderr(Stdio::null());
                self.record(&Event::Helper(Process(helper.spawn().unwrap().id())));
            }
            Steer::OnPaste(steers) => self.on_paste = steers,
            Steer::OnEnter(steers) => self.on_enter = steers,
            Steer::Exit => process::exit(0),
        }
    }

    fn misfire(&self, key: &Key) {
        self.record(&Event::Misfired(format!("{key:?}")));
    }

    fn insert(&mut self, text: &str) {
        self.text += text;
        self.view.input += text;
    }

    fn paste(&mut self, text: &str) {
        self.pastes += 1;
        self.last_paste = Some(Instant::now());
        let (number, breaks) = (self.pastes, text.matches('\n').count());
        self.text += text;
        self.view.input += &match (self.view.claude, breaks, text.len()) {
            (false, ..) | (true, ..3, ..800) => text.to_owned(),
            (true, 0, _) => format!("[Pasted text #{number}]"),
            (true, ..) => format!("[Pasted text #{number} +{breaks} lines]"),
        };
        mem::take(&mut self.on_paste).into_iter().for_each(|steer| self.obey(steer));
    }

    fn submit(&mut self) {
        let prompt = mem::take(&mut self.text);
        self.record(&Event::Submitted { prompt: prompt.clone(), at: SystemTime::now() });
        if self.busy {
            self.record(&Event::Misfired("a prompt in the middle of a turn".into()));
        }
        self.hooks.queue("UserPromptSubmit", json!({"prompt": prompt}));
        self.view.input.clear();
        self.unanswered = self.script.as_ref().map(|_| prompt.clone());
        self.view.transcript.push(Line::Prompt(prompt));
        if let Some(result) = &self.report {
            Command::new("amp").args(["done", result]).output().unwrap();
        }
        self.busy = true;
        self.turn_ends = self.unanswered.is_none().then(|| Instant::now() + self.turn_length);
        self.tick();
    }

    /// Call once the prompt shows as taken, or a slow script would earn a second Enter. Returns
    /// whether there was one to run.
    pub(crate) fn run_script(&mut self) -> bool {
        let Some((prompt, script)) = self.unanswered.take().zip(self.script.as_ref()) else {
            return false;
        };
        let variables = [("PROMPT", prompt), ("NAME", crate::name())];
        Command::new("sh").args(["-c", script]).envs(variables).output().unwrap();
        self.turn_ends = Some(Instant::now() + self.turn_length);
        true
    }

    fn finish(&mut self) {
        (self.busy, self.turn_ends) = (false, None);
        let stop = json!({
            "last_assistant_message": self.answer.clone().unwrap_or_default(),
            "stop_hook_active": false, "background_tasks": [],
        });
        self.hooks.queue("Stop", stop);
        self.view.transcript.push(Line::Answer(self.answer.clone().unwrap_or("Done.".into())));
    }
}

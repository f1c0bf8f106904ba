//! What the CLI's hooks have reported. A file, so that a hook never waits for the sidecar and its
//! word outlives a crash. It holds claim ids, never prompts.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use amp_mesh_mailbox::host::{Home, files};
use amp_mesh_protocol::{IoContext, Name, Result};
use rustix::fs::OFlags;
use tokio::net::unix::pipe::Receiver;

use crate::agent::{Agent, Lesson};
use crate::compose::claims_in;
use crate::conversation::Memory;
use crate::delivery::Signal;
use crate::identity::LaunchToken;
use crate::launch::files_of;
use crate::output::open_fifo;
use crate::provider::HookCall;

/// Past this size the file is emptied, at a moment when no claim depends on it.
const TRIM_AT: u64 = 64 << 10;

fn path(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("hooks.jsonl")
}

/// The FIFO that wakes the sidecar.
fn bell(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("bell")
}

fn answer_path(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("answer")
}

/// Not synced: the end of every turn waits for this, and a power cut ends the agent anyway.
fn keep_answer(home: &Home, name: &Name, answer: &str) -> Result<()> {
    let path = answer_path(home, name);
    let mut draft = files::draft_of(&path)?;
    draft.write_all(answer.as_bytes()).cannot("write", &path)?;
    draft.persist(&path).map(drop).cannot("write", &path)
}

/// What the model said at the end of its latest turn, if a hook reported that.
pub fn last_answer(home: &Home, name: &Name) -> Option<String> {
    let answer = String::from_utf8(files::read(&answer_path(home, name)).ok()??).ok()?;
    Some(answer).filter(|answer| !answer.trim().is_empty())
}

/// Notes what a hook of this launch was given, and returns what the hook is to print.
pub fn append(
    home: &Home,
    token: &LaunchToken,
    event: Option<&str>,
    payload: &serde_json::Value,
) -> Result<Option<String>> {
    let (name, agent) = (&token.name, Agent::load(home, &token.name)?);
    if agent.binding.as_ref().is_none_or(|binding| binding.pane.launch != token.launch) {
        return Ok(None);
    }
    let provider = agent.provider(home)?;
    let call = HookCall { event, payload, files: &files_of(home, name) };
    let report = provider.report(call);

    let known = Memory::load(home, name);
    let mut memory = known.clone();
    let arguments = agent.recipe.map(|recipe| recipe.arguments).unwrap_or_default();
    let first = memory.learn(&report, token.launch, &arguments);
    if memory != known {
        let _ = memory.save(home, name);
    }
    if report.started {
        let _ = files::touch(&Lesson::Started.marker(home, name));
    }
    if let Some(answer) = &report.answer {
        let _ = keep_answer(home, name, answer);
    } else if report.prompt.is_some() {
        let _ = files::remove(&answer_path(home, name));
    }

    let prompt = report.prompt.map(|text| Signal::Prompt(claims_in(&text)));
    let signals =
        Vec::from_iter(prompt.into_iter().chain(report.turn_ended.then_some(Signal::TurnEnded)));
    // A full disk must not also cost the program what it is waiting to read.
    let _ = write(home, name, if signals.is_empty() { &[Signal::Other] } else { &signals });
    Ok(provider.hook_output(call, first))
}

/// Sets what follows apart from the reports of earlier launches.
pub(crate) fn note_launch(home: &Home, name: &Name) -> Result<()> {
    write(home, name, &[Signal::Launched])
}

fn write(home: &Home, name: &Name, signals: &[Signal]) -> Result<()> {
    let path = path(home, name);
    // The newline comes first too, so that a line cut short by a full disk spoils no other.
    let lines: String = signals.iter().map(|it| format!("\n{}\n", serde_json::json!(it))).collect();
    let mut file = files::private().append(true).open(&path).cannot("write", &path)?;
    file.write_all(lines.as_bytes()).cannot("write", &path)?;

    let mut ring = OpenOptions::new();
    ring.write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
    // With no sidecar listening, the next one reads the file when it starts.
    let _ = ring.open(bell(home, name)).and_then(|mut bell| bell.write(b"\n"));
    Ok(())
}

pub(crate) fn forget_answer(home: &Home, name: &Name) {
    let _ = files::remove(&answer_path(home, name));
}

pub(crate) struct Journal {
    path: PathBuf,
    bell: Receiver,
    unread: bool,
    read: u64,
}

impl Journal {
    pub(crate) fn open(home: &Home, name: &Name) -> Result<Self> {
        let bell = open_fifo(&bell(home, name), true)?;
        Ok(Self { path: path(home, name), bell, unread: true, read: 0 })
    }

    /// Resolves when there may be news. Cancel-safe.
    pub(crate) async fn rung(&self) {
        if self.bell.readable().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Makes everything in the file news again.
    pub(crate) fn rewind(&mut self) {
        (self.unread, self.read) = (true, 0);
    }

    /// The signals that have been added since the last call. Cheap when there are none.
    pub(crate) fn news(&mut self) -> Vec<Signal> {
        while let Ok(1..) = self.bell.try_read(&mut [0; 64]) {
            self.unread = true;
        }
        if !std::mem::take(&mut self.unread) {
            return Vec::new();
        }
        let mut bytes = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.read))?;
            file.read_to_end(&mut bytes)
        });
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.read += whole as u64;
        let lines = bytes[..whole].split(|&byte| byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    /// Call only while no claim is open.
    pub(crate) fn trim(&mut self) {
        if self.read > TRIM_AT && files::remove(&self.path).is_ok() {
            self.read = 0;
        }
    }
}

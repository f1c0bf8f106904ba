//! The dashboards, traces, metrics and status lines.

mod hosts;
mod operations;
mod terminals;
mod top;
mod trace;
mod web;
mod web_mail;
mod web_phone;

use amp_mesh_tests::{Json, Lab, eventually};
use serde_json::Value;

/// It would retitle the terminal, fill its clipboard, clear it and turn the text around.
const ESCAPES: &str =
    "before\x1b]2;HARMED\x07\x1b]52;c;SEFSTUVE\x07\x1b[2J\u{9b}2J\u{202e}\x08\rafter";

/// The step of this name among those of message `id`.
#[track_caller]
fn step<'a>(trace: &'a Value, id: &str, name: &str) -> &'a Value {
    let found = trace["steps"].list().iter().find(|it| it["message"] == id && it["step"] == name);
    found.unwrap_or_else(|| panic!("{id} has no step {name:?} in {trace:#}"))
}

/// Waits until `cause` has held the current step of a message long enough to stay in its trace.
#[track_caller]
fn await_holdup(lab: &Lab, id: &str, cause: &str) -> Value {
    eventually(&format!("{id} waits for {cause}"), || {
        let trace = lab.amp("trace").arg(id).json();
        let why = trace["steps"].list().last()?["why"].list();
        why.iter()
            .any(|it| it["cause"] == cause && it["duration_ms"].as_u64() > Some(400))
            .then_some(trace)
    })
}

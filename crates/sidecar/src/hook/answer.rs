//! The model's latest answer, which may have to stand in for a task's result.

use std::io::Write;
use std::path::PathBuf;

use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{IoContext, Name, Result};

fn path(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("answer")
}

/// Not synced: the end of every turn waits for this, and a power cut ends the agent anyway.
pub(super) fn keep(home: &Home, name: &Name, answer: &str) -> Result<()> {
    let path = path(home, name);
    let mut draft = files::draft_of(&path)?;
    draft.write_all(answer.as_bytes()).cannot("write", &path)?;
    draft.persist(&path).map(drop).cannot("write", &path)
}

/// What the model said at the end of its latest turn, if a hook reported that.
pub(crate) fn last(home: &Home, name: &Name) -> Option<String> {
    let answer = String::from_utf8(files::read(&path(home, name)).ok()??).ok()?;
    Some(answer).filter(|answer| !answer.trim().is_empty())
}

pub(crate) fn forget(home: &Home, name: &Name) {
    let _ = files::remove(&path(home, name));
}

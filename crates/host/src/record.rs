//! `agent.json`, the one record of an agent: its program, its pane and its [lifecycle](crate::Lifecycle).
//!
//! Each reader takes the part that it knows. A change replaces the whole file under a lock, so it
//! happens entirely or not at all.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use amp_mesh_protocol::{Error, ErrorCode, IoContext, Name, Result, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Home, Lifecycle, Process, files, migration};

pub const FILE: &str = "agent.json";

const FORMAT: u64 = 2;

/// The lock is held for one write, so whoever holds it for longer has been suspended.
const UNLOCKED_WITHIN: Duration = Duration::from_secs(10);

/// `None` for a mailbox that has no program.
pub fn read<T: DeserializeOwned>(home: &Home, name: &Name) -> Result<Option<T>> {
    let path = home.mailbox(name).path().join(FILE);
    let damaged = |error| with_hint(error, name);
    let Some(mut record) = files::read_json::<Value>(&path).map_err(damaged)? else {
        return Ok(None);
    };
    match record.get("format").and_then(Value::as_u64) {
        Some(format) if format > FORMAT => return Err(migration::too_new(&path)),
        None if record.is_object() => match migration::lifecycle_of(home, name, &record) {
            // The broker may have migrated it since, and deleted the files that this goes by.
            _ if is_current(home, name) => return read(home, name),
            lifecycle => record["lifecycle"] = json!(lifecycle?),
        },
        _ => {}
    }
    serde_json::from_value(record).map(Some).map_err(|cause| damaged(files::damaged(&path, &cause)))
}

/// Says what to do about a damaged file of the agent `name`.
pub fn with_hint(error: Error, name: &Name) -> Error {
    let hint =
        format!("restore it from a backup, or remove the agent with `amp rm --force {name}`");
    if error.code == ErrorCode::Damaged { error.hint(hint) } else { error }
}

pub(crate) fn is_current(home: &Home, name: &Name) -> bool {
    let record = files::read_json::<Value>(&home.mailbox(name).path().join(FILE));
    matches!(record, Ok(Some(it)) if it["format"].is_u64())
}

/// The file's content for `record`.
pub fn content(record: &impl Serialize) -> Value {
    let mut content = json!(record);
    content["format"] = FORMAT.into();
    content
}

/// For a mailbox that has no record, and so no sidecar that could be changing it.
pub fn create(home: &Home, name: &Name, record: &impl Serialize) -> Result<()> {
    files::write_json(&home.mailbox(name).path().join(FILE), &content(record))
}

/// Makes a `change`, unless that fails. Returns `None` if there is no record.
pub async fn update<T: Serialize + DeserializeOwned, R>(
    home: &Home,
    name: &Name,
    change: impl FnOnce(&mut T) -> Result<R>,
) -> Result<Option<R>> {
    let lock = lock(home, name).await?;
    let changing = || {
        let Some(mut record) = read::<T>(home, name)? else { return Ok(None) };
        let (before, outcome) = (content(&record), change(&mut record)?);
        if content(&record) != before || !is_current(home, name) {
            create(home, name, &record)?;
        }
        Ok(Some(outcome))
    };
    let changed = changing();
    // A child between fork and exec shares the descriptor, and would keep the lock.
    let _ = lock.unlock();
    changed
}

/// The lock is on the mailbox's folder, because the file itself is replaced.
async fn lock(home: &Home, name: &Name) -> Result<File> {
    let (mailbox, began) = (home.mailbox(name), Instant::now());
    let folder = File::open(mailbox.path()).cannot("open", mailbox.path())?;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(cause)) => return Err(cause).cannot("lock", mailbox.path()),
            Err(TryLockError::WouldBlock) if began.elapsed() > UNLOCKED_WITHIN => {
                return Err(err!(Busy, "another process is changing the record of \"{name}\"")
                    .hint("if you have suspended an amp command, let it go on or end it"));
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    }
}

/// Whether the agent's phase calls for a sidecar, or a program of amp's has outlived its stop.
pub fn needs_sidecar(home: &Home, name: &Name) -> Result<bool> {
    let program = || {
        let record = read::<Value>(home, name).ok()?.filter(|it| !it["recipe"].is_null())?;
        Process::deserialize(&record["binding"]["process"]).ok()
    };
    let has_work = |it: Lifecycle| it.needs_sidecar() || program().is_some_and(Process::is_alive);
    Ok(Lifecycle::of(home, name)?.is_some_and(has_work))
}

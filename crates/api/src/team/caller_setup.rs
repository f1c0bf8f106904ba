//! The directory and environment of whoever asked the team for fresh workers or a script.
//!
//! These may hold secrets, so they are kept in a file, never sent as mail, and deleted once unused.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::{Directory, Environment, Home, files};
use amp_mesh_protocol::{Error, ErrorCode, MessageId, Name, Result, decode, err};
use serde::{Deserialize, Serialize};

use crate::Placement;

/// The request that names a new file arrives within this time, or its command has died.
const CLAIMED_WITHIN: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct CallerSetup {
    pub by: Name,
    pub here: OsString,
    pub placement: Placement,
    pub environment: Environment,
}

fn folder(home: &Home) -> PathBuf {
    home.mailbox(&Name::team()).path().join("surroundings")
}

impl CallerSetup {
    pub(crate) fn save(&self, home: &Home, id: MessageId) -> Result<()> {
        files::make_private_dir(&folder(home))?;
        files::write_json(&folder(home).join(id.to_string()), self)
    }

    pub fn load(home: &Home, id: MessageId) -> Result<Self> {
        let path = folder(home).join(id.to_string());
        let read = files::read(&path);
        // The team tries a busy job again, and the file may be readable by then.
        let bytes =
            Directory(home).list().and(read).map_err(|it| Error { code: ErrorCode::Busy, ..it })?;
        let bytes = bytes.ok_or_else(|| {
            err!(NotAllowed, "the environment that this work was given in is gone")
                .hint("give it again")
        })?;
        if bytes.starts_with(b"{") {
            return serde_json::from_slice(&bytes).map_err(|cause| files::damaged(&path, &cause));
        }
        // Format 1 of the home stored this as postcard, which starts with the length of a name.
        let (by, here, (dir, model, worktree, delivery, given), umask, variables) = decode(&bytes)?;
        let placement =
            Placement { dir, model, worktree, delivery, variables: given, ..Placement::default() };
        Ok(Self { by, here, placement, environment: Environment { umask, variables } })
    }

    /// Deletes the files that were needed `before` and are not `now`, and old ones never claimed.
    pub fn sweep(home: &Home, before: &BTreeSet<MessageId>, now: &BTreeSet<MessageId>) {
        for file in std::fs::read_dir(folder(home)).into_iter().flatten().flatten() {
            let id = file.file_name().to_str().and_then(|name| name.parse().ok());
            let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            if id.is_none_or(|id| !now.contains(&id))
                && (id.is_some_and(|id| before.contains(&id)) || age() > Some(CLAIMED_WITHIN))
            {
                let _ = files::remove(&file.path());
            }
        }
    }
}

//! What hooks have said of dialogs. Each has a folder, which is also the [`Inlet`] for its answer.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::{Home, Process, files};
use amp_mesh_protocol::{MessageId, Name, Result};
use amp_mesh_providers::{Ask, Reply};
use rustix::process::getppid;

use super::inlet::Inlet;
use super::journal;
use crate::delivery::Signal;

/// How soon a waiting hook notices that it is no longer wanted.
const RECHECK: Duration = Duration::from_millis(200);

/// Further dialogs are read from the screen alone.
const MOST_ASKS: usize = 64;

const FILE: &str = "ask.json";

pub(crate) struct Asks {
    home: Home,
    name: Name,
}

impl Asks {
    pub(crate) fn new(home: &Home, name: &Name) -> Self {
        Self { home: home.clone(), name: name.clone() }
    }

    fn folder(&self) -> PathBuf {
        self.home.mailbox(&self.name).path().join("asks")
    }

    fn folder_of(&self, id: MessageId) -> PathBuf {
        self.folder().join(id.to_string())
    }

    pub(crate) fn inlet(&self, id: MessageId) -> Inlet {
        Inlet::at(self.folder_of(id))
    }

    /// Tells the sidecar of a dialog. If there is a `program` to wait in, also waits for the answer.
    pub(super) async fn tell(&self, ask: &Ask, program: Option<Process>) -> Result<Option<Reply>> {
        if self.ids().len() >= MOST_ASKS {
            return Ok(None);
        }
        let id = MessageId::random();
        let announce = || {
            files::write_json(&self.folder_of(id).join(FILE), ask)?;
            journal::write(&self.home, &self.name, &[Signal::Other])
        };
        let (inlet, parent) = (self.inlet(id), getppid());
        inlet.set_wanted(true)?;
        let Some(program) = program else { return announce().map(|()| None) };
        // A CLI that is killed leaves its children running.
        let may_take = || inlet.is_wanted() && getppid() == parent && program.is_alive();
        let on_listening = || drop(announce().or_else(|_| inlet.set_wanted(false)));
        let offer = inlet.take(on_listening, may_take, RECHECK).await?;
        Ok(offer.and_then(|it| serde_json::from_str(&it.text).ok()))
    }

    /// Oldest first.
    pub(crate) fn ids(&self) -> Vec<MessageId> {
        let written = |folder: PathBuf| {
            let at = folder.join(FILE).metadata().ok()?.modified().ok()?;
            Some((at, folder.file_name()?.to_str()?.parse::<MessageId>().ok()?))
        };
        let mut all = Vec::from_iter(
            files::list(&self.folder()).unwrap_or_default().into_iter().filter_map(written),
        );
        all.sort();
        all.into_iter().map(|(_, id)| id).collect()
    }

    pub(crate) fn read(&self, id: MessageId) -> Option<Ask> {
        files::read_json(&self.folder_of(id).join(FILE)).ok()?
    }

    /// A hook that waits then ends, and prints nothing.
    pub(crate) fn remove(&self, id: MessageId) {
        let _ = fs::remove_dir_all(self.folder_of(id));
    }

    pub(crate) fn clear(&self) {
        let _ = fs::remove_dir_all(self.folder());
    }
}

//! The prompts and answers that hooks have reported, a file each, until the sidecar has stored what
//! follows from them. So an answer outlives a crash, and the next turn does not replace it.

use std::io::Write;
use std::path::PathBuf;

use amp_mesh_host::{Home, files};
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{IoContext, Name, Nonce, Result, Timestamp};
use amp_mesh_tasks::reply::{Conversation, TurnEvent};

/// While no sidecar runs, only this many files are kept, and the oldest are removed.
const KEPT: usize = 256;

#[derive(Clone)]
pub(crate) struct Turns(PathBuf);

impl Turns {
    pub(crate) fn new(home: &Home, name: &Name) -> Self {
        Self(home.mailbox(name).path().join("turns"))
    }

    /// The names of the files, oldest first.
    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
        names.retain(|name| number_of(name).is_some());
        names.sort_unstable();
        names
    }

    /// The file is not synced: every turn waits for this, and a power cut ends the agent anyway.
    pub(crate) fn add(&self, event: &TurnEvent) -> Result<()> {
        files::make_private_dir(&self.0)?;
        let names = self.names();
        if let Some(oldest) = names.first().filter(|_| names.len() >= KEPT) {
            files::remove(&self.0.join(oldest))?;
        }
        let latest = names.last().and_then(|name| number_of(name)).unwrap_or_default();
        let number = Timestamp::now().0.max(latest.saturating_add(1));
        let path = self.0.join(format!("{number:020}-{}.json", Nonce::random()));
        let mut draft = files::draft_of(&path)?;
        draft.write_all(serde_json::json!(event).to_string().as_bytes()).cannot("write", &path)?;
        draft.persist(&path).map(drop).cannot("write", &path)
    }

    /// Follows what is new, and returns the files to [`remove`](Self::remove) after the commit.
    pub(crate) fn follow(
        &self,
        store: &mut Transaction,
        answers_in_place: bool,
    ) -> Outcome<Vec<String>> {
        let (names, known) = (self.names(), Conversation::load(store)?);
        let mut conversation = known.clone().unwrap_or_default();
        conversation.answers_in_place = answers_in_place;
        // A crash may have come between a commit and the removal.
        let followed = names.iter().position(|name| *name == conversation.cursor);
        for name in &names[followed.map_or(0, |last| last + 1)..] {
            let bytes = files::read(&self.0.join(name))?.unwrap_or_default();
            if let Ok(event) = serde_json::from_slice(&bytes) {
                conversation.follow(store, event)?;
            }
            conversation.cursor.clone_from(name);
        }
        if known.as_ref() != Some(&conversation) {
            conversation.save(store)?;
        }
        Ok(names)
    }

    pub(crate) fn remove(&self, names: &[String]) {
        // In order, so that the cursor's file is the last to go.
        let _ = names.iter().try_for_each(|name| files::remove(&self.0.join(name)));
    }
}

fn number_of(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.split_once('-')?.0.parse().ok()
}

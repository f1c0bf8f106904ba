//! Moving an agent's identity, mail and notes to another machine, in one file.

mod archive;
mod export;
mod import;

use amp_mesh_protocol::Name;
use serde::Serialize;

use self::archive::Manifest;
pub use self::export::export;
pub use self::import::import;

/// What has gone into a file, or come out of one.
#[derive(Serialize)]
pub struct Moved {
    pub name: Name,
    /// Mail that the agent has not had yet.
    pub pending: u64,
    pub attachments: usize,
    pub notes: usize,
}

impl Moved {
    fn of(Manifest { card, notes, attachments, .. }: &Manifest, pending: u64) -> Self {
        Self {
            name: card.name.clone(),
            pending,
            attachments: attachments.len(),
            notes: notes.len(),
        }
    }
}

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
    /// The command that starts it, once it is imported.
    pub start: String,
}

impl Moved {
    fn of(Manifest { card, agent, notes, attachments }: &Manifest, pending: u64) -> Self {
        let name = card.name.clone();
        let start = match agent {
            Some(agent) if agent.recipe.is_some() => format!("amp resume {name}"),
            Some(_adopted) => format!("amp resume {name} --pane %N"),
            None => format!("amp mcp --as {name}"),
        };
        Self { name, pending, attachments: attachments.len(), notes: notes.len(), start }
    }
}

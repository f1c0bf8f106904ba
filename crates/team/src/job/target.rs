//! Who is to do a job.

use amp_mesh_protocol::{Address, MessageId, Name};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Whoever claims it or, with a role, is idle in that.
    Board(Option<Name>),
    Role(Name),
    Agent(Address),
    Profile(Recipe),
}

/// How fresh workers are made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub profile: String,
    /// Another host, whose profile then decides all.
    pub host: Option<Name>,
    /// The first is tried first, and each further one when a worker gives up.
    pub tiers: Vec<Engine>,
    pub fallback: Option<Engine>,
    /// A launch that fails is tried again, as a program that exits always is.
    #[serde(default)]
    pub retries_launch: bool,
    /// Names the directory and environment that the team service has on file.
    pub surroundings: MessageId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub provider: Option<String>,
    pub model: Option<String>,
}

impl Target {
    pub(crate) fn surroundings(&self) -> Option<MessageId> {
        if let Self::Profile(recipe) = self { Some(recipe.surroundings) } else { None }
    }
}

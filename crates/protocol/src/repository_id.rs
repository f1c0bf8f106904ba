//! What notes and reservations are about.

use serde::{Deserialize, Serialize};

use crate::MessageId;

/// Digests of a project's names, such as its path and its Git remote. Two projects are the same if
/// they share one name, so a project is still recognised in another clone or once it has a remote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepositoryId(Vec<MessageId>);

impl RepositoryId {
    pub fn known_as(names: &[String]) -> Self {
        Self(names.iter().map(MessageId::derived).collect())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.iter().any(|name| other.0.contains(name))
    }
}

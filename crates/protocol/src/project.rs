//! What notes and reservations are about.

use serde::{Deserialize, Serialize};

use crate::MessageId;

/// Digests of all that a project is known by, such as its place and its remote. One in common is
/// enough, so that it stays the same in another clone, or once it has a remote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project(Vec<MessageId>);

impl Project {
    pub fn known_as(names: &[String]) -> Self {
        Self(names.iter().map(MessageId::derived).collect())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.iter().any(|name| other.0.contains(name))
    }
}

//! The text that goes into a job keeps its author.

use amp_mesh_mailbox::Relayed;
use amp_mesh_protocol::{Envelope, Origin};
use serde::{Deserialize, Serialize};

/// Whose words a job's text is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Words {
    pub relayed: Relayed,
    /// The asker wrote all of the text on this host, so a raw agent may execute it.
    pub runnable: bool,
}

impl Words {
    pub(crate) fn of(order: &Envelope) -> Self {
        let runnable = order.from.address.host.is_none() && order.origin != Origin::External;
        Self { relayed: Relayed::of(order), runnable }
    }

    /// Marks text that includes a result or a script's output, and so is not the person's word.
    pub(crate) fn mixed(&self) -> Self {
        let origin = if self.relayed.source.is_some() { Origin::External } else { Origin::Agent };
        Self { relayed: Relayed { origin, ..self.relayed.clone() }, runnable: false }
    }
}

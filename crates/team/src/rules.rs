//! What every mailbox does about a team's mail, and about its own clients' questions.

use amp_mesh_mailbox::store::{Event, Pattern};
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Party, err};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::mark::{Mark, NAME, Query};
use crate::{answer, chain, code, pipeline, requests};

/// A request from a process to a mailbox on the same host.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Call {
    /// Waits for the answer to a request that this mailbox has sent.
    Answer(MessageId),
    Query(Party, Query),
}

pub(crate) struct Rules;

impl Pattern for Rules {
    fn name(&self) -> &'static str {
        NAME
    }

    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()> {
        match event {
            Event::Received(mail, _)
                if matches!(mail.mark(NAME), Some(Mark::Answer | Mark::Files)) =>
            {
                store.fetched(mail.id).map(drop)
            }
            Event::Shown(ids, _) => chain::on_shown(store, ids),
            &Event::Prune(before) => pipeline::prune(store, before).and(code::prune(store)),
            _ => Ok(()),
        }
    }

    fn answer(&self, store: &mut Transaction, call: &Value) -> Outcome<Option<Value>> {
        let call = Call::deserialize(call)
            .map_err(|cause| err!(Unsupported, "not a request about a team: {cause}"))?;
        match call {
            Call::Query(asker, query) => requests::look_up(store, &asker, query).map(Some),
            Call::Answer(id) => answer::to(store, id),
        }
    }
}

//! What has not been told yet. It is in the ledger, so that a restart loses and repeats no notice.

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{Address, MessageId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::digest::{LISTED, Notice, digest};
use crate::adapter::Place;
use crate::runner::ledger::{self, Conversation};

const MEMO: &str = "notices";

/// Further notices are only counted.
const KEPT: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pending {
    pub cursor: Option<u64>,
    notices: Vec<Notice>,
    unlisted: usize,
    /// Those of whom it has been told, and who are blocked still.
    pub blocked: Vec<Address>,
    /// The latest digest. While it is not delivered, the next one only grows.
    told: Option<MessageId>,
}

impl Pending {
    pub(super) fn load(store: &Transaction) -> Outcome<Self> {
        Ok(ledger::recall(store, MEMO)?.unwrap_or_default())
    }

    fn save(&self, store: &mut Transaction) -> Outcome<()> {
        ledger::remember(store, MEMO, self)
    }
}

/// Adds those that are new, as of that place in the feed. Returns whether any notice waits.
pub(super) fn keep(store: &mut Transaction, notices: Vec<Notice>, cursor: u64) -> Outcome<bool> {
    let mut pending = Pending { cursor: Some(cursor), ..Pending::load(store)? };
    for notice in notices {
        if !ledger::is_new(store, &[json!([notice.occasion, notice.id]).to_string()])? {
            continue;
        }
        match pending.notices.len() < KEPT || notice.is_request() {
            true => pending.notices.push(notice),
            false => pending.unlisted += 1,
        }
    }
    pending.save(store).map(|()| !pending.notices.is_empty())
}

/// So that it is told again when they are next blocked.
pub(super) fn forget_blocked(store: &mut Transaction, freed: &[Address]) -> Outcome<()> {
    let mut pending = Pending::load(store)?;
    pending.blocked.retain(|agent| !freed.contains(agent));
    pending.save(store)
}

pub(super) struct Told {
    pub anything: bool,
    /// Requests are left for the next.
    pub more: bool,
}

/// `None` while the last one is not delivered.
pub(super) fn post_digest(
    store: &mut Transaction,
    blocked: Vec<Notice>,
    open: &[MessageId],
    chat: String,
) -> Outcome<Option<Told>> {
    let mut pending = Pending::load(store)?;
    if pending.told.is_some_and(|id| store.summary(id).is_ok_and(|it| !it.status.is_settled())) {
        return Ok(None);
    }
    let (mut requests, rest): (Vec<_>, Vec<_>) =
        pending.notices.into_iter().partition(Notice::is_request);
    requests.retain(|request| request.id.is_some_and(|id| open.contains(&id)));
    pending.notices = requests.split_off(requests.len().min(LISTED));
    pending.blocked.extend(blocked.iter().map(|notice| notice.agent.clone()));
    let notices = [requests, blocked, rest].concat();
    let told = Told { anything: !notices.is_empty(), more: !pending.notices.is_empty() };
    if told.anything {
        let us = store.party().clone();
        let draft =
            Draft::new(us.address.clone(), digest(&notices, std::mem::take(&mut pending.unlisted)));
        let approval = match Vec::from_iter(notices.iter().filter(|it| it.is_request()))[..] {
            [only] => only.id,
            _ => None,
        };
        let place = Place { chat, ..Place::default() };
        Conversation { thread: draft.id, place, partner: None, approval }.save(store, [])?;
        pending.told = Some(draft.id);
        store.tell_reader(draft)?;
    }
    pending.save(store).map(|()| Some(told))
}

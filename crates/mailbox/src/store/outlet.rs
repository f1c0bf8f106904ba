//! Handing mail to an outlet under a claim, so that a crash never shows a message twice.

use amp_mesh_protocol::{Envelope, Evidence, Failure, MessageId, Nonce, Status};
use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::record::QUIET_SHELF;
use super::tables::{Row, rows};
use super::{Event, Outcome, Transaction};

const CLAIM: &str = "claim";

/// The most messages offered to an outlet. No turn of any configurable size holds more.
const OFFERED: usize = 1024;

/// A message whose signature has just been checked again.
#[derive(Debug)]
pub struct Waiting {
    pub envelope: Envelope,
    /// The message may have been shown already, so the reader only gets a pointer to it.
    pub uncertain: bool,
}

/// "These messages are being shown as this text", committed before the first byte goes out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub id: Nonce,
    /// The launch of the reader that the text goes to.
    pub target: Nonce,
    pub text: String,
    pub messages: Vec<MessageId>,
    /// Uncertain messages that the text points to.
    pub pointers: Vec<MessageId>,
    /// The latest claim stays in the ledger after it is closed, for proof that comes late.
    pub open: bool,
}

impl Transaction<'_> {
    /// The front of the inbox in order of delivery, up to about `bytes` of text. Empty unless
    /// something in it starts a turn.
    pub fn waiting(&mut self, bytes: usize, with_quiet: bool) -> Outcome<Vec<Waiting>> {
        /// Any message takes at least this much room, whatever its body.
        const HEADER_BYTES: usize = 32;
        self.expire_ours()?;
        let last_shelf = if with_quiet { QUIET_SHELF } else { QUIET_SHELF - 1 };
        let (mut waiting, mut total) = (Vec::new(), 0);
        let front = rows(self.inbox.range(..=(last_shelf, Row::MAX))?, OFFERED)?;
        for row in front {
            let record = self.record(row)?;
            if total > bytes || (record.quiet && waiting.is_empty()) {
                break;
            }
            let uncertain = record.status == Status::Uncertain;
            if !uncertain && record.expires_at <= self.now && !self.lapse(row, &record)? {
                continue;
            }
            if let Some(envelope) = self.verified_or_failed(row)? {
                let shown = if uncertain { 0 } else { envelope.content.body.len().min(bytes / 8) };
                total += HEADER_BYTES + shown;
                waiting.push(Waiting { envelope, uncertain });
            }
        }
        Ok(waiting)
    }

    /// A message that was sent or received, with its signature checked again.
    pub fn envelope(&self, id: MessageId) -> Outcome<Envelope> {
        self.verified(self.require(id)?.0)
    }

    pub fn latest_claim(&self) -> Outcome<Option<Claim>> {
        self.note(CLAIM)
    }

    pub fn open_claim(&mut self, claim: &Claim) -> Outcome<()> {
        let rows = self.rows_of(&claim.messages)?;
        rows.iter().try_for_each(|&row| self.update(row, |record| record.claimed = true))?;
        self.join_chains(&rows)?;
        self.note_shown(claim.messages.clone(), Some(claim.id));
        self.set_note(CLAIM, &Claim { open: true, ..claim.clone() })
    }

    /// Records what is known of the claimed messages, without ending the claim.
    pub fn report_claim(&mut self, claim: &Claim, status: Status) -> Outcome<()> {
        self.rows_of(&claim.messages)?.into_iter().try_for_each(|row| self.advance(row, status))
    }

    /// Ends a claim. `Stored` says that nothing was shown, and puts the messages back.
    pub fn close_claim(&mut self, claim: &Claim, status: Status) -> Outcome<()> {
        for row in self.rows_of(&claim.messages)? {
            let taken_back = status == Status::Stored && self.record(row)?.withdrawing;
            self.advance(row, if taken_back { Status::Withdrawn } else { status })?;
            self.update(row, |record| record.claimed = false)?;
        }
        if status != Status::Stored {
            self.pointed_out(&claim.pointers)?;
            if self.latest_claim()?.is_some_and(|latest| latest.open) {
                self.count_turn();
            }
        }
        self.set_note(CLAIM, &Claim { open: false, ..claim.clone() })
    }

    /// The reader has read the message by its id, so it need not be typed.
    pub fn fetched(&mut self, id: MessageId) -> Outcome<Status> {
        let (row, record) = self.require(id)?;
        if record.shelf().is_some() && self.verified_or_failed(row)?.is_some() {
            self.advance(row, Status::Delivered(Evidence::Fetch))?;
            self.join_chains(&[row])?;
            self.note_shown(vec![id], None);
        }
        Ok(self.record(row)?.status)
    }

    fn note_shown(&mut self, ids: Vec<MessageId>, claim: Option<Nonce>) {
        if self.identity.is_agent() {
            self.events.push_back(Event::Shown(ids, claim));
        }
    }

    /// Fails a message that the outlet has no safe way to show.
    pub fn refuse(&mut self, id: MessageId) -> Outcome<()> {
        self.advance(self.require(id)?.0, Status::Failed(Failure::Unacceptable))
    }

    /// These uncertain messages need no further pointer.
    pub fn pointed_out(&mut self, ids: &[MessageId]) -> Outcome<()> {
        let rows = self.rows_of(ids)?;
        rows.into_iter().try_for_each(|row| self.update(row, |record| record.pointed_out = true))
    }

    fn rows_of(&self, ids: &[MessageId]) -> Outcome<Vec<Row>> {
        let row = |id: &MessageId| self.ids.get(&id.0).transpose();
        ids.iter().filter_map(row).map(|row| Ok(row?.value())).collect()
    }
}

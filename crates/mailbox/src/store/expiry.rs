//! Decides when mail expires.
//!
//! A time to live that its sender chose goes by the clock. The default one is there to stop stale
//! orders, so it ends no mail for a person, and none that a brake holds.

use std::time::Duration;

use amp_mesh_protocol::{Envelope, PublicKey, Status, Timestamp, limits};
use redb::ReadableTable;

use super::record::{Direction, Hold, Record};
use super::tables::{Row, rows};
use super::{Outcome, Transaction, unless_refused};

/// A brake may hold mail past its expiry without telling the sender. So the sender waits this much
/// longer for a receipt, and then calls the mail uncertain.
const RECEIPT_WAIT: Duration = Duration::from_secs(30 * 24 * 3600);

/// Held mail is looked at no more often than this, however short its time to live.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(60);

impl Transaction<'_> {
    /// Expires a batch of the mail whose time is up, releases what is due, and rings alarms.
    pub fn expire(&mut self) -> Outcome<()> {
        self.expire_where(|_| true)
    }

    /// As `expire`, but skips mail that others have stored, which `settle_exported` must see first.
    pub(super) fn expire_ours(&mut self) -> Outcome<()> {
        self.expire_where(|record| !is_with_its_recipient(record))
    }

    fn expire_where(&mut self, is_wanted: fn(&Record) -> bool) -> Outcome<()> {
        self.ring_alarms()?;
        for row in self.due()? {
            let record = self.record(row)?;
            if matches!(record.hold, Some(Hold::Until(_))) && self.now < record.expires_at {
                let hold = self.chain_hold(record.peer.key, record.depth, record.quiet);
                self.update(row, |it| it.hold = hold.filter(|_| !record.is_queued()))?;
            } else if is_wanted(&record) {
                self.lapse(row, &record)?;
            }
        }
        Ok(())
    }

    fn due(&self) -> Outcome<Vec<Row>> {
        rows(self.deadlines.range(..=(self.now.0, Row::MAX))?, limits::BATCH_MESSAGES)
    }

    /// Ends a message whose time is up, or gives it more. Returns whether it lives on.
    pub(super) fn lapse(&mut self, row: Row, record: &Record) -> Outcome<bool> {
        let more = match self.with_usual_ttl(row)?.filter(|_| !record.is_queued()) {
            None => Err(Status::Expired),
            Some(_) if self.is_for_a_person(record) => Ok(limits::LONGEST_TTL),
            Some(mail) if self.brake_on(record).is_some() => Ok(mail.ttl().max(SHORTEST_RENEWAL)),
            Some(_) if record.direction == Direction::Received => Err(Status::Expired),
            Some(mail) if record.expires_at < mail.expires_at + RECEIPT_WAIT => Ok(RECEIPT_WAIT),
            Some(_) => Err(Status::Uncertain),
        };
        match more {
            Ok(time) => self.keep_until(row, self.now + time).map(|()| true),
            Err(end) => self.advance(row, end).map(|()| false),
        }
    }

    /// Extends held mail just before the brakes are released, so that it has time to be shown.
    pub(super) fn renew_held(&mut self) -> Outcome<()> {
        for row in self.inbox.all_rows()? {
            if self.brake_on(&self.record(row)?).is_some()
                && let Some(mail) = self.with_usual_ttl(row)?
            {
                self.keep_until(row, self.now + mail.ttl())?;
            }
        }
        Ok(())
    }

    /// The clock has been set forward by this much, in which no time has passed for waiting mail.
    /// The deadline of a task is left to its pattern.
    pub(crate) fn skip_time(&mut self, jump: Duration) -> Outcome<()> {
        for row in self.deadlines.all_rows()? {
            let record = self.record(row)?;
            if !record.patterned || self.with_usual_ttl(row)?.is_some() {
                self.keep_until(row, record.expires_at + jump)?;
            }
        }
        Ok(())
    }

    /// Runs before [`expire`](Self::expire), and makes overdue mail for `exported` agents
    /// uncertain: they took it along, and may have read it where no receipt can reach us. `None`
    /// means that the list cannot be read, and postpones the decision.
    pub(crate) fn settle_exported(&mut self, exported: Option<&[PublicKey]>) -> Outcome<()> {
        for row in self.due()? {
            let record = self.record(row)?;
            match exported {
                _ if !is_with_its_recipient(&record) => {}
                None => self.keep_until(row, self.now)?,
                Some(keys) if keys.contains(&record.peer.key) => {
                    self.advance(row, Status::Uncertain)?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn keep_until(&mut self, row: Row, time: Timestamp) -> Outcome<()> {
        self.update(row, |record| record.expires_at = record.expires_at.max(time))
    }

    /// The envelope as it was signed, unless its time to live was chosen or it is damaged.
    fn with_usual_ttl(&self, row: Row) -> Outcome<Option<Envelope>> {
        Ok(unless_refused(self.as_signed(row))?.filter(Envelope::has_usual_ttl))
    }
}

fn is_with_its_recipient(record: &Record) -> bool {
    (record.direction, record.status) == (Direction::Sent, Status::Stored)
}

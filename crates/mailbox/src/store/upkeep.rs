//! Expiry, retention and rot.

use amp_mesh_protocol::{PublicKey, Status, Timestamp, limits};
use redb::ReadableTable;

use super::record::{Direction, Hold, Record};
use super::tables::{Row, rows};
use super::{Event, Fault, Outcome, Transaction};

const PRUNED_AT_ONCE: u64 = 8 << 20;

impl Transaction<'_> {
    /// Expires a batch of the mail whose time is up, releases what is due, and rings alarms.
    pub fn expire(&mut self) -> Outcome<()> {
        self.ring_alarms()?;
        let due = rows(self.deadlines.range(..=(self.now.0, Row::MAX))?, limits::BATCH_MESSAGES)?;
        for row in due {
            let record = self.record(row)?;
            if matches!(record.hold, Some(Hold::Until(_))) && self.now < record.expires_at {
                let hold = self
                    .chain_hold(record.peer.key, record.depth, record.quiet)
                    .filter(|_| !record.is_queued());
                self.update(row, |record| record.hold = hold)?;
            } else {
                self.advance(row, Status::Expired)?;
            }
        }
        Ok(())
    }

    /// Comes before [`expire`](Self::expire). An agent that was `exported` took its stored mail
    /// along, and may have been given it where no receipt can reach us.
    pub(crate) fn doubt(&mut self, exported: &[PublicKey]) -> Outcome<()> {
        let due = rows(self.deadlines.range(..=(self.now.0, Row::MAX))?, limits::BATCH_MESSAGES)?;
        for row in due {
            let Record { direction, status, peer, .. } = self.record(row)?;
            if (direction, status) == (Direction::Sent, Status::Stored)
                && exported.contains(&peer.key)
            {
                self.advance(row, Status::Uncertain)?;
            }
        }
        Ok(())
    }

    /// Deletes a batch of the mail that was settled `before` then, looking at the changes from
    /// number `from` on. Returns where to go on.
    pub fn prune(&mut self, before: Timestamp, from: u64) -> Outcome<Option<u64>> {
        self.events.extend((from == 0).then_some(Event::Prune(before)));
        // What is deleted stays in memory until the commit, in case it has to be undone.
        let (mut next, enough) = (None, self.totals.pruned_bytes + PRUNED_AT_ONCE);
        let oldest = rows(self.changes.range(from..)?, limits::BATCH_MESSAGES)?;
        for row in oldest {
            let record = self.record(row)?;
            next = (record.updated_at < before).then_some(record.change + 1);
            if next.is_none() {
                break;
            }
            if record.is_finished() {
                self.totals.pruned_bytes += record.size;
                self.save(row, Some(&record), None)?;
            }
            if self.totals.pruned_bytes >= enough {
                break;
            }
        }
        // Compaction rewrites the file, so it waits until it can win back a fifth.
        if next.is_none() && self.totals.pruned_bytes > self.totals.kept_bytes / 4 {
            self.totals.pruned_bytes = 0;
            (self.effects.wrote, self.effects.compact) = (true, true);
        }
        Ok(next)
    }

    /// Stores each envelope that no longer verifies again as it is, and counts them. They fail
    /// when their turn comes.
    pub(super) fn rewrite_damaged(&mut self) -> Outcome<usize> {
        let mut damaged = Vec::new();
        for entry in self.envelopes.iter()? {
            let (row, bytes) = entry?;
            match self.verified(row.value()) {
                Err(Fault::Refused(_)) => damaged.push((row.value(), bytes.value().to_vec())),
                other => drop(other?),
            }
        }
        for (row, bytes) in &damaged {
            self.envelopes.insert(row, &**bytes)?;
        }
        Ok(damaged.len())
    }
}

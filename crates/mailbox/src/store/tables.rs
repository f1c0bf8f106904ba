//! The tables, and the one place that keeps them consistent with each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use amp_mesh_protocol::frame::{decode, encode};
use amp_mesh_protocol::{
    Envelope, Error, ErrorCode, HostId, MessageId, Party, Priority, PublicKey, Signed, Status,
    Timestamp,
};
use redb::{Key, ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::braking::Brakes;
use super::record::{CHAINED_SHELF, Direction, Peer, Record, first_number};
use super::{Event, Identity, Outcome, Patterns};
use crate::Counts;
use crate::brakes::{Brake, Limits};

/// Numbers messages in order of arrival, so that most writes land at the end of a table.
pub(super) type Row = u64;
/// redb compares a borrowed array in one go, and an owned one byte by byte.
pub(super) type KeyBytes = &'static [u8; 32];
type IdBytes = &'static [u8; 16];
type Bytes = &'static [u8];

/// Holds `format` alone, and keeps this type in every format.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

const TOTALS: &str = "totals";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Totals {
    pub last_row: Row,
    pub last_change: u64,
    pub counts: Counts,
    /// The size of all envelopes held, and of those pruned since the last compaction.
    pub kept_bytes: u64,
    pub pruned_bytes: u64,
    pub brakes: Brakes,
}

/// What the world outside the store has to know after a transaction.
#[derive(Debug, Default)]
pub struct Effects {
    pub wrote: bool,
    pub entries_changed: bool,
    /// Those for whom there is something new to post.
    pub peers: BTreeSet<Party>,
    pub last_change: u64,
    pub counts: Counts,
    pub next_deadline: Option<Timestamp>,
    pub standstill: Option<Brake>,
    /// A brake holds mail, and the person has not been told.
    pub owes_alert: bool,
    pub compact: bool,
}

/// Any number of operations that become durable together.
pub struct Transaction<'t> {
    pub(super) identity: &'t Identity,
    pub(super) now: Timestamp,
    /// Counters go on from this time at the least, since the file may be an old copy.
    pub(super) opened_at: Timestamp,
    pub(super) totals: Totals,
    pub(super) effects: Effects,
    /// Sent mail that has just ended badly.
    pub(super) setbacks: Vec<Record>,
    pub(super) patterns: Patterns,
    pub(super) limits: Limits,
    /// What the patterns have yet to hear.
    pub(super) events: VecDeque<Event>,
    /// Written once, when the transaction ends, and not once for each message of a batch.
    changed_peers: BTreeMap<PublicKey, Peer>,

    pub(super) envelopes: Table<'t, Row, Bytes>,
    pub(super) records: Table<'t, Row, Bytes>,
    pub(super) peers: Table<'t, KeyBytes, Bytes>,
    /// Single values by name.
    pub(super) ledger: Table<'t, &'static str, Bytes>,
    /// What the patterns note, by book and id.
    pub(super) entries: Table<'t, (&'static str, IdBytes), Bytes>,
    pub(super) alarms: Table<'t, (u64, IdBytes), ()>,

    pub(super) ids: Table<'t, IdBytes, Row>,
    pub(super) idempotency_keys: Table<'t, (KeyBytes, &'static str), Row>,
    /// By shelf and arrival.
    pub(super) inbox: Table<'t, (u8, Row), Row>,
    /// By recipient, priority and sequence number.
    pub(super) outbox: Table<'t, (KeyBytes, u8, u64), Row>,
    pub(super) errands: Table<'t, (KeyBytes, Row), Row>,
    pub(super) deadlines: Table<'t, (u64, Row), Row>,
    /// Each message once, under the number of its latest change.
    pub(super) changes: Table<'t, u64, Row>,
}

impl<'t> Transaction<'t> {
    pub(super) fn new(
        inner: &'t WriteTransaction,
        identity: &'t Identity,
        now: Timestamp,
    ) -> Outcome<Self> {
        let mut transaction = Self {
            identity,
            now,
            opened_at: now,
            totals: Totals::default(),
            effects: Effects::default(),
            setbacks: Vec::new(),
            patterns: &[],
            limits: Limits::default(),
            events: VecDeque::new(),
            changed_peers: BTreeMap::new(),
            envelopes: inner.open_table(TableDefinition::new("envelopes"))?,
            records: inner.open_table(TableDefinition::new("records"))?,
            peers: inner.open_table(TableDefinition::new("peers"))?,
            ledger: inner.open_table(TableDefinition::new("ledger"))?,
            entries: inner.open_table(TableDefinition::new("entries"))?,
            alarms: inner.open_table(TableDefinition::new("alarms"))?,
            ids: inner.open_table(TableDefinition::new("ids"))?,
            idempotency_keys: inner.open_table(TableDefinition::new("idempotency_keys"))?,
            inbox: inner.open_table(TableDefinition::new("inbox"))?,
            outbox: inner.open_table(TableDefinition::new("outbox"))?,
            errands: inner.open_table(TableDefinition::new("errands"))?,
            deadlines: inner.open_table(TableDefinition::new("deadlines"))?,
            changes: inner.open_table(TableDefinition::new("changes"))?,
        };
        transaction.totals = transaction.note(TOTALS)?.unwrap_or_default();
        Ok(transaction)
    }

    pub(super) fn finish(mut self) -> Outcome<Effects> {
        self.follow_events()?;
        self.announce_setbacks()?;
        for (key, peer) in &self.changed_peers {
            self.peers.insert(&key.0, &*encode(peer))?;
        }
        let (owes_alert, standstill) = (self.review_alerts(), self.standstill());
        let totals = self.totals;
        if self.effects.wrote {
            self.set_note(TOTALS, &totals)?;
        }
        let expiry = self.deadlines.first()?.map(|(key, _)| key.value().0);
        let alarm = self.alarms.first()?.map(|(key, _)| key.value().0);
        let refill = self.turns_return_at().filter(|_| standstill == Some(Brake::Turns));
        let next_deadline = expiry.into_iter().chain(alarm).map(Timestamp).chain(refill).min();
        Ok(Effects {
            last_change: totals.last_change,
            counts: totals.counts,
            next_deadline,
            standstill,
            owes_alert,
            ..self.effects
        })
    }

    pub(super) fn note<T: DeserializeOwned>(&self, name: &str) -> Outcome<Option<T>> {
        self.ledger.get(name)?.map(|bytes| stored(bytes.value())).transpose()
    }

    pub(super) fn set_note(&mut self, name: &str, value: &impl Serialize) -> Outcome<()> {
        self.effects.wrote = true;
        self.ledger.insert(name, &*encode(value))?;
        Ok(())
    }

    pub(super) fn peer(&self, party: &Party) -> Outcome<Peer> {
        if let Some(peer) = self.changed_peers.get(&party.key) {
            return Ok(peer.clone());
        }
        match self.peers.get(&party.key.0)? {
            Some(bytes) => stored(bytes.value()),
            None => Ok(Peer { party: party.clone(), next_sent: [0; 4], next_received: [0; 4] }),
        }
    }

    pub(super) fn save_peer(&mut self, peer: Peer) {
        self.effects.wrote = true;
        self.changed_peers.insert(peer.party.key, peer);
    }

    pub(super) fn record(&self, row: Row) -> Outcome<Record> {
        stored(self.records.get(row)?.as_ref().map_or(&[], |bytes| bytes.value()))
    }

    /// A damaged envelope is refused, not fatal: the rest of the mail is still good.
    pub(super) fn signed(&self, row: Row) -> Outcome<Signed<Envelope>> {
        Ok(decode(self.envelopes.get(row)?.as_ref().map_or(&[], |bytes| bytes.value()))?)
    }

    /// The envelope as this mailbox sees it. It proves nothing.
    pub(super) fn unverified(&self, row: Row, record: &Record) -> Outcome<Envelope> {
        let mut envelope = self.signed(row)?.unverified()?;
        record.localise(&mut envelope, &self.identity.party);
        Ok(envelope)
    }

    /// Signs an envelope of our own, and stores it.
    pub(super) fn insert_own(
        &mut self,
        envelope: &Envelope,
        status: Status,
        key: Option<String>,
    ) -> Outcome<()> {
        let secret = &self.identity.key;
        self.insert(envelope, (&Signed::new(envelope, secret), secret.public(), None), status, key)
    }

    pub(super) fn lookup(&self, id: MessageId) -> Outcome<Option<(Row, Record)>> {
        let Some(row) = self.ids.get(&id.0)?.map(|row| row.value()) else { return Ok(None) };
        Ok(Some((row, self.record(row)?)))
    }

    /// As [`lookup`](Self::lookup), for ids that mostly come in the order of their rows. Ids are
    /// random, so each one looked up costs a page; the row after the `previous` one costs none.
    pub(super) fn lookup_next(
        &self,
        id: MessageId,
        previous: &mut Row,
    ) -> Outcome<Option<(Row, Record)>> {
        let guess = self.records.get(*previous + 1)?.map(|it| stored::<Record>(it.value()));
        let found = match guess.transpose()? {
            Some(record) if record.id == id => Some((*previous + 1, record)),
            _ => self.lookup(id)?,
        };
        *previous = found.as_ref().map_or(*previous, |(row, _)| *row);
        Ok(found)
    }

    pub(super) fn require(&self, id: MessageId) -> Outcome<(Row, Record)> {
        Ok(self.lookup(id)?.ok_or_else(|| self.unknown(id))?)
    }

    pub(super) fn unknown(&self, id: MessageId) -> Error {
        let message = format!("\"{}\" has no message {id}", self.identity.party.address);
        Error::new(ErrorCode::UnknownMessage, message)
    }

    pub(super) fn insert(
        &mut self,
        envelope: &Envelope,
        (signed, signed_with, host): (&Signed<Envelope>, PublicKey, Option<HostId>),
        status: Status,
        idempotency_key: Option<String>,
    ) -> Outcome<()> {
        let (direction, peer) = match status {
            Status::Queued => (Direction::Sent, &envelope.to),
            _ => (Direction::Received, &envelope.from),
        };
        let (depth, marks) = (envelope.depth(), &envelope.extensions);
        let hold = self.hold_for(envelope.due(), depth, envelope.quiet);
        let record = Record {
            id: envelope.id,
            direction,
            peer: peer.clone(),
            host,
            signed_with,
            priority: envelope.priority,
            sequence: envelope.sequence,
            expires_at: envelope.expires_at,
            size: signed.size() as u64,
            // A steward has no turns for it to ride along with.
            quiet: envelope.quiet && !self.party().address.name.is_team(),
            depth,
            hold: hold.filter(|_| direction == Direction::Received),
            patterned: self.patterns.iter().any(|pattern| marks.contains_key(pattern.name())),
            idempotency_key,
            status,
            updated_at: self.now,
            stored_at: (direction == Direction::Received).then_some(self.now),
            claimed_at: None,
            change: self.next_change(),
            withdrawing: false,
            report_due: false,
            claimed: false,
            pointed_out: false,
        };
        if record.patterned {
            self.events.push_back(match direction {
                Direction::Sent => Event::Sent(envelope.clone()),
                Direction::Received => Event::Received(envelope.clone(), status),
            });
        }
        self.totals.last_row += 1;
        self.envelopes.insert(self.totals.last_row, &*encode(signed))?;
        self.save(self.totals.last_row, None, Some(&record))
    }

    pub(super) fn update(&mut self, row: Row, change: impl FnOnce(&mut Record)) -> Outcome<()> {
        let old = self.record(row)?;
        let mut new = old.clone();
        change(&mut new);
        if new.status != old.status {
            (new.updated_at, new.change) = (self.now, self.next_change());
            if matches!(new.status, Status::Stored | Status::Delivered(_) | Status::Uncertain) {
                new.stored_at.get_or_insert(self.now);
            }
            self.events.extend(new.patterned.then_some(Event::Moved(new.id, new.status)));
        }
        if new.claimed && !old.claimed {
            new.claimed_at = Some(self.now);
        }
        if new == old { Ok(()) } else { self.save(row, Some(&old), Some(&new)) }
    }

    /// As [`update`](Self::update), for a row from an earlier transaction that may be pruned.
    pub(super) fn update_if_kept(
        &mut self,
        row: Row,
        change: impl FnOnce(&mut Record),
    ) -> Outcome<()> {
        if self.records.get(row)?.is_some() { self.update(row, change) } else { Ok(()) }
    }

    /// Moves a message on to `status` if that is news, and sees that its sender hears of it.
    pub(super) fn advance(&mut self, row: Row, status: Status) -> Outcome<()> {
        let ours = self.identity.party.key;
        let mut setback = None;
        self.update(row, |record| {
            if !status.supersedes(record.status) {
                return;
            }
            record.status = status;
            record.withdrawing &= !status.is_settled();
            match (record.direction, status) {
                (Direction::Received, _) => record.report_due = record.peer.key != ours,
                // Its pattern says what that means.
                (Direction::Sent, _) if record.patterned => {}
                (Direction::Sent, Status::Expired | Status::Uncertain | Status::Failed(_)) => {
                    setback = Some(record.clone());
                }
                (Direction::Sent, _) => {}
            }
        })?;
        self.setbacks.extend(setback);
        Ok(())
    }

    fn next_change(&mut self) -> u64 {
        self.totals.last_change = first_number(self.opened_at).max(self.totals.last_change + 1);
        self.totals.last_change
    }

    /// Replaces, adds or deletes a record, together with all that is derived from it.
    pub(super) fn save(
        &mut self,
        row: Row,
        old: Option<&Record>,
        new: Option<&Record>,
    ) -> Outcome<()> {
        self.effects.wrote = true;
        match new {
            Some(record) => drop(self.records.insert(row, &*encode(record))?),
            None => drop((self.records.remove(row)?, self.envelopes.remove(row)?)),
        }

        let change = (row, old, new);
        reindex(&mut self.ids, change, |it| Some(&it.id.0))?;
        reindex(&mut self.idempotency_keys, change, |it| {
            Some((&it.peer.key.0, it.idempotency_key.as_deref()?))
        })?;
        reindex(&mut self.inbox, change, |it| Some((it.shelf()?, row)))?;
        reindex(&mut self.outbox, change, |it| {
            it.is_queued().then_some((&it.peer.key.0, it.priority as u8, it.sequence))
        })?;
        reindex(&mut self.errands, change, |it| it.has_errand().then_some((&it.peer.key.0, row)))?;
        reindex(&mut self.deadlines, change, |it| Some((it.deadline()?.0, row)))?;
        reindex(&mut self.changes, change, |it| Some(it.change))?;

        if let Some(record) = old {
            self.totals.count(record, u64::saturating_sub);
        }
        if let Some(record) = new {
            self.totals.count(record, u64::saturating_add);
            let has_work = record.is_queued() || record.has_errand();
            if has_work && !self.effects.peers.contains(&record.peer) {
                self.effects.peers.insert(record.peer.clone());
            }
        }
        Ok(())
    }
}

impl Totals {
    fn count(&mut self, record: &Record, apply: fn(u64, u64) -> u64) {
        let counts = &mut self.counts;
        self.kept_bytes = apply(self.kept_bytes, record.size);
        if record.is_pending() {
            counts.pending = apply(counts.pending, 1);
            counts.pending_bytes = apply(counts.pending_bytes, record.size);
            counts.urgent = apply(counts.urgent, (record.priority == Priority::Urgent).into());
        } else if let Some(shelf) = record.shelf() {
            counts.resting = apply(counts.resting, 1);
            counts.resting_bytes = apply(counts.resting_bytes, record.size);
            counts.chained = apply(counts.chained, (shelf == CHAINED_SHELF).into());
        }
        if record.is_queued() {
            counts.queued = apply(counts.queued, 1);
            counts.queued_bytes = apply(counts.queued_bytes, record.size);
            counts.throttled = apply(counts.throttled, record.hold.is_some().into());
        }
    }
}

fn reindex<'r, K: Key + 'static>(
    index: &mut Table<K, Row>,
    (row, old, new): (Row, Option<&'r Record>, Option<&'r Record>),
    key: impl Fn(&'r Record) -> Option<K::SelfType<'r>>,
) -> Outcome<()>
where
    K::SelfType<'r>: PartialEq,
{
    let (old, new) = (old.and_then(&key), new.and_then(&key));
    if old != new {
        old.map(|key| index.remove(key).map(drop)).transpose()?;
        new.map(|key| index.insert(key, row).map(drop)).transpose()?;
    }
    Ok(())
}

/// The rows that the first `limit` entries of an index lead to.
pub(super) fn rows<K: Key + 'static>(
    entries: redb::Range<K, Row>,
    limit: usize,
) -> Outcome<Vec<Row>> {
    entries.take(limit).map(|entry| Ok(entry?.1.value())).collect()
}

/// Decodes our own bookkeeping, without which nothing in the file can be trusted.
pub(super) fn stored<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    decode(bytes).map_err(|error| redb::Error::Corrupted(error.message).into())
}

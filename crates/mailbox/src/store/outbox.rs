//! Sent mail: signing it, choosing what to post, and believing receipts.

use std::collections::BTreeSet;

use amp_mesh_protocol::{
    Content, Envelope, Error, ErrorCode, Failure, Kind, Manifest, MessageId, Origin, Party, Post,
    Priority, Receipt, Signed, Status, limits, marks,
};
use redb::ReadableTable;

use super::record::{Direction, Peer, first_number};
use super::tables::{KeyBytes, Row, rows, stored};
use super::{Fault, Outcome, Quota, Transaction};
use crate::Draft;

/// A post, and what to cross off once it is answered.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub post: Post,
    withdrawals: Vec<Row>,
    reports: Vec<(Row, Status)>,
}

/// What has been left with a server for a peer, so that the next post goes on behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parked {
    next: [u64; 4],
    withdrawals: BTreeSet<Row>,
}

impl Dispatch {
    /// `earlier`, with this post added.
    pub fn parked(&self, mut earlier: Parked) -> Parked {
        earlier.withdrawals.extend(&self.withdrawals);
        let posted = self.post.envelopes.iter().filter(|_| self.withdrawals.is_empty());
        for envelope in posted.flat_map(Signed::unverified) {
            earlier.next[envelope.priority as usize] = envelope.sequence + 1;
        }
        earlier
    }

    /// Whether it does nothing but say that we are here.
    pub fn is_empty(&self) -> bool {
        self.post.envelopes.is_empty() && self.post.receipt.is_none()
    }
}

impl Transaction<'_> {
    /// The message that `draft` repeats, by its id or its idempotency key.
    pub fn repeated(&self, draft: &Draft, to: &Party) -> Outcome<Option<(MessageId, Status)>> {
        let by_key = match &draft.key {
            Some(key) => self.idempotency_keys.get((&to.key.0, key.as_str()))?,
            None => None,
        };
        let Some(row) = by_key.or(self.ids.get(&draft.id.0)?) else { return Ok(None) };
        let record = self.record(row.value())?;
        Ok(Some((record.id, record.status)))
    }

    /// Numbers, signs and queues a message whose content has been validated.
    pub fn send(&mut self, draft: Draft, to: &Party, quota: Quota) -> Outcome<(MessageId, Status)> {
        if let Some(first) = self.repeated(&draft, to)? {
            return Ok(first);
        }
        let counts = self.totals.counts;
        if counts.queued >= quota.messages || counts.queued_bytes >= quota.bytes {
            let message = format!("{} messages of yours are still unsent", counts.queued);
            let error = Error::new(ErrorCode::MailboxFull, message);
            return Err(error.hint("`amp log --state queued` lists them").into());
        }
        if let Some(earlier) = draft.replaces {
            self.withdraw(earlier)?;
        }
        // The person must be able to hear from an agent that has run away.
        let asks_team = to.address.name.is_team() && draft.content.kind == Kind::housekeeping();
        let is_free = draft.from_amp || to.address.name.is_me() || asks_team;
        let hold = if is_free { None } else { self.throttle() };
        let sent = self.enqueue(draft, to)?;
        if hold.is_some() {
            self.update(self.totals.last_row, |record| record.hold = record.hold.max(hold))?;
        }
        Ok(sent)
    }

    pub(super) fn enqueue(&mut self, draft: Draft, to: &Party) -> Outcome<(MessageId, Status)> {
        let key = draft.key.clone();
        if to.key == self.party().key {
            let note = self.seal(draft, to, 0);
            return self.insert_own(&note, Status::Stored, key).map(|()| (note.id, Status::Stored));
        }
        let mut peer = self.peer(to)?;
        let next = &mut peer.next_sent[draft.priority as usize];
        *next = first_number(self.opened_at).max(*next);
        let envelope = self.seal(draft, to, *next);
        *next += 1;
        self.save_peer(peer);
        self.insert_own(&envelope, Status::Queued, key)?;
        Ok((envelope.id, Status::Queued))
    }

    fn seal(&self, draft: Draft, to: &Party, sequence: u64) -> Envelope {
        let (origin, depth) = match &draft.relayed {
            Some(relayed) => (relayed.origin, relayed.depth),
            None if draft.from_amp => (Origin::System, None),
            None => (self.identity.origin, Some(self.next_depth(&draft, to))),
        };
        let depth = if draft.starts_chain { Some(0) } else { depth };
        let usual = || self.identity.door.as_ref().map(|door| door.source.clone());
        let source = match &draft.relayed {
            _ if origin != Origin::External => None,
            Some(relayed) => relayed.source.as_deref().cloned(),
            None => draft.source.or_else(usual),
        };
        let delay = draft.delay.unwrap_or_default();
        let held = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
        let mut extensions = draft.extensions;
        for (name, value) in [
            (marks::CHAIN, depth.filter(|_| origin != Origin::Person).map(|it| marks::encode(&it))),
            (marks::DELAY, (held > 0).then(|| marks::encode(&held))),
            (marks::SOURCE, source.map(|it| marks::encode(&it))),
            (marks::RELAY, draft.relayed.map(|it| marks::encode(&it.relay))),
        ] {
            extensions.remove(name);
            extensions.extend(value.map(|value| (name.into(), value)));
        }
        Envelope {
            id: draft.id,
            from: self.identity.party.clone(),
            to: to.clone(),
            origin,
            sent_at: self.now,
            expires_at: self.now + delay + draft.ttl.unwrap_or(limits::TTL),
            priority: draft.priority,
            sequence,
            thread: draft.thread.unwrap_or(draft.id),
            reply_to: draft.reply_to,
            quiet: draft.quiet,
            content: draft.content,
            extensions,
        }
    }

    /// Asks for a message back. The recipient decides, since it may have the message already.
    pub fn withdraw(&mut self, id: MessageId) -> Outcome<()> {
        let (row, record) = self.require(id)?;
        if record.peer.key == self.party().key {
            return self.give_back(row, &record);
        }
        if record.direction != Direction::Sent {
            let message = format!("only \"{}\" can withdraw {}", record.peer.address, id.short());
            return Err(Error::new(ErrorCode::NotAllowed, message).into());
        }
        self.update(row, |record| record.withdrawing = !record.status.is_settled())
    }

    /// Everybody that we had exchanged mail with before this transaction.
    pub fn correspondents(&self) -> Outcome<Vec<Party>> {
        self.peers.iter()?.map(|entry| Ok(stored::<Peer>(entry?.1.value())?.party)).collect()
    }

    /// The next post to `to`, with at most `limit` envelopes that are not `parked`.
    pub fn dispatch(&mut self, to: &Party, limit: usize, parked: &Parked) -> Outcome<Dispatch> {
        let (mut withdrawals, mut reports, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for row in self.errands_for(to)? {
            let record = self.record(row)?;
            if record.report_due {
                reports.push((row, record.status));
                entries.push((record.id, record.status));
            } else if !parked.withdrawals.contains(&row) {
                withdrawals.push(row);
            }
        }

        // Withdrawals travel alone and first, so a replacement never arrives before them.
        let withdrawing = !withdrawals.is_empty();
        let candidates =
            if withdrawing { withdrawals } else { self.runs_for(to, limit, parked.next)? };
        let (carried, envelopes) = self.load_batch(candidates)?;
        let withdrawals = if withdrawing { carried } else { Vec::new() };

        let Transaction { identity, now, .. } = *self;
        let withdrawn = withdrawals.iter().map(|&row| Ok(self.record(row)?.id));
        let floors = self.floors_for(to, [0; 4])?;
        let resumed =
            if parked.next == [0; 4] { [0; 4] } else { self.floors_for(to, parked.next)? };
        let manifest = Manifest {
            from: identity.party.clone(),
            to: to.key,
            floors,
            gaps: std::array::from_fn(|lane| (parked.next[lane], resumed[lane])),
            withdrawn: withdrawn.collect::<Outcome<_>>()?,
        };
        let receipt = (!entries.is_empty()).then(|| {
            let recipient = identity.party.key;
            let receipt = Receipt { recipient, sender: to.key, at: now, entries, full: false };
            Signed::new(&receipt, &identity.key)
        });
        let post = Post { manifest: Signed::new(&manifest, &identity.key), envelopes, receipt };
        Ok(Dispatch { post, withdrawals, reports })
    }

    fn errands_for(&self, to: &Party) -> Outcome<Vec<Row>> {
        rows(self.errands.range((&to.key.0, 0)..=(&to.key.0, Row::MAX))?, limits::BATCH_MESSAGES)
    }

    fn lane(&self, to: &Party, priority: Priority, from: u64) -> Outcome<Lane<'_>> {
        let (key, priority) = (&to.key.0, priority as u8);
        Ok(self.outbox.range((key, priority, from)..=(key, priority, u64::MAX))?)
    }

    /// From each priority, the queued mail up to the first gap or the first that its rate holds. What lies behind a gap waits for
    /// the next post, whose manifest tells the recipient to skip it.
    fn runs_for(&self, to: &Party, limit: usize, from: [u64; 4]) -> Outcome<Vec<Row>> {
        let mut run = Vec::new();
        for &priority in Priority::ALL {
            let mut expected = None;
            for entry in self.lane(to, priority, from[priority as usize])? {
                let (key, row) = entry?;
                let sequence = key.value().2;
                let is_held = || Outcome::Ok(self.record(row.value())?.hold.is_some());
                if run.len() == limit
                    || expected.is_some_and(|expected| expected != sequence)
                    || (self.totals.counts.throttled > 0 && is_held()?)
                {
                    break;
                }
                expected = Some(sequence + 1);
                run.push(row.value());
            }
        }
        Ok(run)
    }

    /// Per priority, the first number that is queued `from` there on, or else the next to be used.
    fn floors_for(&self, to: &Party, from: [u64; 4]) -> Outcome<[u64; 4]> {
        let mut floors = self.peer(to)?.next_sent;
        for &priority in Priority::ALL {
            if let Some(entry) = self.lane(to, priority, from[priority as usize])?.next() {
                floors[priority as usize] = entry?.0.value().2;
            }
        }
        Ok(floors)
    }

    fn load_batch(&mut self, candidates: Vec<Row>) -> Outcome<(Vec<Row>, Vec<Signed<Envelope>>)> {
        let (mut carried, mut envelopes, mut bytes) = (Vec::new(), Vec::new(), 0);
        for row in candidates {
            match self.signed(row) {
                Ok(signed) => {
                    bytes += signed.size();
                    carried.push(row);
                    envelopes.push(signed);
                }
                Err(Fault::Refused(_)) => self.advance(row, Status::Failed(Failure::Damaged))?,
                Err(storage) => return Err(storage),
            }
            if bytes >= limits::BATCH_BYTES {
                break;
            }
        }
        Ok((carried, envelopes))
    }

    /// After a refused signature: fails whatever in the post was damaged in our own file, so that
    /// it blocks nothing behind it.
    pub fn weed_out(&mut self, to: &Party) -> Outcome<()> {
        for row in self
            .runs_for(to, limits::BATCH_MESSAGES, [0; 4])?
            .into_iter()
            .chain(self.errands_for(to)?)
        {
            if self.record(row)?.direction == Direction::Sent {
                self.verified_or_failed(row)?;
            }
        }
        Ok(())
    }

    /// Takes in the verified answer to a post.
    pub fn answered(&mut self, dispatch: &Dispatch, receipt: &Receipt) -> Outcome<()> {
        self.apply_receipt(receipt)?;
        for &row in &dispatch.withdrawals {
            self.update_if_kept(row, |record| record.withdrawing = false)?;
        }
        self.reported(dispatch)
    }

    /// The receipts in a post need not be sent again.
    pub fn reported(&mut self, dispatch: &Dispatch) -> Outcome<()> {
        for &(row, reported) in &dispatch.reports {
            self.update_if_kept(row, |record| record.report_due &= record.status != reported)?;
        }
        Ok(())
    }

    /// A file that belongs to the message is lost or altered.
    pub fn fail_damaged(&mut self, id: MessageId) -> Outcome<()> {
        self.advance(self.require(id)?.0, Status::Failed(Failure::Damaged))
    }

    pub fn apply_receipt(&mut self, receipt: &Receipt) -> Outcome<()> {
        let mut previous = 0;
        for &(id, status) in &receipt.entries {
            // A mailbox may speak only of what we sent to it.
            if let Some((row, record)) = self.lookup_next(id, &mut previous)?
                && (record.direction, record.peer.key) == (Direction::Sent, receipt.recipient)
            {
                self.advance(row, status)?;
            }
        }
        Ok(())
    }

    /// Gives up on some of what is left for a mailbox that no longer exists. True if more is left.
    pub fn abandon(&mut self, to: &Party) -> Outcome<bool> {
        let left =
            [self.runs_for(to, limits::BATCH_MESSAGES, [0; 4])?, self.errands_for(to)?].concat();
        for &row in &left {
            if self.record(row)?.direction == Direction::Sent {
                self.advance(row, Status::Failed(Failure::Removed))?;
            }
            self.update(row, |record| record.report_due = false)?;
        }
        Ok(!left.is_empty())
    }

    /// Tells our own reader of mail that ended badly, in one quiet note that quotes no body.
    pub(super) fn announce_setbacks(&mut self) -> Outcome<()> {
        const LISTED: usize = 10;
        let setbacks = std::mem::take(&mut self.setbacks);
        let Some(first) = setbacks.first() else { return Ok(()) };
        let mut sentences: Vec<String> = (setbacks.iter().take(LISTED))
            .map(|it| {
                format!("Your message {} to {}: {}.", it.id.short(), it.peer.address, it.status)
            })
            .collect();
        if setbacks.len() > LISTED {
            sentences.push(format!("{} more were not delivered.", setbacks.len() - LISTED));
        }
        let content = Content { kind: Kind::system(), ..Content::text(sentences.join(" ")) };
        let draft = Draft::new(self.party().address.clone(), content);
        self.tell_reader(Draft { reply_to: Some(first.id), quiet: true, ..draft })
    }
}

type Lane<'a> = redb::Range<'a, (KeyBytes, u8, u64), Row>;

//! Sent mail: numbering, signing and queueing it, and taking it back.

use amp_mesh_protocol::{
    Content, Envelope, Kind, MessageId, Origin, Party, Status, err, limits, marks,
};
use redb::ReadableTable;

use super::record::{Direction, Hold, Record};
use super::{Outcome, Quota, Transaction};
use crate::Draft;

impl Transaction<'_> {
    /// Numbers, signs and queues a message whose content has been validated.
    pub fn send(
        &mut self,
        mut draft: Draft,
        to: &Party,
        quota: Quota,
    ) -> Outcome<(MessageId, Status)> {
        if let Some(first) = self.repeated(&draft, to)? {
            return Ok(first);
        }
        let counts = self.totals.counts;
        if counts.queued >= quota.messages || counts.queued_bytes >= quota.bytes {
            let error = err!(MailboxFull, "{} messages of yours are still unsent", counts.queued);
            return Err(error.hint("`amp log --state queued` lists them").into());
        }
        if let Some(earlier) = draft.replaces {
            self.withdraw(earlier)?;
        }
        // The person must be able to hear from an agent that has run away.
        let asks_team = to.address.name.is_team() && draft.content.kind == Kind::housekeeping();
        let is_free = draft.from_amp || to.address.name.is_me() || asks_team;
        let hold = if is_free { None } else { self.throttle() };
        // The recipient goes by the signed expiry, so the wait for the rate is added now.
        if let Some(Hold::Until(due)) = hold
            && (draft.ttl.is_none() || draft.has_usual_ttl)
        {
            let ttl = draft.ttl.unwrap_or(limits::TTL).saturating_add(due.since(self.now));
            (draft.ttl, draft.has_usual_ttl) = (Some(ttl.min(limits::LONGEST_TTL)), true);
        }
        let sent = self.enqueue(draft, to)?;
        if hold.is_some() {
            self.update(self.totals.last_row, |record| record.hold = record.hold.max(hold))?;
        }
        Ok(sent)
    }

    pub(super) fn enqueue(&mut self, draft: Draft, to: &Party) -> Outcome<(MessageId, Status)> {
        let (key, task_depth) = (draft.key.clone(), self.count_task(&draft, to));
        if to.key == self.party().key {
            let note = self.seal(draft, to, 0, task_depth);
            return self.insert_own(&note, Status::Stored, key).map(|()| (note.id, Status::Stored));
        }
        let mut peer = self.peer(to)?;
        let next = &mut peer.next_sent[draft.priority as usize];
        // A new or restored store must number its mail above the store that it replaces.
        *next = self.opened_at.as_micros().max(*next);
        let envelope = self.seal(draft, to, *next, task_depth);
        *next += 1;
        self.save_peer(peer);
        self.insert_own(&envelope, Status::Queued, key)?;
        Ok((envelope.id, Status::Queued))
    }

    fn seal(&self, draft: Draft, to: &Party, sequence: u64, task_depth: Option<u32>) -> Envelope {
        let (origin, depth) = match &draft.relayed {
            Some(relayed) => (relayed.origin, relayed.depth),
            None if draft.from_amp => (Origin::System, None),
            None => (self.identity.origin, Some(self.next_depth(&draft, to))),
        };
        let depth = if draft.starts_chain { Some(0) } else { depth };
        let usual = || self.identity.outsider.as_ref().map(|outsider| outsider.source.clone());
        let source = match &draft.relayed {
            _ if origin != Origin::External => None,
            Some(relayed) => relayed.source.as_deref().cloned(),
            None => draft.source.or_else(usual),
        };
        let delay = draft.delay.unwrap_or_default();
        let held = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
        // A person does not carry out a stale order, and may be away for weeks.
        let usual_ttl = if to.address.name.is_me() { limits::LONGEST_TTL } else { limits::TTL };
        let has_usual_ttl = draft.ttl.is_none() || draft.has_usual_ttl;
        let mut extensions = draft.extensions;
        extensions.remove(marks::USUAL_TTL);
        for (name, value) in [
            (marks::CHAIN, depth.filter(|_| origin != Origin::Person).map(|it| marks::encode(&it))),
            (marks::TASK_CHAIN, task_depth.map(|it| marks::encode(&it))),
            (marks::DELAY, (held > 0).then(|| marks::encode(&held))),
            (marks::SOURCE, source.map(|it| marks::encode(&it))),
            (marks::RELAY, draft.relayed.map(|it| marks::encode(&it.relay))),
        ] {
            extensions.remove(name);
            extensions.extend(value.map(|value| (name.into(), value)));
        }
        let mut envelope = Envelope {
            id: draft.id,
            from: self.identity.party.clone(),
            to: to.clone(),
            origin,
            sent_at: self.now,
            expires_at: self.now + delay + draft.ttl.unwrap_or(usual_ttl),
            priority: draft.priority,
            sequence,
            thread: draft.thread.unwrap_or(draft.id),
            reply_to: draft.reply_to,
            quiet: draft.quiet,
            content: draft.content,
            extensions,
        };
        if envelope.has_usual_ttl() != has_usual_ttl {
            envelope.extensions.insert(marks::USUAL_TTL.into(), marks::encode(&has_usual_ttl));
        }
        envelope
    }

    /// The message that `draft` repeats, by its id or its idempotency key.
    pub(crate) fn repeated(
        &self,
        draft: &Draft,
        to: &Party,
    ) -> Outcome<Option<(MessageId, Status)>> {
        let by_key = match &draft.key {
            Some(key) => self.idempotency_keys.get((&to.key.0, key.as_str()))?,
            None => None,
        };
        let Some(row) = by_key.or(self.ids.get(&draft.id.0)?) else { return Ok(None) };
        let record = self.record(row.value())?;
        Ok(Some((record.id, record.status)))
    }

    /// Asks for a message back. The recipient decides, since it may have the message already.
    pub fn withdraw(&mut self, id: MessageId) -> Outcome<()> {
        let (row, record) = self.require(id)?;
        if record.peer.key == self.party().key {
            return self.give_back(row, &record);
        }
        if record.direction != Direction::Sent {
            let sender = &record.peer.address;
            return Err(err!(NotAllowed, "only \"{sender}\" can withdraw {}", id.short()).into());
        }
        self.update(row, |record| record.withdrawing = !record.status.is_settled())
    }

    /// Tells our own reader of mail that ended badly, in one quiet note that quotes no body.
    pub(super) fn announce_setbacks(&mut self) -> Outcome<()> {
        const LISTED: usize = 10;
        let setbacks = std::mem::take(&mut self.setbacks);
        let Some(first) = setbacks.first() else { return Ok(()) };
        let sentence = |Record { id, peer, status, .. }: &Record| {
            format!("Your message {} to {}: {status}.", id.short(), peer.address)
        };
        let mut sentences = Vec::from_iter(setbacks.iter().take(LISTED).map(sentence));
        if setbacks.len() > LISTED {
            sentences.push(format!("{} more were not delivered.", setbacks.len() - LISTED));
        }
        let content = Content { kind: Kind::system(), ..Content::text(sentences.join(" ")) };
        let draft = Draft::new(self.party().address.clone(), content);
        self.tell_reader(Draft { reply_to: Some(first.id), quiet: true, ..draft })
    }
}

//! What a pattern of messages, such as tasks, gets from a mailbox: events, entries and alarms, all
//! in the commit of the mail that causes them.

use std::collections::HashSet;
use std::ops::Bound::{Excluded, Included};

use amp_mesh_protocol::{
    Envelope, MessageId, Nonce, Party, PublicKey, Status, Timestamp, err, limits,
};
use redb::ReadableTable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::record::{CHAINED_SHELF, QUIET_SHELF};
use super::tables::{Row, rows};
use super::{Fault, Outcome, Transaction};
use crate::brakes::Brake;
use crate::{Draft, Summary};

/// Rules that give some messages a meaning. An extension of the envelope marks those messages.
pub trait Pattern: Sync {
    /// The key of that extension, and the name that requests go by.
    fn name(&self) -> &'static str;

    /// A refusal or a panic is undone and logged. The mail itself is still committed.
    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()>;

    /// `None` leaves the client waiting, and the request is made again after the next commit.
    fn answer(&self, store: &mut Transaction, request: &Value) -> Outcome<Option<Value>>;

    /// The mailboxes that the pattern waits to hear from. It is told when they are removed.
    fn awaited(&self, _: &Transaction) -> Outcome<Vec<Party>> {
        Ok(Vec::new())
    }
}

pub type Patterns = &'static [&'static dyn Pattern];

/// What a pattern is told. `Sent`, `Received` and `Moved` are only for messages with an extension.
#[derive(Debug)]
pub enum Event {
    Sent(Envelope),
    /// The status says whether the message expired or was withdrawn on the way.
    Received(Envelope, Status),
    /// A sent or received message has a new status.
    Moved(MessageId, Status),
    /// An agent has sent an ordinary message in its own words.
    Wrote(MessageId),
    /// An agent has fetched these messages, or is about to be shown them under this claim.
    Shown(Vec<MessageId>, Option<Nonce>),
    /// The time of [`Transaction::set_alarm`] has come.
    Alarm(MessageId),
    /// What had ended before this time may be forgotten.
    Prune(Timestamp),
    /// The mailbox is about to be deleted.
    Removal,
    /// These mailboxes of other hosts were removed, or their hosts revoked. The event may repeat.
    Gone(HashSet<PublicKey>),
}

impl Transaction<'_> {
    /// Adjusts the count of open questions to a person: 1 for a new one, -1 for one that ended.
    pub fn count_asking(&mut self, change: i64) {
        let asking = &mut self.totals.counts.asking;
        (*asking, self.effects.wrote) = (asking.saturating_add_signed(change), true);
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whose mailbox this is.
    pub fn party(&self) -> &Party {
        &self.identity.party
    }

    pub fn entry<T: DeserializeOwned>(&self, book: &str, id: MessageId) -> Outcome<Option<T>> {
        self.entries.get((book, &id.0))?.map(|bytes| parse(bytes.value())).transpose()
    }

    /// Up to `limit` entries of a book, in the order of their ids.
    pub fn entries<T: DeserializeOwned>(
        &self,
        book: &str,
        after: Option<MessageId>,
        limit: usize,
    ) -> Outcome<Vec<T>> {
        let start = after.as_ref().map_or(Included((book, &[0; 16])), |id| Excluded((book, &id.0)));
        let entries = self.entries.range((start, Included((book, &[u8::MAX; 16]))))?;
        entries.take(limit).map(|entry| parse(entry?.1.value())).collect()
    }

    pub fn count_entries(&self, book: &str) -> Outcome<usize> {
        Ok(self.entries.range((book, &[0; 16])..=(book, &[u8::MAX; 16]))?.count())
    }

    /// Entries are JSON, so that a later version can add to them.
    pub fn put_entry(&mut self, book: &str, id: MessageId, value: &impl Serialize) -> Outcome<()> {
        let bytes = serde_json::to_vec(value).map_err(unreadable)?;
        (self.effects.wrote, self.effects.entries_changed) = (true, true);
        self.entries.insert((book, &id.0), &*bytes)
    }

    pub fn remove_entry(&mut self, book: &str, id: MessageId) -> Outcome<()> {
        if self.entries.remove((book, &id.0))? {
            (self.effects.wrote, self.effects.entries_changed) = (true, true);
        }
        Ok(())
    }

    pub fn set_alarm(&mut self, at: Timestamp, id: MessageId) -> Outcome<()> {
        self.effects.wrote = true;
        self.alarms.insert((at.0, &id.0), ())
    }

    /// Sends a message regardless of the quota, since what a pattern owes its peer must go out.
    pub fn post(&mut self, draft: Draft, to: &Party) -> Outcome<()> {
        draft.content.validate()?;
        match self.repeated(&draft, to)? {
            Some(_) => Ok(()),
            None => self.enqueue(draft, to).map(drop),
        }
    }

    /// Puts amp's own words into this mailbox's inbox, once for each key.
    pub fn tell_reader(&mut self, draft: Draft) -> Outcome<()> {
        let us = &self.identity.party;
        if self.repeated(&draft, us)?.is_some() {
            return Ok(());
        }
        self.enqueue(Draft { from_amp: true, ..draft }, us).map(drop)
    }

    /// Whether the reader may have seen a received message, proven or not.
    pub fn was_shown(&self, id: MessageId) -> Outcome<bool> {
        Ok(self.lookup(id)?.is_none_or(|(_, record)| {
            record.claimed || matches!(record.status, Status::Delivered(_) | Status::Uncertain)
        }))
    }

    /// When the reader began to be shown a received message, unless that has come to nothing.
    pub fn shown_at(&self, id: MessageId) -> Outcome<Option<Timestamp>> {
        let Some((_, record)) = self.lookup(id)? else { return Ok(None) };
        Ok(self.was_shown(id)?.then(|| record.claimed_at.unwrap_or(record.updated_at)))
    }

    /// Whether this mailbox's rate holds back a message that it has sent.
    pub fn is_throttled(&self, id: MessageId) -> Outcome<bool> {
        Ok(self.lookup(id)?.is_some_and(|(_, it)| it.is_queued() && it.hold.is_some()))
    }

    /// Whether the chain brake keeps a received message from the reader.
    pub fn is_held_as_a_loop(&self, id: MessageId) -> Outcome<bool> {
        Ok(self.lookup(id)?.is_some_and(|(_, record)| record.shelf() == Some(CHAINED_SHELF)))
    }

    /// Ends a received message that is no longer worth showing.
    pub fn discard(&mut self, id: MessageId) -> Outcome<()> {
        match self.lookup(id)? {
            Some((_, record)) if record.shelf().is_some() && record.status == Status::Uncertain => {
                self.pointed_out(&[id])
            }
            Some((row, record)) => self.give_back(row, &record),
            None => Ok(()),
        }
    }

    /// The reader evidently has a received message, so it need not be shown any more.
    ///
    /// This fails if the chain brake holds the message, or a loop could report on unseen tasks.
    pub fn take_as_read(&mut self, id: MessageId) -> Outcome<()> {
        if self.is_held_as_a_loop(id)? {
            return Err(Brake::Chain.refusal(&self.party().address).into());
        }
        if self.was_shown(id)? { Ok(()) } else { self.fetched(id).map(drop) }
    }

    /// Decides anew whether a waiting message starts a turn.
    pub fn set_quiet(&mut self, id: MessageId, quiet: bool) -> Outcome<()> {
        let Some((row, _)) = self.lookup(id)? else { return Ok(()) };
        self.update(row, |record| record.quiet = quiet)
    }

    /// The first few of each priority that have arrived since message `id`, and still wait.
    pub fn waiting_since(&self, id: MessageId) -> Outcome<Vec<Summary>> {
        const PER_PRIORITY: usize = 32;
        let since = self.lookup(id)?.map_or(0, |(row, _)| row);
        let mut waiting = Vec::new();
        for shelf in 0..QUIET_SHELF {
            let later = self.inbox.range((shelf, since)..=(shelf, Row::MAX))?;
            waiting.extend(rows(later, PER_PRIORITY)?);
        }
        self.summaries(&waiting)
    }

    pub(crate) fn ask_pattern(&mut self, name: &str, request: &Value) -> Outcome<Option<Value>> {
        let Some(pattern) = self.patterns.iter().find(|pattern| pattern.name() == name) else {
            let error = err!(Unsupported, "no pattern is named {name:?}");
            return Err(error.hint("the mailbox's owner may be an older amp; restart it").into());
        };
        pattern.answer(self, request)
    }

    pub(super) fn ring_alarms(&mut self) -> Outcome<()> {
        let due = self.alarms.range(..=(self.now.0, &[u8::MAX; 16]))?.take(limits::BATCH_MESSAGES);
        let due: Vec<(u64, [u8; 16])> = due
            .map(|entry| entry.map(|(key, _)| (key.value().0, *key.value().1)))
            .collect::<Result<_, _>>()?;
        for (at, id) in due {
            self.effects.wrote = true;
            self.alarms.remove((at, &id))?;
            self.events.push_back(Event::Alarm(MessageId(id)));
        }
        Ok(())
    }

    /// Passes each event to the patterns, including the events that they cause in turn.
    pub(crate) fn follow_events(&mut self) -> Outcome<()> {
        while let Some(event) = self.events.pop_front() {
            for pattern in self.patterns {
                match self.atomically(|store| pattern.on_event(store, &event)) {
                    Err(Fault::Refused(error)) => {
                        tracing::warn!(pattern = pattern.name(), %error, "an event was not followed");
                    }
                    other => other?,
                }
            }
        }
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    serde_json::from_slice(bytes).map_err(unreadable)
}

fn unreadable(cause: serde_json::Error) -> Fault {
    err!(Damaged, "an entry of the ledger makes no sense: {cause}").into()
}

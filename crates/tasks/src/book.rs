//! The entries of one kind in a mailbox's ledger.

use std::marker::PhantomData;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, err};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Book<T>(&'static str, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Book<T> {
    pub const fn named(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn get(&self, store: &Transaction, id: MessageId) -> Outcome<Option<T>> {
        store.entry(self.0, id)
    }

    /// Up to `limit` entries, by id.
    pub fn page(
        &self,
        store: &Transaction,
        after: Option<MessageId>,
        limit: usize,
    ) -> Outcome<Vec<T>> {
        store.entries(self.0, after, limit)
    }

    pub fn all(&self, store: &Transaction) -> Outcome<Vec<T>> {
        self.page(store, None, usize::MAX)
    }

    pub fn count(&self, store: &Transaction) -> Outcome<usize> {
        store.count_entries(self.0)
    }

    pub fn put(&self, store: &mut Transaction, id: MessageId, entry: &T) -> Outcome<()> {
        store.put_entry(self.0, id, entry)
    }

    /// As [`put`](Self::put), but a new entry is refused past `limit`.
    pub fn put_within(
        &self,
        store: &mut Transaction,
        id: MessageId,
        entry: &T,
        limit: usize,
        what: &str,
    ) -> Outcome<()> {
        self.check_room(store, self.get(store, id)?.is_none().into(), limit, what)?;
        self.put(store, id, entry)
    }

    pub fn remove(&self, store: &mut Transaction, id: MessageId) -> Outcome<()> {
        store.remove_entry(self.0, id)
    }

    /// Refuses unless the book has room for `more` entries within `limit`.
    pub fn check_room(
        &self,
        store: &Transaction,
        more: usize,
        limit: usize,
        what: &str,
    ) -> Outcome<()> {
        if self.count(store)? + more <= limit {
            return Ok(());
        }
        let error = err!(TooLarge, "a team has {limit} {what} at most");
        Err(error.hint("remove some, or wait for them to end").into())
    }
}

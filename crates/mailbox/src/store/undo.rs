//! Takes back one operation, and keeps the others that share its transaction.
//!
//! redb can return only to the start of a transaction. So each table remembers what its writes have
//! replaced, and writes that back.

use std::borrow::Borrow;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::{Key, TableDefinition, Value, WriteTransaction};

use super::{Effects, Fault, Outcome, Transaction};
use crate::panics::bug;

/// A redb table whose writes can be undone.
pub(super) struct Table<'t, K: Key + 'static, V: Value + 'static> {
    inner: redb::Table<'t, K, V>,
    /// For each write, its key and the value that was there before.
    replaced: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// A write has begun and not ended, so nothing may be committed.
    is_torn: bool,
}

impl<'t, K: Key + 'static, V: Value + 'static> Table<'t, K, V> {
    pub(super) fn open(transaction: &'t WriteTransaction, name: &str) -> Outcome<Self> {
        let inner = transaction.open_table(TableDefinition::new(name))?;
        Ok(Self { inner, replaced: Vec::new(), is_torn: false })
    }

    pub(super) fn insert<'k, 'v>(
        &mut self,
        key: impl Borrow<K::SelfType<'k>>,
        value: impl Borrow<V::SelfType<'v>>,
    ) -> Outcome<()> {
        let key_bytes = bytes::<K>(key.borrow());
        self.is_torn = true;
        let old = self.inner.insert(key, value)?.map(|old| bytes::<V>(&old.value()));
        self.is_torn = false;
        self.replaced.push((key_bytes, old));
        Ok(())
    }

    /// Returns whether the key was there.
    pub(super) fn remove<'k>(&mut self, key: impl Borrow<K::SelfType<'k>>) -> Outcome<bool> {
        let key_bytes = bytes::<K>(key.borrow());
        self.is_torn = true;
        let old = self.inner.remove(key)?.map(|old| bytes::<V>(&old.value()));
        self.is_torn = false;
        let was_there = old.is_some();
        self.replaced.extend(was_there.then_some((key_bytes, old)));
        Ok(was_there)
    }
}

fn bytes<T: Value + 'static>(value: &T::SelfType<'_>) -> Vec<u8> {
    T::as_bytes(value).as_ref().to_vec()
}

/// There is no `DerefMut`, so no write can go unrecorded.
impl<'t, K: Key + 'static, V: Value + 'static> Deref for Table<'t, K, V> {
    type Target = redb::Table<'t, K, V>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

pub(super) trait Undo {
    fn writes(&self) -> usize;
    /// Undoes all but the first so many writes.
    fn keep(&mut self, writes: usize) -> Outcome<()>;
}

impl<K: Key + 'static, V: Value + 'static> Undo for Table<'_, K, V> {
    fn writes(&self) -> usize {
        self.replaced.len()
    }

    fn keep(&mut self, writes: usize) -> Outcome<()> {
        if self.is_torn {
            return Err(redb::Error::Corrupted("its pages make no sense".into()).into());
        }
        for (key, old) in self.replaced.drain(writes..).rev() {
            match old {
                Some(old) => drop(self.inner.insert(K::from_bytes(&key), V::from_bytes(&old))?),
                None => drop(self.inner.remove(K::from_bytes(&key))?),
            }
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Runs `work`. If that is refused or panics, the transaction is as it was before, and goes on.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let writes = self.tables().map(|table| table.writes());
        let (totals, task_chain) = (self.totals, self.task_chain);
        let (setbacks, peer_writes) = (self.setbacks.len(), self.replaced_peers.len());
        let Effects { wrote, entries_changed, compact, .. } = self.effects;
        // Set earlier events aside. If `work` handled them and was then undone, they would be lost.
        let mut events = std::mem::take(&mut self.events);

        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|_| {
            self.effects.panicked = true;
            Err(bug().into())
        });

        if matches!(outcome, Err(Fault::Refused(_))) {
            for (table, writes) in self.tables().into_iter().zip(writes) {
                table.keep(writes)?;
            }
            for (key, old) in self.replaced_peers.drain(peer_writes..).rev() {
                self.changed_peers.remove(&key);
                self.changed_peers.extend(old.map(|peer| (key, peer)));
            }
            (self.totals, self.task_chain) = (totals, task_chain);
            self.setbacks.truncate(setbacks);
            self.effects.wrote = wrote;
            self.effects.entries_changed = entries_changed;
            self.effects.compact = compact;
        } else {
            events.append(&mut self.events);
        }
        self.events = events;
        outcome
    }
}

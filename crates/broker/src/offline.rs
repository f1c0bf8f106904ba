//! The log, read straight from the files, for when the disk takes no writes.

use std::collections::HashSet;

use amp_mesh_host::{Directory, Home};
use amp_mesh_mailbox::store::Store;
use amp_mesh_mailbox::{Mailbox, Summary};
use amp_mesh_protocol::{Error, IdPrefix, MessageId, Name, Result, Timestamp};

use crate::Filter;
use crate::index::Index;

/// The broker's index, brought up to date in memory.
pub struct Log {
    index: Index,
    hits: Option<HashSet<MessageId>>,
    /// Why some mailboxes are left out.
    pub problems: Vec<Error>,
}

impl Log {
    /// With `search`, the log lists only the mail that mentions that text.
    pub fn read(home: &Home, search: Option<&str>) -> Result<Self> {
        let index = Index::snapshot(home.index());
        let mut log = Self { index, hits: search.map(|_| HashSet::new()), problems: Vec::new() };
        for name in Directory(home).list()? {
            let problem = log.add(home, &name, search).err();
            log.problems.extend(problem);
        }
        Ok(log)
    }

    fn add(&mut self, home: &Home, name: &Name, search: Option<&str>) -> Result<()> {
        let (key, now) = (Directory(home).card(name)?.key, Timestamp::now());
        let store = Mailbox::snapshot(home, name)?;
        loop {
            let since = self.index.with(|index| index.cursor(key))?;
            let (changes, _) = store.transact(now, |store| store.changes(since))?;
            self.index.with(|index| index.apply(key, since, &changes, now))?;
            if !changes.more {
                break;
            }
        }
        match (&mut self.hits, search) {
            (Some(hits), Some(text)) => mentioning(&store, text).map(|ids| hits.extend(ids)),
            _ => Ok(()),
        }
    }

    /// The one message whose id starts with `prefix`.
    pub fn find(&mut self, prefix: &IdPrefix) -> Result<Summary> {
        let mut found = self.index.with(|index| index.find(prefix))?;
        prefix.choose(&Vec::from_iter(found.iter().map(|message| message.id)))?;
        Ok(found.swap_remove(0))
    }

    /// Shows the messages that pass `filter`, or only the `last` of them, oldest first.
    pub fn list(&mut self, filter: &Filter, last: Option<usize>, show: fn(&Summary)) -> Result<()> {
        let mut next = Some(None);
        while let Some(after) = next {
            let page =
                self.index.with(|index| index.log(filter, self.hits.as_ref(), last, after))?;
            page.items.iter().for_each(show);
            next = page.next.map(Some);
        }
        Ok(())
    }
}

fn mentioning(store: &Store, text: &str) -> Result<Vec<MessageId>> {
    let (mut hits, mut next) = (Vec::new(), Some(0));
    while let Some(after) = next {
        let (page, _) = store.transact(Timestamp::now(), |store| store.search(text, after))?;
        hits.extend(page.items);
        next = page.next;
    }
    Ok(hits)
}

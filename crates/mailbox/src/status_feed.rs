//! The status of every mailbox of this host. The broker follows them only while a client asks.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_host::{Directory, Home};
use amp_mesh_protocol::{Address, AgentState, Name, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::{Client, Overview, Presence};

/// A mailbox that has changed is asked again after this long, which bounds the cost of a burst.
const PACE: Duration = Duration::from_millis(20);

/// How long a mailbox may have no owner, as during a handover, before its state is `unknown`.
const OWNERLESS: Duration = Duration::from_secs(1);

/// The first answer waits this long for every mailbox.
const GATHER: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: Name,
    /// False for the person's mailbox, the team's and a gateway's.
    pub is_agent: bool,
    pub parent: Option<Address>,
    #[serde(rename = "standing")]
    pub overview: Overview,
}

/// What has changed after some earlier update.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusUpdate {
    pub number: u64,
    /// `entries` lists every mailbox, so any that is missing has been removed.
    pub complete: bool,
    pub entries: Vec<Entry>,
}

pub struct StatusFeed {
    home: Home,
    /// Has one receiver for each client that is waiting.
    register: watch::Sender<Register>,
    asked: Notify,
    directory_changed: Notify,
}

#[derive(Default)]
struct Register {
    /// Each entry, with the number of its latest change.
    entries: BTreeMap<Name, (u64, Entry)>,
    number: u64,
    /// A client whose last update has a lower number may have missed a removal.
    complete_from: u64,
    is_ready: bool,
}

impl Register {
    /// Numbers start at the time, so that they go on above those of an earlier broker.
    fn new(now: Timestamp) -> Self {
        let number = now.as_micros();
        Self { number, complete_from: number, ..Self::default() }
    }

    fn put(&mut self, entry: Entry) -> bool {
        let is_news = self.entries.get(&entry.name).is_none_or(|(_, known)| *known != entry);
        if is_news {
            self.number += 1;
            self.entries.insert(entry.name.clone(), (self.number, entry));
        }
        is_news
    }

    fn keep_only(&mut self, names: &[Name]) -> bool {
        let is_news = self.entries.extract_if(.., |name, _| !names.contains(name)).count() > 0;
        if is_news {
            self.number += 1;
            self.complete_from = self.number;
        }
        is_news
    }

    fn status_update(&self, after: u64) -> StatusUpdate {
        let complete = !(self.complete_from..=self.number).contains(&after);
        let changed = self.entries.values().filter(|(number, _)| complete || *number > after);
        let entries = changed.map(|it| it.1.clone()).collect();
        StatusUpdate { number: self.number, complete, entries }
    }
}

impl StatusFeed {
    /// A wait is answered after this long even without news, so that a dead link shows.
    pub const HEARTBEAT: Duration = Duration::from_secs(4);

    pub fn new(home: &Home) -> Arc<Self> {
        let (register, asked, directory_changed) = Default::default();
        Arc::new(Self { home: home.clone(), register, asked, directory_changed })
    }

    pub fn on_directory_change(&self) {
        self.directory_changed.notify_one();
    }

    /// What has changed `after` the update of that number, or everything for zero.
    pub async fn status_update(&self, after: u64, patience: Duration) -> StatusUpdate {
        let mut register = self.register.subscribe();
        self.asked.notify_one();
        let _ = register.wait_for(|it| it.is_ready).await;
        let _ = timeout(patience, register.wait_for(|it| it.number != after)).await;
        self.register.borrow().status_update(after)
    }

    pub async fn run(self: Arc<Self>) -> Infallible {
        loop {
            while self.register.is_closed() {
                self.asked.notified().await;
            }
            self.register.send_replace(Register::new(Timestamp::now()));
            tokio::select! {
                never = self.clone().follow_all() => match never {},
                () = self.until_unused() => {}
            }
            self.register.send_replace(Register::default());
        }
    }

    async fn until_unused(&self) {
        while timeout(2 * Self::HEARTBEAT, self.asked.notified()).await.is_ok()
            || !self.register.is_closed()
        {}
    }

    async fn follow_all(self: Arc<Self>) -> Infallible {
        let (mut followers, mut following) = (JoinSet::new(), BTreeMap::<_, AbortHandle>::new());
        loop {
            let Ok(names) = Directory(&self.home).list() else {
                sleep(OWNERLESS).await;
                continue;
            };
            following.extract_if(.., |name, _| !names.contains(name)).for_each(|it| it.1.abort());
            while followers.try_join_next().is_some() {}
            self.register.send_if_modified(|register| register.keep_only(&names));
            for name in &names {
                let start = || followers.spawn(self.clone().follow(name.clone()));
                following.entry(name.clone()).or_insert_with(start);
            }
            if !self.register.borrow().is_ready {
                let mut register = self.register.subscribe();
                let all_answered = register.wait_for(|it| it.entries.len() >= names.len());
                let _ = timeout(GATHER, all_answered).await;
                self.register.send_modify(|register| register.is_ready = true);
            }
            self.directory_changed.notified().await;
        }
    }

    async fn follow(self: Arc<Self>, name: Name) -> Infallible {
        let (mut client, mut known) = (Client::impatient(&self.home, &name), None);
        let mut lost = None;
        loop {
            let mut pause = PACE;
            match client.overview(known.take()).await {
                Ok(overview) => {
                    self.put(&name, overview.clone());
                    (known, lost) = (Some(overview), None);
                }
                Err(error) => {
                    let (at, since) = *lost.get_or_insert((Instant::now(), Timestamp::now()));
                    if at.elapsed() > OWNERLESS {
                        let advice = "amp keeps trying; `amp doctor` checks".into();
                        let presence = Presence::new(AgentState::Unknown, error.message, advice);
                        self.put(&name, Overview::of(presence, since));
                        pause = OWNERLESS / 2;
                    }
                }
            }
            sleep(pause).await;
        }
    }

    fn put(&self, name: &Name, overview: Overview) {
        let directory = Directory(&self.home);
        let card = directory.card(name).ok();
        let is_agent = card.as_ref().map_or(name.is_agent(), |card| card.is_agent());
        // The key is checked too, since another agent may have taken the parent's name.
        let parent = card.and_then(|card| directory.recognise(&card.lineage?.parent?).ok());
        let parent = parent.map(|card| card.party().address);
        let entry = Entry { name: name.clone(), is_agent, parent, overview };
        self.register.send_if_modified(|register| register.put(entry));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, state: AgentState) -> Entry {
        let overview =
            Overview::of(Presence::new(state, String::new(), String::new()), Timestamp(0));
        Entry { name: name.parse().unwrap(), is_agent: true, parent: None, overview }
    }

    #[test]
    fn a_roll_has_only_the_changes_unless_its_asker_may_have_missed_a_removal() {
        let mut register = Register::new(Timestamp(5));
        let shape =
            |status_update: StatusUpdate| (status_update.complete, status_update.entries.len());
        assert!(["a", "b", "c"].iter().all(|name| register.put(entry(name, AgentState::Idle))));
        let first = register.status_update(0);
        assert!(!register.put(entry("a", AgentState::Idle)));
        assert!(register.put(entry("b", AgentState::Busy)));
        assert_eq!(register.status_update(first.number).entries, [entry("b", AgentState::Busy)]);
        assert_eq!(shape(register.status_update(register.number)), (false, 0));
        // From a broker whose clock was ahead.
        assert_eq!(shape(register.status_update(u64::MAX)), (true, 3));
        let before = register.number;
        assert!(register.keep_only(&["a".parse().unwrap()]));
        assert_eq!((shape(first), shape(register.status_update(before))), ((true, 3), (true, 1)));
    }
}

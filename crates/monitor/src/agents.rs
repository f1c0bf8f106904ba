//! The agents of every host, and which of them need a person.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_mailbox::census::{Census, Entry, Roll};
use amp_mesh_mailbox::host::{Directory, Home, Roster, daemon};
use amp_mesh_mailbox::{Presence, Standing};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, AgentState, Error, Name, Result, Timestamp};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use crate::monitor::Outlet;
use crate::{Event, RETRY_PAUSE, call, within};

/// Changes that come this close together travel in one roll.
const PACE: Duration = Duration::from_millis(15);

/// A host that misses its heartbeat by this much does not answer.
const LATE: Duration = Duration::from_secs(4);

/// How soon a host that has joined or left is noticed.
const ROSTER_CHECK: Duration = Duration::from_secs(2);

/// Of one host's agents, whatever it claims to have.
const MOST: usize = 2000;

/// How long one question waits for another host.
const GLANCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    pub address: Address,
    pub parent: Option<Address>,
    pub standing: Standing,
    /// Its host's broker does not answer, so this is what was last known.
    pub stale: bool,
}

/// Why an agent gets no further without a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Blocked,
    /// A brake that the person did not set holds its mail.
    Held,
    Exited,
    /// It has given a person a task, or waits for approval.
    Answer,
    /// Mail waits behind a draft.
    Draft,
    /// Mail waits on a screen that no rule knows.
    Unknown,
}

impl Agent {
    pub fn need(&self) -> Option<Need> {
        let Standing { state, brake, pending, asking, .. } = self.standing;
        match state {
            _ if self.stale => None,
            AgentState::Blocked => Some(Need::Blocked),
            AgentState::Exited => Some(Need::Exited),
            _ if matches!(brake, Some(Brake::Turns | Brake::Chain)) => Some(Need::Held),
            _ if asking > 0 => Some(Need::Answer),
            AgentState::Draft if pending > 0 => Some(Need::Draft),
            AgentState::Unknown if pending > 0 => Some(Need::Unknown),
            _ => None,
        }
    }

    fn as_last_known(&self) -> Self {
        Self { stale: true, ..self.clone() }
    }

    /// An entry as it reads on this host. `host` is whose it is.
    fn of(
        home: &Home,
        host: Option<&Name>,
        Entry { name, parent, mut standing, .. }: Entry,
    ) -> Self {
        let is_otherwise_fine = !matches!(standing.state, AgentState::Blocked | AgentState::Exited);
        if standing.asking > 0 && is_otherwise_fine {
            standing.rule = "it waits for a person's approval or answer".into();
            standing.advice = "`amp inbox` lists what it asks".into();
        }
        if let Some(host) = host {
            standing.advice = format!("on {host}, {}", standing.advice);
            standing.since = standing.since.shifted(-skew_of(home, host));
        }
        let parent = parent.map(|parent| localise(home, host, &parent));
        Self { address: Address { name, host: host.cloned() }, parent, standing, stale: false }
    }
}

/// An address that `host` has given, as it reads here.
pub(crate) fn localise(home: &Home, host: Option<&Name>, address: &Address) -> Address {
    let given =
        Address { name: address.name.clone(), host: address.host.as_ref().or(host).cloned() };
    Address { host: Directory(home).other_host(&given).unwrap_or(given.host.clone()), ..given }
}

/// How many milliseconds its clock is ahead of ours.
pub(crate) fn skew_of(home: &Home, host: &Name) -> i64 {
    Roster::load(home).ok().flatten().and_then(|it| Some(it.host(host).ok()?.skew)).unwrap_or(0)
}

/// What has been told of one host's agents.
#[derive(Default)]
struct Told(BTreeMap<Address, Agent>);

impl Told {
    /// With `complete`, any agent that is not among these is gone.
    fn update(&mut self, agents: Vec<Agent>, complete: bool) -> Vec<Event> {
        let agents = BTreeMap::from_iter(agents.into_iter().map(|it| (it.address.clone(), it)));
        let gone = self.0.extract_if(.., |address, _| complete && !agents.contains_key(address));
        let mut events = Vec::from_iter(gone.map(|(address, _)| Event::Removed(address)));
        for (address, agent) in agents {
            if self.0.len() >= MOST && !self.0.contains_key(&address) {
                continue;
            }
            if self.0.insert(address, agent.clone()).as_ref() != Some(&agent) {
                events.push(Event::Agent(Box::new(agent)));
            }
        }
        events
    }

    /// For a host that does not answer: the agents in its record, as far as they were seen.
    fn stale(&self, home: &Home, host: &Name, cause: &Error) -> Vec<Agent> {
        let roster = Roster::load(home).ok().flatten();
        let cards = roster.iter().flat_map(|it| it.host(host)).flat_map(|it| &it.agents);
        let stale = |address: Address| match self.0.get(&address) {
            Some(seen) => seen.as_last_known(),
            None => {
                let advice = "`amp mesh ls` shows the routes".into();
                let presence = Presence::new(AgentState::Unknown, cause.message.clone(), advice);
                let standing = Standing::of(presence, Timestamp::now());
                Agent { address, parent: None, standing, stale: true }
            }
        };
        cards.filter(|card| card.is_agent()).map(|card| stale(card.party().address)).collect()
    }
}

fn agents_in(home: &Home, host: Option<&Name>, entries: Vec<Entry>) -> Vec<Agent> {
    entries.into_iter().filter(|it| it.is_agent).map(|it| Agent::of(home, host, it)).collect()
}

fn other_hosts(home: &Home) -> Vec<Name> {
    let roster = Roster::load(home).ok().flatten();
    roster.iter().flat_map(|roster| &roster.hosts).map(|host| host.name.clone()).collect()
}

/// The agents of every host, and how many messages wait for the person. It starts no broker.
pub async fn glance(home: &Home) -> Result<(Vec<Agent>, u64)> {
    let ask = async |host: Name| match within(GLANCE, call(home, &host, Call::Census { after: 0 }))
        .await
    {
        Ok(Roll { entries, .. }) => agents_in(home, Some(&host), entries),
        Err(error) => Told::default().stale(home, &host, &error),
    };
    let mut broker = BrokerClient::impatient(home);
    let (here, abroad) =
        tokio::join!(broker.census(0), join_all(other_hosts(home).into_iter().map(ask)));
    let entries = here?.entries;
    let unread = entries.iter().find(|it| it.name.is_me()).map_or(0, |it| it.standing.pending);
    Ok(([agents_in(home, None, entries), abroad.concat()].concat(), unread))
}

/// This is also what notices that the broker is lost, and brings it back.
pub(crate) async fn follow_here(home: Home, outlet: Outlet) -> Infallible {
    let (mut broker, mut told) = (BrokerClient::impatient(&home), Told::default());
    let (mut after, mut is_live, mut unread) = (0, None, None);
    loop {
        let roll = within(Census::HEARTBEAT + LATE, broker.census(after)).await;
        let mut events;
        after = roll.as_ref().map_or(0, |roll| roll.number);
        let answered = roll.is_ok();
        if let Ok(Roll { entries, complete, .. }) = roll {
            let person = entries.iter().find(|it| it.name.is_me()).map(|it| it.standing.pending);
            events = told.update(agents_in(&home, None, entries), complete);
            events.extend(person.filter(|it| unread.replace(*it) != Some(*it)).map(Event::Unread));
        } else {
            events = told.update(told.0.values().map(Agent::as_last_known).collect(), true);
        }
        events
            .extend((is_live.replace(answered) != Some(answered)).then_some(Event::Link(answered)));
        outlet.send(events).await;
        if answered {
            sleep(PACE).await;
        } else {
            sleep(RETRY_PAUSE).await;
            let _ = daemon::reach_broker(&home).await;
        }
    }
}

pub(crate) async fn follow_abroad(home: Home, outlet: Outlet) -> Infallible {
    let (mut followers, mut following) = (JoinSet::new(), BTreeMap::<_, AbortHandle>::new());
    loop {
        while followers.try_join_next().is_some() {}
        following.retain(|_, follower| !follower.is_finished());
        for host in other_hosts(&home) {
            let start = || followers.spawn(follow_host(home.clone(), host.clone(), outlet.clone()));
            following.entry(host.clone()).or_insert_with(start);
        }
        sleep(ROSTER_CHECK).await;
    }
}

/// Until the mesh has no host of that name.
async fn follow_host(home: Home, host: Name, outlet: Outlet) {
    let (mut told, mut after) = (Told::default(), 0);
    while other_hosts(&home).contains(&host) {
        let patience = if after == 0 { LATE } else { Census::HEARTBEAT + LATE };
        let roll = within(patience, call::<Roll>(&home, &host, Call::Census { after })).await;
        after = roll.as_ref().map_or(0, |roll| roll.number);
        let (events, pause) = match roll {
            Ok(it) => (told.update(agents_in(&home, Some(&host), it.entries), it.complete), PACE),
            Err(error) => (told.update(told.stale(&home, &host, &error), true), RETRY_PAUSE),
        };
        outlet.send(events).await;
        sleep(pause).await;
    }
    outlet.send(told.update(Vec::new(), true)).await;
}

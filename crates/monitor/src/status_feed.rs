//! Follows the agents of every host.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::{Home, Projects, Roster, daemon};
use amp_mesh_link::within;
use amp_mesh_mailbox::status_feed::{Entry, StatusFeed, StatusUpdate};
use amp_mesh_mailbox::{Overview, Presence};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, AgentState, Error, Name, Result, Timestamp};
use futures_util::future::join_all;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use crate::Agent;
use crate::event::{Event, Outlet};
use crate::hosts::{RETRY_PAUSE, call, other_hosts};

/// Changes that come this close together are fetched in one batch.
const PACE: Duration = Duration::from_millis(15);

/// A host that misses its heartbeat by this much does not answer.
const LATE: Duration = Duration::from_secs(4);

/// How soon a host that has joined or left is noticed.
const ROSTER_CHECK: Duration = Duration::from_secs(2);

/// The most agents that are kept for one host, however many it claims to have.
const MOST: usize = 2000;

/// How long one question waits for another host.
const GLANCE: Duration = Duration::from_secs(2);

/// The agents of one host, as they were last reported.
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

    /// For a host that does not answer: the agents in its record, each in its last known state.
    fn stale(&self, home: &Home, host: &Name, cause: &Error) -> Vec<Agent> {
        let roster = Roster::load(home).ok().flatten();
        let cards = roster.iter().flat_map(|it| it.host(host)).flat_map(|it| &it.agents);
        let stale = |address: Address| match self.0.get(&address) {
            Some(seen) => seen.as_last_known(),
            None => {
                let advice = "`amp mesh ls` shows the routes".into();
                let presence = Presence::new(AgentState::Unknown, cause.message.clone(), advice);
                let overview = Overview::of(presence, Timestamp::now());
                Agent {
                    is_token: false,
                    address,
                    parent: None,
                    overview,
                    workplace: Default::default(),
                    stale: true,
                }
            }
        };
        cards.filter(|card| card.is_agent()).map(|card| stale(card.party().address)).collect()
    }
}

fn agents_in(home: &Home, host: Option<&Name>, entries: Vec<Entry>) -> Vec<Agent> {
    let projects = Projects::load(home).unwrap_or_default();
    entries
        .into_iter()
        .filter(|it| it.is_agent)
        .map(|it| Agent::of(home, &projects, host, it))
        .collect()
}

/// The agents of every host, and how many messages wait for the person. It starts no broker.
pub async fn glance(home: &Home) -> Result<(Vec<Agent>, u64)> {
    let ask =
        async |host: Name| match within(GLANCE, call(home, &host, Call::StatusFeed { after: 0 }))
            .await
        {
            Ok(StatusUpdate { entries, .. }) => agents_in(home, Some(&host), entries),
            Err(error) => Told::default().stale(home, &host, &error),
        };
    let mut broker = BrokerClient::impatient(home);
    let (here, abroad) =
        tokio::join!(broker.status_feed(0), join_all(other_hosts(home).into_iter().map(ask)));
    let entries = here?.entries;
    let unread = entries.iter().find(|it| it.name.is_me()).map_or(0, |it| it.overview.pending);
    Ok(([agents_in(home, None, entries), abroad.concat()].concat(), unread))
}

/// Follows this host's agents. It also notices when the broker is gone, and starts it again.
pub(crate) async fn follow_here(home: Home, outlet: Outlet) -> Infallible {
    let (mut broker, mut told) = (BrokerClient::impatient(&home), Told::default());
    let (mut after, mut is_live, mut unread) = (0, None, None);
    loop {
        let status_update = within(StatusFeed::HEARTBEAT + LATE, broker.status_feed(after)).await;
        let mut events;
        after = status_update.as_ref().map_or(0, |status_update| status_update.number);
        let answered = status_update.is_ok();
        if let Ok(StatusUpdate { entries, complete, .. }) = status_update {
            let person = entries.iter().find(|it| it.name.is_me()).map(|it| it.overview.pending);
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

pub(crate) async fn follow_other_hosts(home: Home, outlet: Outlet) -> Infallible {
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

/// Follows the agents of `host` until the mesh no longer has a host of that name.
async fn follow_host(home: Home, host: Name, outlet: Outlet) {
    let (mut told, mut after) = (Told::default(), 0);
    while other_hosts(&home).contains(&host) {
        let patience = if after == 0 { LATE } else { StatusFeed::HEARTBEAT + LATE };
        let status_update =
            within(patience, call::<StatusUpdate>(&home, &host, Call::StatusFeed { after })).await;
        after = status_update.as_ref().map_or(0, |status_update| status_update.number);
        let (events, pause) = match status_update {
            Ok(it) => (told.update(agents_in(&home, Some(&host), it.entries), it.complete), PACE),
            Err(error) => (told.update(told.stale(&home, &host, &error), true), RETRY_PAUSE),
        };
        outlet.send(events).await;
        sleep(pause).await;
    }
    outlet.send(told.update(Vec::new(), true)).await;
}

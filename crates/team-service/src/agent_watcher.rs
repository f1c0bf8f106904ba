//! Follows the states of the agents that somebody's work depends on, and of no others.

use std::collections::HashMap;
use std::time::Duration;

use amp_mesh_api::{Context, remote, within};
use amp_mesh_host::Card;
use amp_mesh_mailbox::{Client, Presence};
use amp_mesh_protocol::{Address, AgentState, PublicKey, Timestamp};
use amp_mesh_team::AgentView;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// A change of state is reported at once. A change of load or brake is seen within this time.
const REFRESH_EVERY: Duration = Duration::from_secs(5);

/// An agent that does not answer in this time is out of reach.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A pane shows these states while amp itself types, so they count only once they have lasted.
const PASSING: [AgentState; 2] = [AgentState::Draft, AgentState::Unknown];
const PASSES_WITHIN: Duration = Duration::from_secs(2);

type AgentViews = HashMap<PublicKey, AgentView>;

pub(crate) struct AgentWatcher {
    views: watch::Sender<AgentViews>,
    seen: watch::Receiver<AgentViews>,
    watchers: JoinSet<()>,
    watching: HashMap<PublicKey, AbortHandle>,
}

impl Default for AgentWatcher {
    fn default() -> Self {
        let (views, seen) = watch::channel(AgentViews::new());
        Self { views, seen, watchers: JoinSet::new(), watching: HashMap::new() }
    }
}

impl AgentWatcher {
    pub(crate) fn views(&self) -> AgentViews {
        self.seen.borrow().clone()
    }

    pub(crate) async fn news(&mut self) {
        let _ = self.seen.changed().await;
    }

    pub(crate) fn follow<'a>(&mut self, context: &Context, agents: impl Iterator<Item = &'a Card>) {
        let mut earlier = std::mem::take(&mut self.watching);
        for card in agents {
            let start =
                || self.watchers.spawn(watch(context.clone(), card.clone(), self.views.clone()));
            let running = earlier.remove(&card.key).filter(|it| !it.is_finished());
            self.watching.insert(card.key, running.unwrap_or_else(start));
        }
        earlier.values().for_each(AbortHandle::abort);
        while self.watchers.try_join_next().is_some() {}
        self.views.send_if_modified(|views| {
            views.retain(|key, _| self.watching.contains_key(key));
            false
        });
    }
}

async fn watch(context: Context, card: Card, views: watch::Sender<AgentViews>) {
    let (address, mut known) = (card.party().address, None::<AgentView>);
    loop {
        let earlier = known.and_then(|it| it.state);
        let mut presence = next_presence(&context, &address, earlier).await;
        let passing = presence.as_ref().map(|it| it.state).filter(|it| PASSING.contains(it));
        if passing.is_some() && passing != earlier {
            let next = next_presence(&context, &address, passing);
            presence = tokio::time::timeout(PASSES_WITHIN, next).await.unwrap_or(presence);
        }
        let (state, now) = (presence.as_ref().map(|presence| presence.state), Timestamp::now());
        let view = AgentView {
            state,
            since: known.filter(|it| it.state == state).map_or(now, |it| it.since.min(now)),
            load: presence.as_ref().map_or(0, |presence| presence.load),
            held: presence.as_ref().is_some_and(|presence| presence.holds_all()),
            phase: presence.and_then(|presence| presence.phase),
        };
        known = Some(view);
        views.send_if_modified(|views| views.insert(card.key, view) != known);
        if state.is_none() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// Waits until the agent leaves `state`, or for a while. Returns `None` if it does not answer.
async fn next_presence(
    context: &Context,
    agent: &Address,
    state: Option<AgentState>,
) -> Option<Presence> {
    let ask = async |until: &[AgentState]| match &agent.host {
        Some(host) => remote::poll_presence(context, &agent.name, host, until).await.map(|it| it.0),
        None => Client::impatient(&context.home, &agent.name).await_presence(until).await,
    };
    if state.is_some() {
        let others = AgentState::all_but(state.as_slice());
        let began = tokio::time::Instant::now();
        match within(REFRESH_EVERY, ask(&others)).await {
            Ok(Some(presence)) if Some(presence.state) != state => return Some(presence),
            // A host that has no room for a wait answers at once.
            Ok(_) => tokio::time::sleep_until(began + RETRY_PAUSE).await,
            Err(_) => {}
        }
    }
    within(ANSWER_WITHIN, ask(&[])).await.ok()?
}

//! Tells an agent, once, that another has come to some state.

use std::time::Duration;

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_mailbox::{Draft, Relayed};
use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{
    AgentState, Content, Envelope, Kind, MessageId, Origin, Party, Timestamp, limits,
};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::refusal::isolated;
use crate::{Agenda, World};

const WATCHES: Book<Watch> = Book::named("team/watch");

/// How long a state must last, since mail sent just before the request may yet start a turn.
const STEADY_FOR: Duration = Duration::from_secs(1);

/// A request to watch an agent. It replaces the asker's earlier request about that agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct WatchRequest {
    pub agent: Party,
    /// The states to report. An exit or a stop is always reported. An empty list ends the watch.
    pub states: Vec<AgentState>,
}

#[derive(Serialize, Deserialize)]
struct Watch {
    asker: Party,
    wish: WatchRequest,
    since: Timestamp,
    /// The notice continues the request's chain, or watching an idle agent could loop for ever.
    depth: Option<u32>,
}

impl Watch {
    fn id(&self) -> MessageId {
        MessageId::derived(&(self.asker.key, self.wish.agent.key))
    }
}

pub(super) fn begin(
    store: &mut Transaction,
    request: &Envelope,
    wish: WatchRequest,
) -> Outcome<()> {
    let (asker, depth) = (request.from.clone(), request.depth().filter(|depth| *depth > 0));
    let watch = Watch { asker, wish, since: store.now(), depth };
    if watch.wish.states.is_empty() {
        return WATCHES.remove(store, watch.id());
    }
    WATCHES.put_within(store, watch.id(), &watch, limits::TEAM_ENTRIES, "watches")
}

pub(super) fn review(store: &mut Transaction, world: &World, agenda: &mut Agenda) -> Outcome<()> {
    let watches = WATCHES.all(store)?;
    watches.iter().try_for_each(|watch| isolated(store, |store| tell(store, world, agenda, watch)))
}

fn tell(store: &mut Transaction, world: &World, agenda: &mut Agenda, watch: &Watch) -> Outcome<()> {
    let Some(asker) = world.party(&watch.asker) else { return WATCHES.remove(store, watch.id()) };
    let Some(news) = news(watch, world, agenda, store.now()) else { return Ok(()) };
    let text = format!("{} {news}. You had asked to be told.", watch.wish.agent.address);
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let relay = Relay { author: store.party().address.clone(), original: None };
    let depth = watch.depth;
    let relayed = Relayed { relay, origin: Origin::System, depth, task_depth: None, source: None };
    let draft = Draft::new(asker.address.clone(), content);
    store.post(Draft { relayed: Some(relayed), ..draft }, &asker)?;
    WATCHES.remove(store, watch.id())
}

fn news(watch: &Watch, world: &World, agenda: &mut Agenda, now: Timestamp) -> Option<String> {
    let WatchRequest { agent, states } = &watch.wish;
    if world.party(agent).is_none() {
        return Some("was removed".into());
    }
    agenda.watch.insert(agent.key);
    let view = world.views.get(&agent.key)?;
    let news = match view.state? {
        AgentState::Exited => "has exited".into(),
        state if state == AgentState::Stopped || states.contains(&state) => format!("is {state}"),
        _ => return None,
    };
    agenda.has_lasted(view, watch.since, STEADY_FOR, now).then_some(news)
}

//! Tells an agent, once, that another has come to some state.

use std::time::Duration;

use amp_mesh_mailbox::{Draft, Outcome, Relayed};
use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{
    AgentState, Content, Envelope, Kind, MessageId, Origin, Party, Timestamp, limits,
};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::Context;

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

pub(super) fn begin(cx: &mut Context, request: &Envelope, wish: WatchRequest) -> Outcome<()> {
    let (asker, depth) = (request.from.clone(), request.depth().filter(|depth| *depth > 0));
    let watch = Watch { asker, wish, since: cx.store.now(), depth };
    if watch.wish.states.is_empty() {
        return WATCHES.remove(cx.store, watch.id());
    }
    WATCHES.put_within(cx.store, watch.id(), &watch, limits::TEAM_ENTRIES, "watches")
}

pub(super) fn review(cx: &mut Context) -> Outcome<()> {
    WATCHES.all(cx.store)?.iter().try_for_each(|watch| cx.isolated(|cx| tell(cx, watch)))
}

fn tell(cx: &mut Context, watch: &Watch) -> Outcome<()> {
    let Some(asker) = cx.world.party(&watch.asker) else {
        return WATCHES.remove(cx.store, watch.id());
    };
    let Some(news) = news(cx, watch) else { return Ok(()) };
    let text = format!("{} {news}. You had asked to be told.", watch.wish.agent.address);
    let content = Content { kind: Kind::status(), ..Content::text(text) };
    let relay = Relay { author: cx.store.party().address.clone(), original: None };
    let depth = watch.depth;
    let relayed = Relayed { relay, origin: Origin::System, depth, task_depth: None, source: None };
    let draft = Draft::new(asker.address.clone(), content);
    cx.store.post(Draft { relayed: Some(relayed), ..draft }, &asker)?;
    WATCHES.remove(cx.store, watch.id())
}

fn news(cx: &mut Context, watch: &Watch) -> Option<String> {
    let WatchRequest { agent, states } = &watch.wish;
    if cx.world.party(agent).is_none() {
        return Some("was removed".into());
    }
    cx.agenda.watch.insert(agent.key);
    let view = cx.world.views.get(&agent.key)?;
    let news = match view.state? {
        AgentState::Exited => "has exited".into(),
        state if state == AgentState::Stopped || states.contains(&state) => format!("is {state}"),
        _ => return None,
    };
    cx.has_lasted(view, watch.since, STEADY_FOR).then_some(news)
}

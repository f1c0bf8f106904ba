//! Topics, broadcasts, and being told of another's state.

use std::collections::BTreeMap;

use amp_mesh_host::Roster;
use amp_mesh_mailbox::Draft;
use amp_mesh_patterns::team::topic::{Publish, Subscribe, Subscription};
use amp_mesh_patterns::team::watch::Wish;
use amp_mesh_patterns::team::{Query, Request};
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, MessageId, Name, Result};
use serde_json::{Value, json};

use super::Desk;
use crate::context::Context;

/// What is watched for unless states are named.
pub const AT_REST: [AgentState; 3] = [AgentState::Idle, AgentState::Blocked, AgentState::Exited];

/// `NAME` or `NAME@HOST`, perhaps after a `#`.
pub fn parse(text: &str) -> Result<Address> {
    text.trim().trim_start_matches('#').parse()
}

/// `draft` has the content and the options, and any recipient.
pub async fn publish(
    context: &Context,
    caller: &Name,
    topic: &Address,
    draft: Draft,
) -> Result<Value> {
    let desk = Desk::open(context, caller, topic.host.clone()).await?;
    let request = Request::Publish(Publish { topic: topic.name.clone(), quiet: draft.quiet });
    let draft = Draft { to: desk.address(), quiet: false, ..draft };
    let (id, readers) = desk.submit::<Vec<Address>>(request, draft).await?;
    let state = if readers.is_some() { "delivered" } else { "queued" };
    let warning = readers
        .as_ref()
        .filter(|it| it.is_empty())
        .map(|_| format!("nobody else subscribes to {topic}"));
    let readers = readers.map(|all| Vec::from_iter(all.iter().map(|it| desk.localise(it))));
    Ok(json!({"id": id, "state": state, "topic": topic, "recipients": readers, "warning": warning}))
}

/// To every agent of the mesh that would not execute it.
pub async fn broadcast(context: &Context, caller: &Name, draft: Draft) -> Result<Vec<Value>> {
    context.broker().info().await?;
    let (directory, roster) = (context.directory(), Roster::load(&context.home)?);
    let here = directory.cards().filter(|card| card.name != *caller);
    let cards = here.chain(roster.iter().flat_map(|it| it.cards()).map(|(_, card)| card.clone()));
    let readers =
        Vec::from_iter(cards.filter(|it| it.is_agent() && !it.raw).map(|it| it.party().address));
    if readers.is_empty() {
        return Err(Error::new(ErrorCode::UnknownAddress, "there is no agent to broadcast to")
            .hint("`amp ls` lists the agents; raw ones get no broadcast"));
    }
    draft.content.validate()?;
    let (mut mailbox, mut sent) = (context.mailbox(caller), Vec::new());
    for to in readers {
        let copy = Draft {
            id: MessageId::random(),
            to: to.clone(),
            thread: Some(draft.id),
            ..draft.clone()
        };
        sent.push(match mailbox.send(copy).await {
            Ok((id, status)) => json!({"id": id, "to": to, "state": status.as_str()}),
            Err(error) => json!({"to": to, "state": "failed", "error": error.message}),
        });
    }
    Ok(sent)
}

pub async fn subscribe(
    context: &Context,
    caller: &Name,
    (topic, agent): (&Address, &Address),
    (wanted, quiet): (bool, bool),
) -> Result<Value> {
    let desk = Desk::open(context, caller, topic.host.clone()).await?;
    let wish =
        Subscribe { topic: topic.name.clone(), agent: desk.party(agent).await?.key, wanted, quiet };
    let before: bool = desk.ask(Request::Subscribe(wish)).await?;
    Ok(json!({"topic": topic, "agent": agent, "subscribed": wanted, "changed": before != wanted}))
}

/// By topic, the subscribers and whether each takes it quietly.
pub async fn all(desk: &Desk<'_>) -> Result<BTreeMap<Name, Vec<(Address, bool)>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for Subscription { topic, agent, quiet, .. } in desk.query::<Vec<_>>(Query::Topics).await? {
        if let Some(agent) = desk.whereabouts(&agent) {
            all.entry(topic).or_default().push((agent, quiet));
        }
    }
    Ok(all)
}

/// No states end the watch.
pub async fn watch(
    context: &Context,
    caller: &Name,
    agent: &Address,
    states: &[AgentState],
) -> Result<Value> {
    agent.name.require_agent()?;
    let desk = Desk::here(context, caller).await?;
    let agent = desk.party(agent).await?;
    if agent.address.is_local(caller) {
        let error = Error::new(
            ErrorCode::InvalidInput,
            format!("\"{caller}\" is the caller's own address"),
        );
        return Err(error.hint("to be woken later, send yourself a message with a delay"));
    }
    let watching = json!({"agent": agent.address, "states": states});
    desk.ask::<()>(Request::Watch(Wish { agent, states: states.into() })).await.map(|()| watching)
}

//! Topics, broadcasts, and being told of another's state.

use std::collections::BTreeMap;

use amp_mesh_host::{Card, Roster};
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Address, AgentState, MessageId, Name, Result, err};
use amp_mesh_team::topic::{Publish, Subscribe, Subscription};
use amp_mesh_team::watch::AgentSpec;
use amp_mesh_team::{Query, Request};
use serde::Serialize;

use super::{TeamClient, own_address};
use crate::context::Context;

/// What is watched for unless states are named.
pub const AT_REST: [AgentState; 3] = [AgentState::Idle, AgentState::Blocked, AgentState::Exited];

#[derive(Serialize)]
pub struct Published {
    pub id: MessageId,
    state: &'static str,
    topic: Address,
    /// `None` until the team has answered.
    pub recipients: Option<Vec<Address>>,
    pub warning: Option<String>,
}

/// One agent's copy of a broadcast. It has an id or an error.
#[derive(Serialize)]
pub struct SentCopy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<MessageId>,
    pub to: Address,
    pub state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// What a subscriber wants of a topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Nothing,
    /// Its messages, none of which starts a turn.
    Quiet,
    Everything,
}

#[derive(Serialize)]
pub struct Subscribed {
    topic: Address,
    agent: Address,
    subscribed: bool,
    quiet: bool,
    changed: bool,
}

#[derive(Serialize)]
pub struct Topic {
    pub name: Name,
    pub subscribers: Vec<Address>,
    /// Those of them for whom it starts no turn.
    pub quiet: Vec<Address>,
}

#[derive(Serialize)]
pub struct Watching {
    agent: Address,
    states: Vec<AgentState>,
}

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
) -> Result<Published> {
    let team_client = TeamClient::open(context, caller, topic.host.clone()).await?;
    let (quiet, has_ttl) = (draft.quiet, draft.ttl.is_some());
    let request = Request::Publish(Publish { topic: topic.name.clone(), quiet, has_ttl });
    let draft = Draft { to: team_client.address(), quiet: false, ..draft };
    let (id, readers) = team_client.submit::<Vec<Address>>(request, draft).await?;
    let state = if readers.is_some() { "delivered" } else { "queued" };
    let warning = readers
        .as_ref()
        .filter(|it| it.is_empty())
        .map(|_| format!("nobody else subscribes to {topic}"));
    let recipients = readers.map(|all| all.iter().map(|it| team_client.localise(it)).collect());
    Ok(Published { id, state, topic: topic.clone(), recipients, warning })
}

/// To every agent of the mesh that would not execute it.
pub async fn broadcast(context: &Context, caller: &Name, draft: Draft) -> Result<Vec<SentCopy>> {
    context.broker().info().await?;
    let (directory, roster) = (context.directory(), Roster::load(&context.home)?);
    let is_reader = |card: &Card| card.is_agent() && !card.raw;
    // One whose card cannot be read is among them, so that the sender hears why it gets no copy.
    let here = directory.list()?.into_iter().filter(|name| name != caller && name.is_agent());
    let here = here.filter(|name| directory.card(name).ok().is_none_or(|card| is_reader(&card)));
    let abroad = roster.iter().flat_map(|it| it.cards()).filter(|(_, card)| is_reader(card));
    let readers =
        Vec::from_iter(here.map(Address::from).chain(abroad.map(|(_, card)| card.party().address)));
    if readers.is_empty() {
        return Err(err!(UnknownAddress, "there is no agent to broadcast to")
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
            Ok((id, status)) => SentCopy { id: Some(id), to, state: status.as_str(), error: None },
            Err(error) => SentCopy { id: None, to, state: "failed", error: Some(error.message) },
        });
    }
    Ok(sent)
}

pub async fn subscribe(
    context: &Context,
    caller: &Name,
    topic: &Address,
    agent: &Address,
    interest: Interest,
) -> Result<Subscribed> {
    let team_client = TeamClient::open(context, caller, topic.host.clone()).await?;
    let (wanted, quiet) = (interest != Interest::Nothing, interest == Interest::Quiet);
    let spec = Subscribe {
        topic: topic.name.clone(),
        agent: team_client.party(agent).await?.key,
        wanted,
        quiet,
    };
    let changed = team_client.ask(Request::Subscribe(spec)).await?;
    let (topic, agent) = (topic.clone(), agent.clone());
    Ok(Subscribed { topic, agent, subscribed: wanted, quiet, changed })
}

/// Those that have a subscriber, by name.
pub async fn all(team_client: &TeamClient<'_>) -> Result<Vec<Topic>> {
    let mut all = BTreeMap::new();
    for Subscription { topic, agent, quiet, .. } in
        team_client.query::<Vec<_>>(Query::Topics).await?
    {
        let Some(agent) = team_client.whereabouts(&agent) else { continue };
        let empty = Topic { name: topic.clone(), subscribers: Vec::new(), quiet: Vec::new() };
        let topic = all.entry(topic).or_insert(empty);
        topic.quiet.extend(quiet.then(|| agent.clone()));
        topic.subscribers.push(agent);
    }
    Ok(all.into_values().collect())
}

/// No states end the watch.
pub async fn watch(
    context: &Context,
    caller: &Name,
    agent: &Address,
    states: &[AgentState],
) -> Result<Watching> {
    agent.name.require_agent()?;
    let team_client = TeamClient::here(context, caller).await?;
    let agent = team_client.party(agent).await?;
    if agent.address.is_local(caller) {
        let hint = "to be woken later, send yourself a message with a delay";
        return Err(own_address(caller).hint(hint));
    }
    let watching = Watching { agent: agent.address.clone(), states: states.into() };
    team_client
        .ask::<()>(Request::Watch(AgentSpec { agent, states: states.into() }))
        .await
        .map(|()| watching)
}

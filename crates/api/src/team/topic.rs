//! Topics, broadcasts, and being told of another's state.

use std::collections::BTreeMap;

use amp_mesh_host::{Card, Projects, Roster};
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Address, AgentState, MessageId, Name, Project, Result, err};
use amp_mesh_sidecar::agent::Workplace;
use amp_mesh_team::topic::{Publish, Subscribe, Subscription};
use amp_mesh_team::watch::WatchRequest;
use amp_mesh_team::{Query, Request};
use serde::Serialize;

use super::{TeamClient, own_address};
use crate::{Context, projects};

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
    /// The topic's messages, none of which starts a turn.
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
    /// The subscribers for whom a message starts no turn.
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

/// `draft` has the content and the options. Its recipient is ignored.
pub async fn publish(
    context: &Context,
    caller: &Name,
    topic: &Address,
    draft: Draft,
) -> Result<Published> {
    let team = TeamClient::open(context, caller, topic.host.clone()).await?;
    let (quiet, has_ttl) = (draft.quiet, draft.ttl.is_some());
    let request = Request::Publish(Publish { topic: topic.name.clone(), quiet, has_ttl });
    let draft = Draft { to: team.address(), quiet: false, ..draft };
    let (id, readers) = team.submit::<Vec<Address>>(request, draft).await?;
    let state = if readers.is_some() { "delivered" } else { "queued" };
    let is_unread = readers.as_ref().is_some_and(Vec::is_empty);
    let warning = is_unread.then(|| format!("nobody else subscribes to {topic}"));
    let recipients = readers.map(|all| all.iter().map(|it| team.localise(it)).collect());
    Ok(Published { id, state, topic: topic.clone(), recipients, warning })
}

/// Sends a copy to every agent of the mesh, except raw ones, which would execute it.
pub async fn broadcast(context: &Context, caller: &Name, draft: Draft) -> Result<Vec<SentCopy>> {
    context.broker().info().await?;
    let (directory, roster) = (context.directory(), Roster::load(&context.home)?);
    let is_reader = |card: &Card| card.is_agent() && !card.raw;
    // An agent whose card cannot be read is included, so that the sender hears why it gets no copy.
    let here = directory.list()?.into_iter().filter(|name| name != caller && name.is_agent());
    let here = here.filter(|name| directory.card(name).ok().is_none_or(|card| is_reader(&card)));
    let abroad = roster.iter().flat_map(|it| it.cards()).filter(|(_, card)| is_reader(card));
    let mut readers =
        Vec::from_iter(here.map(Address::from).chain(abroad.map(|(_, card)| card.party().address)));
    if let Some(project) = projects::of(context, caller, &crate::here().unwrap_or_default())? {
        let projects = Projects::load(&context.home)?;
        let of = |agent: &Address| Workplace::of(&context.home, &projects, agent).project;
        readers.retain(|agent| Project::meets(of(agent).as_ref(), Some(&project)));
    }
    if readers.is_empty() {
        return Err(err!(UnknownAddress, "there is no agent to broadcast to")
            .hint("`amp ls` lists the agents; raw ones get no broadcast"));
    }
    draft.content.validate()?;
    let (mut mailbox, mut sent) = (context.mailbox(caller), Vec::new());
    for to in readers {
        let id = MessageId::random();
        let copy = Draft { id, to: to.clone(), thread: Some(draft.id), ..draft.clone() };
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
    let team = TeamClient::open(context, caller, topic.host.clone()).await?;
    let (wanted, quiet) = (interest != Interest::Nothing, interest == Interest::Quiet);
    let key = team.party(agent).await?.key;
    let spec = Subscribe { topic: topic.name.clone(), agent: key, wanted, quiet };
    let changed = team.ask(Request::Subscribe(spec)).await?;
    let (topic, agent) = (topic.clone(), agent.clone());
    Ok(Subscribed { topic, agent, subscribed: wanted, quiet, changed })
}

/// The topics that have a subscriber, sorted by name.
pub async fn all(team: &TeamClient<'_>) -> Result<Vec<Topic>> {
    let mut all = BTreeMap::new();
    let subscriptions: Vec<Subscription> = team.query(Query::Topics).await?;
    let topics = Vec::from_iter(subscriptions.iter().map(|it| (it.topic.clone(), it.project())));
    for (Subscription { agent, quiet, .. }, (topic, project)) in
        subscriptions.into_iter().zip(&topics)
    {
        let Some(agent) = team.current_address(&agent) else { continue };
        let Some(topic) = team.shown_name(topic, project.as_ref(), &topics) else { continue };
        let empty = Topic { name: topic.clone(), subscribers: Vec::new(), quiet: Vec::new() };
        let topic = all.entry(topic).or_insert(empty);
        topic.quiet.extend(quiet.then(|| agent.clone()));
        topic.subscribers.push(agent);
    }
    Ok(all.into_values().collect())
}

/// Asks to be told when `agent` enters one of `states`. An empty list ends the watch.
pub async fn watch(
    context: &Context,
    caller: &Name,
    agent: &Address,
    states: &[AgentState],
) -> Result<Watching> {
    agent.name.require_agent()?;
    let team = TeamClient::here(context, caller).await?;
    let agent = team.party(&projects::resolve(context, caller, &crate::here()?, agent)?).await?;
    if agent.address.is_local(caller) {
        let hint = "to be woken later, send yourself a message with a delay";
        return Err(own_address(caller).hint(hint));
    }
    let watching = Watching { agent: agent.address.clone(), states: states.into() };
    team.ask::<()>(Request::Watch(WatchRequest { agent, states: states.into() })).await?;
    Ok(watching)
}

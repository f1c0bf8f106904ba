//! Gathers what waits for the person, on this host and on those that let it answer.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_host::{Directory, Home};
use amp_mesh_link::within;
use amp_mesh_mailbox::Client;
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, ErrorCode, MessageId, Name, Request, Result, reveal};
use amp_mesh_tasks::task::Tasks;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::event::{Event, Outlet};
use crate::hosts::{RETRY_PAUSE, call, localise, skew_of};

/// Longer than a sidecar waits for a dialog to be drawn.
const ANSWERS_WITHIN: Duration = Duration::from_secs(4);

/// How often a host that refuses is asked again while an agent there waits, in case the right is given.
const RIGHT_CHECK: Duration = Duration::from_secs(5);

pub struct Listed {
    /// Oldest first.
    pub requests: Vec<Request>,
    /// The agents that did not say whether they have one.
    pub silent: Vec<Name>,
}

/// The requests of this host. With `only`, no other agent is asked about its dialog.
pub async fn here(home: &Home, only: Option<Vec<Name>>) -> Result<Listed> {
    let mut agents = Directory(home).agents();
    agents.retain(|name| only.as_ref().is_none_or(|only| only.contains(name)));
    let dialogs = agents
        .iter()
        .map(async |name| within(ANSWERS_WITHIN, Client::new(home, name).dialog()).await);
    let mut person = Tasks(Client::new(home, &Name::me()));
    let (tasks, dialogs) = tokio::join!(person.requests(), join_all(dialogs));
    let mut listed = Listed { requests: tasks?, silent: Vec::new() };
    for (name, dialog) in agents.into_iter().zip(dialogs) {
        match dialog {
            Ok(dialog) => listed.requests.extend(dialog),
            Err(_) => listed.silent.extend((!Directory(home).lacks(&name)).then_some(name)),
        }
    }
    listed.requests.sort_by_key(|it| it.asked_at);
    Ok(listed)
}

/// The same of another host, in this host's names and by its clock.
pub async fn abroad(home: &Home, host: &Name, only: Option<Vec<Name>>) -> Result<Vec<Request>> {
    let requests: Vec<Request> =
        within(2 * ANSWERS_WITHIN, call(home, host, Call::Requests { agents: only })).await?;
    let skew = skew_of(home, host);
    let localised = |it: Request| Request {
        agent: localise(home, Some(host), &it.agent),
        text: reveal(&it.text),
        options: it.options.iter().map(|option| reveal(option).replace('\n', " ")).collect(),
        asked_at: it.asked_at.shifted(-skew),
        deadline: it.deadline.map(|at| at.shifted(-skew)),
        host: Some(host.clone()),
        ..it
    };
    Ok(requests.into_iter().map(localised).collect())
}

/// What the status feed says of a host: for each agent that waits, its dialog and its number of tasks for a person.
type Signs = BTreeMap<Name, (Option<MessageId>, u64)>;

/// Lists a host's requests again whenever a monitor's other events say that they may have changed.
pub(crate) struct Follower {
    home: Home,
    outlet: Outlet,
    hosts: BTreeMap<Option<Name>, watch::Sender<Signs>>,
    listings: JoinSet<Infallible>,
}

impl Follower {
    pub(crate) fn new(home: &Home, outlet: Outlet) -> Self {
        let mut follower =
            Self { home: home.clone(), outlet, hosts: BTreeMap::new(), listings: JoinSet::new() };
        follower.of(None);
        follower
    }

    fn of(&mut self, host: Option<Name>) -> &watch::Sender<Signs> {
        self.hosts.entry(host.clone()).or_insert_with(|| {
            let (signs, changes) = watch::channel(Signs::new());
            self.listings.spawn(follow(self.home.clone(), host, changes, self.outlet.clone()));
            signs
        })
    }

    pub(crate) fn on_event(&mut self, event: &Event) {
        let is_for_person = |to: &Address| to.is_local(&Name::me());
        let (agent, sign) = match event {
            Event::Agent(agent) => (
                &agent.address,
                Some((agent.overview.request, agent.overview.asking))
                    .filter(|it| !agent.stale && *it != (None, 0)),
            ),
            Event::Removed(agent) => (agent, None),
            Event::Approval(_) => return self.of(None).send_modify(|_| {}),
            Event::Task(task) if is_for_person(&task.worker.address) => {
                return self.of(None).send_modify(|_| {});
            }
            Event::Message(message)
                if is_for_person(&message.to.address) && message.may_be_an_order() =>
            {
                return self.of(None).send_modify(|_| {});
            }
            _ => return,
        };
        if sign.is_some() || self.hosts.contains_key(&agent.host) {
            self.of(agent.host.clone()).send_if_modified(|signs| match sign {
                Some(sign) => signs.insert(agent.name.clone(), sign) != Some(sign),
                None => signs.remove(&agent.name).is_some(),
            });
        }
    }
}

async fn follow(
    home: Home,
    host: Option<Name>,
    mut signs: watch::Receiver<Signs>,
    outlet: Outlet,
) -> Infallible {
    let mut told = BTreeSet::new();
    loop {
        let waiting = signs.borrow_and_update().clone();
        let only =
            Some(waiting.iter().filter(|it| it.1.0.is_some()).map(|it| it.0.clone()).collect());
        let listed = match &host {
            None => here(&home, only).await.map(|it| it.requests),
            Some(host) => abroad(&home, host, only).await,
        };
        let pause = match &listed {
            Err(_) if host.is_some() && waiting.is_empty() => None,
            Err(error) if matches!(error.code, ErrorCode::NotAllowed | ErrorCode::Unsupported) => {
                Some(RIGHT_CHECK)
            }
            Err(_) => Some(RETRY_PAUSE),
            // The feed can be ahead of the person's mailbox there, or the sidecar may have been away.
            Ok(requests) => (requests.len() < waiting.len()).then_some(RIGHT_CHECK),
        };
        // What cannot be listed cannot be answered either.
        let requests = listed.unwrap_or_default();
        let gone = told.extract_if(.., |id| requests.iter().all(|it| it.id != *id));
        let mut events = Vec::from_iter(gone.map(Event::Settled));
        events.extend(
            requests
                .into_iter()
                .filter(|it| told.insert(it.id))
                .map(|it| Event::Request(Box::new(it))),
        );
        outlet.send(events).await;
        tokio::select! {
            Ok(()) = signs.changed() => {}
            () = amp_mesh_mailbox::sleep_until(pause.map(|it| std::time::Instant::now() + it)) => {}
        }
    }
}

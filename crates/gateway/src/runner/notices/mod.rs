//! Tells a chat what needs a person. Each digest is mail from amp in the gateway's own inbox.

mod digest;
mod grouping;
mod pending;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use amp_mesh_api::listing;
use amp_mesh_host::Directory;
use amp_mesh_mailbox::{Client, Summary, sleep_until};
use amp_mesh_monitor::{Event, Feed, Monitor, News};
use amp_mesh_protocol::{Address, AgentState, Name, Result, Status};
use amp_mesh_tasks::task::{Purpose, Task, Tasks};

use self::digest::Notice;
use self::grouping::Grouping;
use self::pending::{Pending, Told, post_digest};
use super::Runner;
use crate::Occasion;

/// With nothing to tell, the place in the feed is still saved this often.
const SAVE_EVERY: Duration = Duration::from_secs(60);

type States = BTreeMap<Address, AgentState>;

struct Notifier<'a> {
    runner: &'a Runner,
    wanted: Vec<Occasion>,
    grouping: Grouping,
    /// When each agent became blocked, or `None` once the person has been told.
    blocked: BTreeMap<Address, Option<Instant>>,
}

pub(super) async fn run(runner: &Runner) -> Infallible {
    let settings = &runner.gateway.settings;
    let grouping = Grouping::new(settings.group);
    let mut notifier =
        Notifier { runner, wanted: settings.notify(), grouping, blocked: BTreeMap::new() };
    if notifier.wanted.is_empty() || settings.home_chat().is_none() {
        std::future::pending::<()>().await;
    }
    loop {
        let Err(error) = notifier.follow().await;
        runner.pause_after(&error).await;
    }
}

fn note_state(states: &mut States, event: Event) {
    match event {
        Event::Agent(agent) if agent.stale => states.insert(agent.address, AgentState::Unknown),
        Event::Agent(agent) => states.insert(agent.address, agent.overview.state),
        Event::Removed(agent) => states.remove(&agent),
        _ => None,
    };
}

impl Notifier<'_> {
    fn person(&self) -> Tasks {
        Tasks(Client::new(self.runner.mailbox.home(), &Name::me()))
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let (runner, mut saved_at) = (self.runner, Instant::now());
        let Pending { cursor, blocked, .. } =
            runner.mailbox.transact(|store| Pending::load(store)).await?;
        self.blocked = blocked.into_iter().map(|agent| (agent, None)).collect();
        let mut feed = Feed::open(runner.mailbox.home(), cursor).await?;
        let open = News { messages: Vec::new(), tasks: self.person().requests().await? };
        self.keep(self.notices_in(open).await, feed.cursor).await?;
        let minds_agents = self.wanted.contains(&Occasion::Blocked);
        let mut agents = minds_agents.then(|| Monitor::of_agents(runner.mailbox.home()));
        let mut states = States::new();
        loop {
            tokio::select! {
                news = feed.next() => {
                    let notices = self.notices_in(news?).await;
                    if !notices.is_empty() || saved_at.elapsed() > SAVE_EVERY {
                        self.keep(notices, feed.cursor).await?;
                        saved_at = Instant::now();
                    }
                }
                Some(events) = async { Some(agents.as_mut()?.next().await) } => {
                    events.into_iter().for_each(|event| note_state(&mut states, event));
                    self.on_states(&states, Instant::now()).await?;
                }
                () = sleep_until(self.grouping.due()) => self.tell().await?,
            }
        }
    }

    async fn on_states(&mut self, states: &States, now: Instant) -> Result<()> {
        let directory = Directory(self.runner.mailbox.home());
        let is_free = |agent: &Address, since: &mut Option<Instant>| match states.get(agent) {
            Some(AgentState::Blocked) => false,
            // An agent that was reported counts as blocked until its state is known again.
            None | Some(AgentState::Unknown) => since.is_some() || directory.find(agent).is_err(),
            Some(_) => true,
        };
        let freed = self.blocked.extract_if(.., is_free).filter(|(_, since)| since.is_none());
        let freed = Vec::from_iter(freed.map(|(agent, _)| agent));
        for (agent, _) in states.iter().filter(|(_, state)| **state == AgentState::Blocked) {
            if self.blocked.entry(agent.clone()).or_insert(Some(now)).is_some() {
                self.grouping.on_notice(now);
            }
        }
        if freed.is_empty() {
            return Ok(());
        }
        self.runner.mailbox.transact(move |store| pending::forget_blocked(store, &freed)).await
    }

    async fn notices_in(&self, News { messages, tasks }: News) -> Vec<Notice> {
        let mut notices = Vec::new();
        for task in &tasks {
            notices.extend(match task.terms.purpose {
                Purpose::Approval => self.request(task).await,
                _ => Notice::of_ending(task),
            });
        }
        let is_request =
            |id| tasks.iter().any(|it| it.id == id && it.terms.purpose == Purpose::Approval);
        let is_for_person = |it: &&Summary| {
            it.to.address.is_local(&Name::me())
                && it.status == Status::Stored
                && !it.from.address.is_local(&self.runner.gateway.name)
        };
        let mail = messages.iter().filter(is_for_person).filter(|it| !is_request(it.id));
        notices.extend(mail.map(Notice::of_mail));
        notices.retain(|notice| self.wanted.contains(&notice.occasion));
        notices
    }

    async fn request(&self, task: &Task) -> Option<Notice> {
        // A real request comes from a worker of this host. Another host could fake its text.
        let is_ours =
            task.worker.address.is_local(&Name::me()) && task.caller.address.host.is_none();
        if task.ending.is_some() || !is_ours {
            return None;
        }
        let body = self.person().0.read(task.id).await.ok()?.content.body;
        Some(Notice::of_request(task, &body, self.runner.gateway.settings.may_approve()))
    }

    async fn keep(&mut self, notices: Vec<Notice>, cursor: u64) -> Result<()> {
        if self.runner.mailbox.transact(move |store| pending::keep(store, notices, cursor)).await? {
            self.grouping.on_notice(Instant::now());
        }
        Ok(())
    }

    async fn tell(&mut self) -> Result<()> {
        let (runner, now) = (self.runner, Instant::now());
        let open = Vec::from_iter(self.person().requests().await?.iter().map(|it| it.id));
        let has_lasted =
            |since: &Option<Instant>| since.is_some_and(|it| now - it >= self.grouping.gather());
        let stuck = self.blocked.iter().filter(|(_, since)| has_lasted(since));
        let stuck = Vec::from_iter(stuck.map(|(agent, _)| agent.clone()));
        let agents =
            if stuck.is_empty() { Vec::new() } else { listing::views(&runner.context()).await };
        let blocked = agents.into_iter().filter(|it| stuck.contains(&it.address));
        let blocked = blocked.map(Notice::of_blocked).collect();
        let chat = runner.gateway.settings.home_chat().unwrap_or_default();
        let told =
            runner.mailbox.transact(move |store| post_digest(store, blocked, &open, chat)).await?;
        let Some(Told { anything, more }) = told else {
            self.grouping.on_held(now);
            return Ok(());
        };
        self.blocked.extend(stuck.into_iter().map(|agent| (agent, None)));
        match anything {
            true => self.grouping.on_told(now),
            false => self.grouping.on_nothing_to_tell(),
        }
        if more || self.blocked.values().any(Option::is_some) {
            self.grouping.on_notice(now);
        }
        Ok(())
    }
}

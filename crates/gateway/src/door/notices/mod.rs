//! Tells a chat what needs a person, in digests. Each is mail from amp in the gateway's own inbox.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use amp_mesh_mailbox::host::Directory;
use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_mailbox::{Client, Draft, Summary, sleep_until};
use amp_mesh_monitor::{Event, Feed, Monitor, News};
use amp_mesh_patterns::task::{Purpose, Task, Tasks};
use amp_mesh_protocol::{Address, AgentState, Content, Kind, MessageId, Name, Result, Status};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ledger::{self, Conversation};
use super::{Door, Place, RETRY_PAUSE};
use crate::Occasion;
use crate::fields::one_line;

/// The first notice waits this long for company, and an agent must stay blocked this long.
const GATHER: Duration = Duration::from_secs(5);

/// Of each occasion in one digest. The rest are counted, except requests, which go in the next.
const LISTED: usize = 10;

/// Further ones are only counted.
const KEPT: usize = 200;

/// With nothing to tell, the place in the feed is still saved this often.
const SAVE_EVERY: Duration = Duration::from_secs(60);

type States = BTreeMap<Address, AgentState>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Notice {
    #[serde(rename = "type")]
    occasion: Occasion,
    agent: Address,
    /// Of the task, the request or the message.
    id: Option<MessageId>,
    text: String,
}

/// What has not been told yet.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Pending {
    cursor: Option<u64>,
    notices: Vec<Notice>,
    unlisted: usize,
    /// Those of whom it has been told, and who are blocked still.
    blocked: Vec<Address>,
    /// The latest digest. While it is not delivered, the next one only grows.
    told: Option<MessageId>,
}

/// When the next digest may go. It has no clock.
struct Grouping {
    group: Duration,
    first: Option<Instant>,
    last_told: Option<Instant>,
}

impl Grouping {
    fn gather(&self) -> Duration {
        GATHER.min(self.group)
    }

    fn on_notice(&mut self, now: Instant) {
        self.first.get_or_insert(now);
    }

    fn on_told(&mut self, now: Instant) {
        (self.first, self.last_told) = (None, Some(now));
    }

    /// The last digest is not delivered yet.
    fn on_held(&mut self, now: Instant) {
        self.first = Some(now + RETRY_PAUSE);
    }

    fn due(&self) -> Option<Instant> {
        let gathered = self.first? + self.gather();
        Some(self.last_told.map_or(gathered, |told| gathered.max(told + self.group)))
    }
}

struct Notifier<'a> {
    door: &'a Door,
    wanted: Vec<Occasion>,
    grouping: Grouping,
    /// Since when, or `None` once that has been told.
    blocked: BTreeMap<Address, Option<Instant>>,
}

pub(super) async fn run(door: &Door) -> Infallible {
    let settings = &door.gateway.settings;
    let grouping = Grouping { group: settings.group, first: None, last_told: None };
    let mut notifier =
        Notifier { door, wanted: settings.notify(), grouping, blocked: BTreeMap::new() };
    if notifier.wanted.is_empty() || settings.home_chat().is_none() {
        std::future::pending::<()>().await;
    }
    loop {
        let Err(error) = notifier.follow().await;
        door.stumble(&error).await;
    }
}

fn note_state(states: &mut States, event: Event) {
    match event {
        Event::Agent(agent) if agent.stale => states.insert(agent.address, AgentState::Unknown),
        Event::Agent(agent) => states.insert(agent.address, agent.standing.state),
        Event::Removed(agent) => states.remove(&agent),
        _ => None,
    };
}

fn pending(store: &Transaction) -> Outcome<Pending> {
    Ok(ledger::recall(store, "notices")?.unwrap_or_default())
}

impl Notifier<'_> {
    fn person(&self) -> Tasks {
        Tasks(Client::new(self.door.mailbox.home(), &Name::me()))
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let (door, mut saved_at) = (self.door, Instant::now());
        let Pending { cursor, blocked, .. } = door.mailbox.transact(|store| pending(store)).await?;
        self.blocked = blocked.into_iter().map(|agent| (agent, None)).collect();
        let mut feed = Feed::open(door.mailbox.home(), cursor).await?;
        let open = News { messages: Vec::new(), tasks: self.person().requests().await? };
        self.keep(self.notices_in(open).await, feed.cursor).await?;
        let minds_agents = self.wanted.contains(&Occasion::Blocked);
        let mut agents = minds_agents.then(|| Monitor::of_agents(door.mailbox.home()));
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
        let directory = Directory(self.door.mailbox.home());
        let is_free = |agent: &Address, since: &mut Option<Instant>| match states.get(agent) {
            Some(AgentState::Blocked) => false,
            // What has been told holds until the agent is seen again.
            None | Some(AgentState::Unknown) => since.is_some() || directory.find(agent).is_err(),
            Some(_) => true,
        };
        let freed = Vec::from_iter(
            self.blocked.extract_if(.., is_free).filter(|(_, since)| since.is_none()),
        );
        for (agent, _) in states.iter().filter(|(_, state)| **state == AgentState::Blocked) {
            if self.blocked.entry(agent.clone()).or_insert(Some(now)).is_some() {
                self.grouping.on_notice(now);
            }
        }
        if freed.is_empty() {
            return Ok(());
        }
        let forgetting = self.door.mailbox.transact(move |store| {
            let mut pending = pending(store)?;
            pending.blocked.retain(|agent| freed.iter().all(|(free, _)| free != agent));
            ledger::remember(store, "notices", &pending)
        });
        forgetting.await
    }

    async fn notices_in(&self, News { messages, tasks }: News) -> Vec<Notice> {
        let mut notices = Vec::new();
        for task in &tasks {
            notices.extend(match task.terms.purpose {
                Purpose::Approval => self.request(task).await,
                _ => ending(task),
            });
        }
        let is_request =
            |id| tasks.iter().any(|it| it.id == id && it.terms.purpose == Purpose::Approval);
        let is_for_person = |it: &&Summary| {
            it.to.address.is_local(&Name::me())
                && it.status == Status::Stored
                && !it.from.address.is_local(&self.door.gateway.name)
        };
        notices.extend(
            messages.iter().filter(is_for_person).filter(|it| !is_request(it.id)).map(mail),
        );
        notices.retain(|notice| self.wanted.contains(&notice.occasion));
        notices
    }

    /// It says all that the person would be approving.
    async fn request(&self, task: &Task) -> Option<Notice> {
        if task.ending.is_some() || !task.worker.address.is_local(&Name::me()) {
            return None;
        }
        let body = self.person().0.read(task.id).await.ok()?.content.body;
        let (what, id) = (body.lines().next().unwrap_or_default(), task.id.short());
        let how = match self.door.gateway.settings.may_approve() {
            true => format!("Answer \"approve {id}\" or \"deny {id}\"."),
            false => format!("Run `amp approve {id}` or `amp deny {id}`."),
        };
        let (agent, text) = (task.caller.address.clone(), format!("{what} {how}"));
        Some(Notice { occasion: Occasion::Approval, agent, id: Some(task.id), text })
    }

    async fn keep(&mut self, notices: Vec<Notice>, cursor: u64) -> Result<()> {
        let keeping = self.door.mailbox.transact(move |store| {
            let mut pending = Pending { cursor: Some(cursor), ..pending(store)? };
            for notice in notices {
                if !ledger::is_new(store, &[json!([notice.occasion, notice.id]).to_string()])? {
                    continue;
                }
                match pending.notices.len() < KEPT || notice.occasion == Occasion::Approval {
                    true => pending.notices.push(notice),
                    false => pending.unlisted += 1,
                }
            }
            ledger::remember(store, "notices", &pending).map(|()| pending.notices.len())
        });
        if keeping.await? > 0 {
            self.grouping.on_notice(Instant::now());
        }
        Ok(())
    }

    async fn tell(&mut self) -> Result<()> {
        let (door, now) = (self.door, Instant::now());
        let open = Vec::from_iter(self.person().requests().await?.iter().map(|it| it.id));
        let has_lasted =
            |since: &Option<Instant>| since.is_some_and(|it| now - it >= self.grouping.gather());
        let stuck = Vec::from_iter(
            self.blocked.iter().filter(|it| has_lasted(it.1)).map(|it| it.0.clone()),
        );
        let agents = if stuck.is_empty() { Vec::new() } else { door.bus.agents().await };
        let blocked = agents.into_iter().filter(|it| stuck.contains(&it.address)).map(|it| {
            let text =
                format!("{} is blocked on a person: {}", it.address, one_line(&it.rule, 200));
            Notice { occasion: Occasion::Blocked, agent: it.address, id: None, text }
        });
        let (blocked, chat) =
            (blocked.collect(), door.gateway.settings.home_chat().unwrap_or_default());
        let told =
            door.mailbox.transact(move |store| post_digest(store, blocked, &open, chat)).await?;
        let Some(Told { anything, more }) = told else {
            self.grouping.on_held(now);
            return Ok(());
        };
        self.grouping.first = None;
        self.blocked.extend(stuck.into_iter().map(|agent| (agent, None)));
        if anything {
            self.grouping.on_told(now);
        }
        if more || self.blocked.values().any(Option::is_some) {
            self.grouping.on_notice(now);
        }
        Ok(())
    }
}

struct Told {
    anything: bool,
    more: bool,
}

/// `None` while the last one is not delivered.
fn post_digest(
    store: &mut Transaction,
    blocked: Vec<Notice>,
    open: &[MessageId],
    chat: String,
) -> Outcome<Option<Told>> {
    let mut pending = pending(store)?;
    if pending.told.is_some_and(|id| store.summary(id).is_ok_and(|it| !it.status.is_settled())) {
        return Ok(None);
    }
    let is_request = |notice: &Notice| notice.occasion == Occasion::Approval;
    let (mut requests, rest): (Vec<_>, Vec<_>) = pending.notices.into_iter().partition(is_request);
    requests.retain(|request| request.id.is_some_and(|id| open.contains(&id)));
    pending.notices = requests.split_off(requests.len().min(LISTED));
    pending.blocked.extend(blocked.iter().map(|notice| notice.agent.clone()));
    let notices = [requests, blocked, rest].concat();
    let told = Told { anything: !notices.is_empty(), more: !pending.notices.is_empty() };
    if told.anything {
        let us = store.party().clone();
        let draft =
            Draft::new(us.address.clone(), digest(&notices, std::mem::take(&mut pending.unlisted)));
        let approval = match Vec::from_iter(notices.iter().filter(|it| is_request(it)))[..] {
            [only] => only.id,
            _ => None,
        };
        let place = Place { chat, ..Place::default() };
        Conversation { thread: draft.id, place, partner: None, approval }.save(store, [])?;
        pending.told = Some(draft.id);
        store.tell_reader(draft)?;
    }
    ledger::remember(store, "notices", &pending).map(|()| Some(told))
}

/// A program gets the same as the context.
fn digest(notices: &[Notice], unlisted: usize) -> Content {
    let mut listed: Vec<&Notice> = Vec::new();
    for notice in notices {
        if listed.iter().filter(|it| it.occasion == notice.occasion).count() < LISTED {
            listed.push(notice);
        }
    }
    let more = unlisted + notices.len() - listed.len();
    let mut lines = Vec::from_iter(listed.iter().map(|notice| notice.text.clone()));
    lines.extend(
        (more > 0).then(|| format!("And {more} more; `amp task ls` and `amp inbox` list them.")),
    );
    let brief = |it: &&Notice| Notice { text: one_line(&it.text, 300), ..(*it).clone() };
    let context = json!({"notices": Vec::from_iter(listed.iter().map(brief)), "more": more});
    let mut body = lines.join("\n");
    body.truncate(body.floor_char_boundary(amp_mesh_protocol::limits::BODY_BYTES));
    Content { kind: Kind::alert(), context: Some(context.to_string()), ..Content::text(body) }
}

fn ending(task: &Task) -> Option<Notice> {
    let cause = task.ending.as_ref().filter(|_| task.terms.stands_for.is_none())?.cause;
    let (id, agent) = (task.id, task.to().clone());
    let text = format!("Task {} of {agent} {}: {}", id.short(), cause.phrase(), task.gist);
    Some(Notice { occasion: Occasion::TaskEnded, agent, id: Some(id), text })
}

fn mail(message: &Summary) -> Notice {
    let gist = one_line(message.subject.as_ref().unwrap_or(&message.preview), 200);
    let text = format!("Mail {} from {}: {gist}", message.id.short(), message.author);
    Notice { occasion: Occasion::Mail, agent: message.author.clone(), id: Some(message.id), text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_a_second_for_an_hour_makes_two_digests_a_minute() {
        let mut grouping =
            Grouping { group: Duration::from_secs(30), first: None, last_told: None };
        let (start, mut told) = (Instant::now(), Vec::new());
        assert_eq!(grouping.due(), None);
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            grouping.on_notice(now);
            if grouping.due().unwrap() <= now {
                grouping.on_told(now);
                told.push(second);
            }
        }
        assert_eq!((&told[..3], told.len()), (&[5, 35, 65][..], 120));
    }

    #[test]
    fn a_digest_that_is_held_up_is_not_tried_again_at_once_even_with_no_grouping() {
        let mut grouping = Grouping { group: Duration::ZERO, first: None, last_told: None };
        let now = Instant::now();
        grouping.on_held(now);
        grouping.on_notice(now);
        assert_eq!(grouping.due(), Some(now + RETRY_PAUSE));
    }

    #[test]
    fn a_flood_of_one_occasion_hides_no_other() {
        let notice = |occasion, text: &str| Notice {
            occasion,
            agent: Name::me().into(),
            id: None,
            text: text.into(),
        };
        let mut notices = vec![notice(Occasion::TaskEnded, "ended"); 50];
        notices.push(notice(Occasion::Blocked, "stuck"));
        let body = digest(&notices, 7).body;
        assert!(body.starts_with(&format!("{}stuck\nAnd 47 more", "ended\n".repeat(10))), "{body}");
    }
}

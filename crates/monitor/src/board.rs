//! The work in hand: the team's board, the tasks that were given directly, and the latest to end.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_host::{Directory, Home, Settings};
use amp_mesh_link::within;
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{Address, MessageId, Name, Result};
use amp_mesh_tasks::task::{Purpose, State, Task, WaitingFor};
use amp_mesh_team::board::Row;
use amp_mesh_team::{Query, Request, Team};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::hosts::{RETRY_PAUSE, localise};

/// The most cards shown of running tasks, and of open ones. Further ones are only counted.
const SHOWN: usize = 100;
const ENDED: usize = 20;

/// How soon a team that has just been founded is noticed.
const TEAM_CHECK: Duration = Duration::from_millis(500);

/// How often another host's team is polled. It is asked by mail, and cannot announce changes.
const REMOTE_CHECK: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Board {
    /// Running tasks come first, then open ones, then those that have ended.
    /// Waiting tasks are in the order in which they are given out.
    pub cards: Vec<Card>,
    pub more: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Card {
    pub task: MessageId,
    pub state: State,
    pub text: String,
    pub from: Address,
    pub to: Option<Address>,
    pub role: Option<Name>,
    /// The tasks that it still waits for.
    pub after: Vec<MessageId>,
    pub waiting_for: Option<WaitingFor>,
    /// `waiting_for` as a sentence.
    pub waiting: Option<String>,
}

impl Card {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, State::Open | State::Running)
    }
}

impl From<&Task> for Card {
    fn from(task: &Task) -> Self {
        Self {
            task: task.id,
            state: task.state(),
            text: task.gist.clone(),
            from: task.from().clone(),
            to: Some(task.to().clone()).filter(|to| !to.name.is_team()),
            role: None,
            after: Vec::new(),
            waiting_for: task.waiting_for(),
            waiting: task.waiting.clone().map(|it| it.detail),
        }
    }
}

/// Puts the board together from the team's rows and the tasks that the feed has brought.
#[derive(Default)]
pub(crate) struct BoardBuilder {
    pub rows: Vec<Card>,
    open: BTreeMap<MessageId, Task>,
    /// Latest first.
    ended: Vec<Task>,
}

impl BoardBuilder {
    pub(crate) fn on_task(&mut self, task: &Task) {
        if task.terms.purpose == Purpose::Approval {
            return;
        }
        self.open.remove(&task.id);
        self.ended.retain(|ended| ended.id != task.id);
        if task.ending.is_none() {
            self.open.insert(task.id, task.clone());
        } else {
            self.ended.push(task.clone());
            self.ended.sort_by_key(|it| std::cmp::Reverse(it.ending.as_ref().map(|it| it.at)));
            self.ended.truncate(ENDED);
        }
    }

    /// Forgets the tasks that a removed agent had given, since they went with its mailbox.
    pub(crate) fn on_removed(&mut self, agent: &Address) {
        self.open.retain(|_, task| task.caller.address != *agent);
    }

    pub(crate) fn board(&self) -> Board {
        let has_ended = |id| self.ended.iter().any(|task| task.id == id);
        let rows = self.rows.iter().filter(|row| !has_ended(row.task));
        let listed = HashSet::<_>::from_iter(self.rows.iter().map(|row| row.task));
        let mut direct = Vec::from_iter(self.open.values().filter(|it| !listed.contains(&it.id)));
        direct.sort_by_key(|task| task.opened_at);
        // The task's caller knows what it waits for, and the team's row does not.
        let rows = rows.map(|row| match self.open.get(&row.task).map(Card::from) {
            Some(Card { waiting_for, waiting, .. }) => Card { waiting_for, waiting, ..row.clone() },
            None => row.clone(),
        });
        let open = Vec::from_iter(rows.chain(direct.into_iter().map(Card::from)));
        let at = |state| open.iter().filter(move |card| card.state == state).take(SHOWN).cloned();
        let mut cards = Vec::from_iter(at(State::Running).chain(at(State::Open)));
        let more = open.len() - cards.len();
        cards.extend(self.ended.iter().map(Card::from));
        Board { cards, more }
    }
}

/// Keeps `rows` up to date with the board of the person's team.
pub(crate) async fn follow_team(home: Home, rows: watch::Sender<Vec<Card>>) -> Infallible {
    let (settings, mut team_service) =
        (Settings::new(&home), Client::impatient(&home, &Name::team()));
    let mut seen = 0;
    loop {
        let team = Address { name: Name::team(), host: settings.current().team.host.clone() };
        let Ok(host) = Directory(&home).find(&team).map(|card| card.host) else {
            sleep(TEAM_CHECK).await;
            continue;
        };
        let round = async {
            if host.is_none() {
                seen = team_service.await_change(seen).await?;
            }
            let began = Instant::now();
            let listed = within(Team::ANSWERS_WITHIN, list(&home, host.clone())).await?;
            rows.send_if_modified(|rows| std::mem::replace(rows, listed) != *rows);
            // However large the board, the team's mailbox spends a fifth of its time on us at most.
            Result::<_>::Ok(began + if host.is_some() { REMOTE_CHECK } else { 5 * began.elapsed() })
        };
        match round.await {
            Ok(next) => sleep_until(next).await,
            Err(_) => {
                seen = 0;
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn list(home: &Home, host: Option<Name>) -> Result<Vec<Card>> {
    let team = Team {
        home: home.clone(),
        asker: Directory(home).card(&Name::me())?.party(),
        host,
        project: None,
    };
    let here = |address: &Address| localise(home, team.host.as_ref(), address);
    let card = |Row { task, gist, from, role, after, holder, .. }| Card {
        task,
        state: if holder.is_some() { State::Running } else { State::Open },
        text: gist,
        from: here(&from),
        to: holder.as_ref().map(here),
        role,
        after,
        waiting_for: None,
        waiting: None,
    };
    Ok(team.ask::<Vec<Row>>(Request::Query(Query::Board)).await?.into_iter().map(card).collect())
}

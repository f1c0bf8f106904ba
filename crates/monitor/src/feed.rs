//! Follows the mail and the tasks of a host, from a cursor at which it can be resumed.

use std::collections::HashSet;
use std::time::Duration;

use amp_mesh_broker::{BrokerClient, Filter};
use amp_mesh_host::{Directory, Home};
use amp_mesh_link::within;
use amp_mesh_mailbox::{Client, Summary};
use amp_mesh_protocol::{ErrorCode, Kind, Result, Status};
use amp_mesh_tasks::task::{Task, Tasks};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::hosts::RETRY_PAUSE;

/// How long a task lookup may take. A slower mailbox is asked again later, so as not to delay news.
const LOOKUP: Duration = Duration::from_secs(1);

/// The most tasks that are looked up at once, and the most that are remembered for a retry.
const AT_ONCE: usize = 64;

/// Messages and tasks in their latest state. Two changes in quick succession may be seen as one.
pub struct News {
    pub messages: Vec<Summary>,
    pub tasks: Vec<Task>,
}

pub struct Feed {
    home: Home,
    broker: BrokerClient,
    pub cursor: u64,
    /// Messages whose task could not be looked up.
    unexplained: Vec<Summary>,
}

impl Feed {
    /// Without a `cursor`, the feed starts now.
    pub async fn open(home: &Home, cursor: Option<u64>) -> Result<Self> {
        let mut broker = BrokerClient::new(home);
        let latest = broker.latest_change().await?;
        let cursor = cursor.unwrap_or(latest).min(latest);
        Ok(Self { home: home.clone(), broker, cursor, unexplained: Vec::new() })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<News> {
        let everything = Filter { with_waits: true, ..Filter::default() };
        let (mut messages, reached) = tokio::select! {
            news = self.broker.follow(&everything, self.cursor) => news?,
            () = sleep(RETRY_PAUSE), if !self.unexplained.is_empty() => (Vec::new(), self.cursor),
        };
        let tasks = self.tasks_behind(&messages).await;
        messages.retain(|message| message.kind != Kind::waiting());
        self.cursor = reached;
        Ok(News { messages, tasks })
    }

    pub(crate) async fn tasks_behind(&mut self, messages: &[Summary]) -> Vec<Task> {
        let mut asked = HashSet::new();
        // One message for each task: the latest new one, or else one whose lookup failed before.
        let concerned = messages.iter().rev().chain(&self.unexplained).filter(|it| {
            (it.may_be_an_order() || it.reply_to == Some(it.thread)) && asked.insert(it.thread)
        });
        let home = self.home.clone();
        let ask = |message: Summary| {
            let home = home.clone();
            async move { (within(LOOKUP, task_behind(&home, &message)).await, message) }
        };
        let concerned = Vec::from_iter(concerned.cloned());
        let answers: Vec<_> = stream::iter(concerned).map(ask).buffered(AT_ONCE).collect().await;
        let (mut tasks, mut unexplained) = (Vec::new(), Vec::new());
        for (answer, message) in answers.into_iter().rev() {
            match answer {
                Ok(task) => tasks.extend(task.filter(Task::is_listed)),
                Err(_) => unexplained.push(message),
            }
        }
        self.unexplained = unexplained.split_off(unexplained.len().saturating_sub(AT_ONCE));
        tasks
    }
}

/// The task that a message belongs to, preferably the caller's copy, which is authoritative. An
/// error means that a mailbox which may know the task does not answer.
pub(crate) async fn task_behind(home: &Home, message: &Summary) -> Result<Option<Task>> {
    let mut found = Ok(None);
    for party in [&message.from, &message.to] {
        let Ok(card) = Directory(home).confirm(party) else { continue };
        match Tasks(Client::impatient(home, &card.name)).get(message.thread).await {
            Ok(mut task) => {
                // The caller's receipt may still be on its way, and will be no news to the index.
                task.begun |= message.id == task.id
                    && matches!(message.status, Status::Delivered(_) | Status::Uncertain);
                if task.caller.key == card.key {
                    return Ok(Some(task));
                }
                found = found.map(|_| Some(task));
            }
            Err(error) if error.code == ErrorCode::Unreachable => found = Err(error),
            Err(_) => {}
        }
    }
    found
}

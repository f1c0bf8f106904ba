//! What happens to the mail and the tasks of a host, from a point that can be returned to.

use std::collections::HashSet;

use amp_mesh_broker::{BrokerClient, Filter};
use amp_mesh_mailbox::host::{Directory, Home};
use amp_mesh_mailbox::{Client, Summary};
use amp_mesh_patterns::task::{Task, Tasks};
use amp_mesh_protocol::Result;

/// Each in its latest state. What changes twice in quick succession may be seen once.
pub struct News {
    pub messages: Vec<Summary>,
    pub tasks: Vec<Task>,
}

pub struct Feed {
    home: Home,
    broker: BrokerClient,
    pub cursor: u64,
}

impl Feed {
    /// From now on, without a `cursor`.
    pub async fn open(home: &Home, cursor: Option<u64>) -> Result<Self> {
        let mut broker = BrokerClient::new(home);
        let latest = broker.latest_change().await?;
        Ok(Self { home: home.clone(), broker, cursor: cursor.unwrap_or(latest).min(latest) })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<News> {
        let (messages, reached) = self.broker.follow(&Filter::default(), self.cursor).await?;
        let tasks = self.tasks_behind(&messages).await;
        self.cursor = reached;
        Ok(News { messages, tasks })
    }

    pub(crate) async fn tasks_behind(&self, messages: &[Summary]) -> Vec<Task> {
        let (mut tasks, mut asked) = (Vec::new(), HashSet::new());
        for message in messages {
            if (message.may_be_an_order() || message.reply_to == Some(message.thread))
                && asked.insert(message.thread)
            {
                tasks.extend(task_behind(&self.home, message).await.filter(Task::is_listed));
            }
        }
        tasks
    }
}

/// As its caller has it, since that is the truth, or else as its worker does.
pub(crate) async fn task_behind(home: &Home, message: &Summary) -> Option<Task> {
    let mut found = None;
    for party in [&message.to, &message.from] {
        let Ok(card) = Directory(home).confirm(party) else { continue };
        match Tasks(Client::new(home, &card.name)).get(message.thread).await {
            Ok(task) if task.caller.key == card.key => return Some(task),
            task => found = task.ok().or(found),
        }
    }
    found
}

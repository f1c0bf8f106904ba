//! The events of a monitor, and the queue through which its followers send them.

use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::{Address, MessageId, Request};
use amp_mesh_tasks::task::Task;
use tokio::sync::mpsc;

use crate::{Agent, Board};

/// The most batches in the queue. A slow reader then holds up the followers, and loses nothing.
const BATCHES: usize = 8;

#[derive(Clone, Debug)]
pub enum Event {
    /// Whether the broker answers. The first one comes after all of this host's agents.
    Link(bool),
    Agent(Box<Agent>),
    Removed(Address),
    /// How many messages wait for the person.
    Unread(u64),
    Message(Box<Summary>),
    Task(Box<Task>),
    Approval(Box<Approval>),
    /// Something has begun to wait for the person. All that wait are told at the start.
    Request(Box<Request>),
    /// That request can no longer be answered.
    Settled(MessageId),
    Board(Board),
    /// All mail up to this cursor has been reported. Another monitor can start from it.
    Reached(u64),
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub task: Task,
    /// Who asks, and all that decides what would run. Empty once the approval has ended.
    pub request: String,
}

#[derive(Clone)]
pub(crate) struct Outlet(mpsc::Sender<Vec<Event>>);

impl Outlet {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Vec<Event>>) {
        let (sender, receiver) = mpsc::channel(BATCHES);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, events: Vec<Event>) {
        if !events.is_empty() {
            let _ = self.0.send(events).await;
        }
    }
}

//! What a monitor tells, and the queue by which its followers tell it.

use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::Address;
use amp_mesh_tasks::task::Task;
use tokio::sync::mpsc;

use crate::{Agent, Board};

/// Batches that may wait. A slow reader then holds up the asking, and loses nothing.
const BATCHES: usize = 8;

#[derive(Clone, Debug)]
pub enum Event {
    /// Whether the broker answers. The first says that all of this host's agents have been told.
    Link(bool),
    Agent(Box<Agent>),
    Removed(Address),
    /// How many messages wait for the person.
    Unread(u64),
    Message(Box<Summary>),
    Task(Box<Task>),
    Approval(Box<Approval>),
    Board(Board),
    /// The mail has been told up to this point, from which another monitor can start.
    Reached(u64),
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub task: Task,
    /// Who asks, and all that decides what would run. Empty once it has ended.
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

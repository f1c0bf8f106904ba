//! The signed extension that makes a message part of a task.

use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Address, Content, Envelope, marks};
use serde::{Deserialize, Serialize};

use super::{Cause, Deadline, Task, Terms, Waiting};

pub const NAME: &str = "task";

/// What a message does to a task. Every message but the order names its task in `reply_to`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// Opens a task. Its deadline is the message's expiry, unless the terms give a working time.
    Order(Box<Terms>),
    /// From the worker: the task has ended, and the body is its result.
    Report(Cause),
    /// From the caller: the task has ended, so work on it can stop.
    Recall(Cause),
    /// Changes nothing, such as a reminder or a result that came too late.
    Remark,
    /// From the worker: what the task waits for now.
    Waiting(Option<Waiting>),
}

/// `None` for ordinary mail, and for a meaning from a later version.
pub fn meaning(envelope: &Envelope) -> Option<Meaning> {
    envelope.mark(NAME)
}

/// The message that opens a task when it is sent.
pub fn order(to: Address, text: String, terms: Terms, deadline: impl Into<Deadline>) -> Draft {
    let deadline = deadline.into();
    let terms = Terms { working_time: deadline.working_time(), ..terms };
    let content = Content { kind: terms.purpose.kind(), ..Content::text(text) };
    // A task for a person that has no chosen deadline waits as long as their other mail.
    let ttl = (!to.name.is_me() || terms.working_time.is_none()).then(|| deadline.ttl());
    let draft = Draft { ttl, starts_chain: true, ..Draft::new(to, content) };
    Meaning::Order(Box::new(terms)).mark(draft)
}

impl Meaning {
    fn mark(&self, mut draft: Draft) -> Draft {
        draft.extensions.insert(NAME.into(), marks::encode(self));
        draft
    }

    /// A message in the thread of `task`.
    pub(super) fn about(&self, task: &Task, to: &Address, content: Content) -> Draft {
        let (reply_to, thread) = (Some(task.id), Some(task.id));
        self.mark(Draft { reply_to, thread, ..Draft::new(to.clone(), content) })
    }
}

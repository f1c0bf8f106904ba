//! Which messages belong in the trace of another.

use std::collections::HashMap;

use amp_mesh_mailbox::Summary;
use amp_mesh_protocol::MessageId;

/// The most messages in one trace.
pub(crate) const MOST: usize = 1000;

/// The mail that follows from each message: a team's copies of it and, for an order, its thread.
#[derive(Default)]
pub(crate) struct FollowUps {
    children: HashMap<MessageId, Vec<Child>>,
}

struct Child {
    id: MessageId,
    is_order: bool,
    is_reply: bool,
}

impl FollowUps {
    pub(crate) fn add(&mut self, message: &Summary) {
        let thread = Some(message.thread).filter(|thread| *thread != message.id);
        for (parent, is_reply) in [(thread, true), (message.original, false)] {
            let Some(parent) = parent else { continue };
            let child = Child { id: message.id, is_order: message.may_be_an_order(), is_reply };
            self.children.entry(parent).or_default().push(child);
        }
    }

    /// The roots, and then all that descends from them.
    pub(crate) fn of(mut self, roots: &[Summary]) -> Vec<MessageId> {
        let mut found = Vec::from_iter(roots.iter().map(|it| (it.id, it.may_be_an_order())));
        let mut next = 0;
        while let Some(&(id, is_order)) = found.get(next) {
            for child in self.children.remove(&id).unwrap_or_default() {
                let belongs = found.len() < MOST && (is_order || !child.is_reply);
                if belongs && found.iter().all(|(known, _)| *known != child.id) {
                    found.push((child.id, child.is_order));
                }
            }
            next += 1;
        }
        found.into_iter().map(|(id, _)| id).collect()
    }
}

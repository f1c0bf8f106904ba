//! Several agents may raise an alert about one thing. The person's mailbox keeps the first.

use std::time::Duration;

use amp_mesh_mailbox::brakes::Occasion;
use amp_mesh_mailbox::store::{Event, Pattern};
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Origin, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::book::Book;

const TOLD: Book<Told> = Book::named("occasion");

#[derive(Serialize, Deserialize)]
struct Told {
    id: MessageId,
    at: Timestamp,
}

pub struct Rules;

impl Pattern for Rules {
    fn name(&self) -> &'static str {
        Occasion::MARK
    }

    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()> {
        match event {
            Event::Received(alert, _) if alert.origin == Origin::System => {
                let Some(Occasion { key, seconds }) = alert.mark(self.name()) else {
                    return Ok(());
                };
                let (id, at) = (MessageId::derived(&(key, &alert.from.address.host)), store.now());
                match TOLD.get(store, id)? {
                    // A record from the future was made by a wrong clock, and is replaced.
                    Some(told)
                        if told.at <= at && at.since(told.at) < Duration::from_secs(seconds) =>
                    {
                        store.discard(alert.id)
                    }
                    _ => TOLD.put(store, id, &Told { id, at }),
                }
            }
            Event::Prune(before) => forget(store, *before),
            _ => Ok(()),
        }
    }

    /// Forgets all alerts, so that the next is shown. The person has acted on the earlier ones.
    fn answer(&self, store: &mut Transaction, _: &Value) -> Outcome<Option<Value>> {
        forget(store, Timestamp(u64::MAX)).map(|()| Some(Value::Null))
    }
}

fn forget(store: &mut Transaction, before: Timestamp) -> Outcome<()> {
    let mut old = TOLD.all(store)?.into_iter().filter(|told| told.at < before);
    old.try_for_each(|told| TOLD.remove(store, told.id))
}

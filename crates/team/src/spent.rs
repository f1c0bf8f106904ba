//! Fresh workers that have failed. The latest stay to be looked at, and a night must not fill the
//! machine with the rest.

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Party, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Agenda, World};
use amp_mesh_tasks::book::Book;

const SPENT: Book<Spent> = Book::named("team/spent");

const KEPT: usize = 3;

#[derive(Serialize, Deserialize)]
struct Spent {
    worker: Party,
    at: Timestamp,
}

/// Only its own host can remove a worker.
pub(super) fn note(store: &mut Transaction, worker: Party) -> Outcome<()> {
    let (id, at) = (MessageId::derived(&worker.key), store.now());
    if worker.address.host.is_some() { Ok(()) } else { SPENT.put(store, id, &Spent { worker, at }) }
}

/// None is kept if it `is_in_the_way` of a new worker.
pub(super) fn review(
    store: &mut Transaction,
    world: &World,
    agenda: &mut Agenda,
    is_in_the_way: bool,
) -> Outcome<()> {
    let (mut present, gone): (Vec<_>, Vec<_>) =
        SPENT.all(store)?.into_iter().partition(|it| world.party(&it.worker).is_some());
    present.sort_by_key(|spent| std::cmp::Reverse(spent.at));
    agenda
        .dismiss
        .extend(present.into_iter().skip(if is_in_the_way { 0 } else { KEPT }).map(|it| it.worker));
    gone.iter().try_for_each(|spent| SPENT.remove(store, MessageId::derived(&spent.worker.key)))
}

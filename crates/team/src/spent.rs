//! Fresh workers that have failed. The latest few stay for the person to inspect, and the rest are
//! removed so that they do not pile up.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Party, Timestamp};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::Context;

const SPENT: Book<Spent> = Book::named("team/spent");

const KEPT: usize = 3;

#[derive(Serialize, Deserialize)]
struct Spent {
    worker: Party,
    at: Timestamp,
}

/// Records a failed worker of this host. A worker elsewhere can be removed only by its own host.
pub(super) fn note(store: &mut Transaction, worker: Party) -> Outcome<()> {
    let (id, at) = (MessageId::derived(&worker.key), store.now());
    if worker.address.host.is_some() { Ok(()) } else { SPENT.put(store, id, &Spent { worker, at }) }
}

/// Dismisses the older failed workers, or all of them if one `is_in_the_way` of a new hire.
pub(super) fn review(cx: &mut Context, is_in_the_way: bool) -> Outcome<()> {
    let (mut present, gone): (Vec<_>, Vec<_>) =
        SPENT.all(cx.store)?.into_iter().partition(|it| cx.world.party(&it.worker).is_some());
    present.sort_by_key(|spent| std::cmp::Reverse(spent.at));
    let kept = if is_in_the_way { 0 } else { KEPT };
    cx.agenda.dismiss.extend(present.into_iter().skip(kept).map(|it| it.worker));
    gone.iter().try_for_each(|spent| SPENT.remove(cx.store, MessageId::derived(&spent.worker.key)))
}

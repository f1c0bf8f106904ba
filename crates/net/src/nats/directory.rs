//! The hosts' records in the key-value bucket.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_protocol::{Result, decode, encode, limits};
use async_nats::Subject;
use async_nats::jetstream::kv;
use async_nats::jetstream::stream::LastRawMessageErrorKind;
use futures_util::StreamExt;
use tokio::sync::Notify;

use super::session::{Session, failed};
use crate::node::{Duty, Node};

/// Changes are heard as they are made, except while we reconnect.
const READ_DIRECTORY_EVERY: Duration = Duration::from_secs(10);

const PUT_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn publish_record(node: &Node, directory: &kv::Store) -> Result<Infallible> {
    loop {
        let members = &node.membership().members;
        let record = encode(&members.signed());
        // A full server refuses the record, and gets room only if we go on fetching mail.
        if let Err(error) = directory.put(node.id.to_string(), record.into()).await {
            let refusal = failed(format!("it refuses this host's record: {error}"));
            node.note_attempt(Duty::Nats, Err(refusal));
            tokio::time::sleep(PUT_AGAIN_AFTER).await;
            continue;
        }
        node.note_attempt(Duty::Nats, Ok(()));
        node.until(|state| state.membership.members.own() != members.own()).await;
    }
}

/// Follows the hosts' records. It avoids a KV watch, whose consumer a cluster may place on a node
/// that has just died.
pub(super) async fn follow(
    node: &Node,
    session: &Session,
    directory: &kv::Store,
    informed: &Notify,
) -> Result<Infallible> {
    let keys = format!("{}>", directory.prefix);
    let mut puts = session.client.subscribe(keys.clone()).await.map_err(failed)?;
    let learn = |records: Vec<_>| node.amend(|ours, now| ours.learn_ahead_of_mail(&records, now));
    // All records are kept, because one may arrive before the record that vouches for it.
    let (mut latest, mut seen) = (BTreeMap::new(), 0);
    let mut note = |key: Subject, value: &[u8]| {
        let has_room = latest.len() < 2 * limits::HOSTS || latest.contains_key(&key);
        latest.extend(decode(value).ok().filter(|_| has_room).map(|record| (key, record)));
        Vec::from_iter(latest.values().cloned())
    };
    loop {
        let created = directory.stream.get_info().await.map_err(failed)?.created;
        if created != directory.stream.cached_info().created {
            return Err(failed("the server has lost its store"));
        }
        let mut records = Vec::new();
        loop {
            match directory.stream.get_first_raw_message_by_subject(&keys, seen + 1).await {
                Ok(entry) => {
                    (seen, records) = (entry.sequence, note(entry.subject, &entry.payload))
                }
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => break,
                Err(error) => return Err(failed(error)),
            }
        }
        learn(records)?;
        informed.notify_one();
        let read_again = tokio::time::Instant::now() + READ_DIRECTORY_EVERY;
        while let Ok(put) = tokio::time::timeout_at(read_again, puts.next()).await {
            let put = put.ok_or_else(|| failed("the connection has closed"))?;
            learn(note(put.subject, &put.payload))?;
        }
    }
}

//! Fetches the parcels that were left for this host.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, within};
use amp_mesh_protocol::{ErrorCode, FrameKind, MessageId, Result, decode};
use async_nats::jetstream;
use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;

use super::CONNECT_WITHIN;
use super::pieces::{Assembler, Piece};
use super::session::failed;
use crate::node::Node;

/// The most pieces in one pull, unless the server allows fewer.
const PULLED: i64 = 4;

/// The most pieces that wait for their acknowledgement, unless the server allows fewer.
const UNACKNOWLEDGED: i64 = 64;

/// A pull ends after this long, so that a pull lost with a failed server is made again.
const PULL_FOR: Duration = Duration::from_secs(3);

/// Delivery is retried, since the mailbox may be changing owner or the sender be over its rate.
const DELIVERY_ATTEMPTS: u32 = 40;
const DELIVERY_PAUSE: Duration = Duration::from_millis(250);

/// A sender's record may arrive just after its parcel, so a refused parcel is retried after
/// `DOUBT_FOR`. All mail waits meanwhile, so this happens at most once in `DOUBT_EVERY`.
const DOUBT_FOR: Duration = Duration::from_secs(1);
const DOUBT_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn fetch(node: &Node, consumer: &PullConsumer) -> Result<Infallible> {
    let info = consumer.cached_info();
    let at_most =
        |ours: i64, theirs: i64| if theirs > 0 { ours.min(theirs) } else { ours } as usize;
    let pulled = at_most(PULLED, info.config.max_batch);
    let most_held = at_most(UNACKNOWLEDGED, info.config.max_ack_pending);
    let (mut assembler, mut doubted_at) = (Assembler::default(), None);
    let mut held: Vec<(Option<MessageId>, jetstream::Message)> = Vec::new();
    let mut expected = info.delivered.consumer_sequence;
    loop {
        let batch = consumer.batch().max_messages(pulled).expires(PULL_FOR);
        let mut batch = batch.messages().await.map_err(failed)?;
        while let Some(message) = batch.next().await {
            let message = message.map_err(failed)?;
            let jetstream::message::Info { consumer_sequence, pending, .. } =
                message.info().map_err(failed)?;
            expected += 1;
            if consumer_sequence != expected {
                return Err(failed("a parcel was lost on the way from the server"));
            }
            let piece = decode::<Piece>(&message.payload);
            let parcel = piece.as_ref().ok().map(|piece| piece.parcel);
            held.push((parcel, message));
            let is_finished = match piece.and_then(|piece| assembler.add(piece)).transpose() {
                None => false,
                Some(Ok(whole)) => {
                    take_in(node, whole, &mut doubted_at).await;
                    true
                }
                Some(Err(error)) => {
                    node.note_drop(&error);
                    true
                }
            };
            // A piece is acknowledged once its parcel is stored, or earlier if holding it could
            // block the rest. If we then die before storing the parcel, its sender posts it again.
            let is_in_the_way = pending == 0 || held.len() >= most_held;
            let done = held.extract_if(.., |it| is_in_the_way || (is_finished && it.0 == parcel));
            for (_, message) in Vec::from_iter(done) {
                message.ack().await.map_err(failed)?;
            }
        }
    }
}

/// A parcel that cannot be delivered is dropped. Its mail is still queued, and is posted again.
async fn take_in(node: &Node, payload: Vec<u8>, doubted_at: &mut Option<Instant>) {
    let parcel = Frame { kind: FrameKind::PARCEL, payload };
    for attempts_left in (0..DELIVERY_ATTEMPTS).rev() {
        let Err(error) = within(CONNECT_WITHIN * 2, node.on_parked(&parcel)).await else { break };
        let pause = match error.code {
            ErrorCode::Unreachable | ErrorCode::Busy if attempts_left > 0 => DELIVERY_PAUSE,
            _ if attempts_left > 0 && doubted_at.is_none_or(|at| at.elapsed() > DOUBT_EVERY) => {
                *doubted_at = Some(Instant::now());
                DOUBT_FOR
            }
            _ => {
                node.note_drop(&error);
                break;
            }
        };
        tokio::time::sleep(pause).await;
    }
}

//! Fetches the parcels that were left for this host.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, within};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{ErrorCode, MessageId, Result};
use async_nats::jetstream;
use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;

use super::CONNECT_WITHIN;
use crate::nats::pieces::{Assembler, Piece};
use crate::nats::session::failed;
use crate::node::Node;

/// The most pieces in one pull, unless the server allows fewer.
const PULLED: i64 = 4;

/// The most pieces that wait for their acknowledgement, unless the server allows fewer.
const UNACKNOWLEDGED: i64 = 64;

/// A pull ends after this long, so that one which a failed server took with it is made again.
const PULL_FOR: Duration = Duration::from_secs(3);

/// A parcel's mailbox may be changing hands, or its host be past its rate.
const DELIVERY_ATTEMPTS: u32 = 40;
const DELIVERY_PAUSE: Duration = Duration::from_millis(250);

/// A sender's record may be a moment behind its parcel. All mail waits meanwhile, so that benefit
/// of the doubt is given only once in the second time.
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
            let parcel = piece.as_ref().ok().map(Piece::parcel);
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
            // A piece stays on the server until its parcel is stored, unless that could keep the
            // rest from coming. If we die before it does, the sender posts the parcel again.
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

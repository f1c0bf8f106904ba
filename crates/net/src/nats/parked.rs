//! Fetches the parcels that were left for this host, and puts their pieces together.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, within};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{Error, ErrorCode, MessageId, Result, limits};
use async_nats::jetstream;
use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;

use super::CONNECT_WITHIN;
use super::session::{PIECE_BYTES, Piece, failed};
use crate::node::Node;

/// Parcels of which only some pieces have come. Past it, they are left to be delivered again.
const INCOMPLETE: usize = 16;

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
    let mut incomplete: HashMap<MessageId, Vec<(Piece, jetstream::Message)>> = HashMap::new();
    let mut doubted_at = None;
    let mut expected = consumer.cached_info().delivered.consumer_sequence;
    loop {
        let mut batch =
            consumer.batch().max_messages(4).expires(PULL_FOR).messages().await.map_err(failed)?;
        while let Some(message) = batch.next().await {
            let message = message.map_err(failed)?;
            expected += 1;
            if message.info().map_err(failed)?.consumer_sequence != expected {
                return Err(failed("a parcel was lost on the way from the server"));
            }
            let fits = |piece: &Piece| {
                piece.index < piece.count && piece.count <= limits::REMOTE_FRAME_BYTES / PIECE_BYTES
            };
            let Some(piece) = decode(&message.payload).ok().filter(fits) else {
                node.note_drop(&Error::new(
                    ErrorCode::Malformed,
                    "the stream holds what is no parcel",
                ));
                message.ack().await.map_err(failed)?;
                continue;
            };
            if incomplete.len() >= INCOMPLETE && !incomplete.contains_key(&piece.parcel) {
                // Their sender died halfway, and has posted again since.
                for (_, message) in incomplete.drain().flat_map(|(_, pieces)| pieces) {
                    message.ack().await.map_err(failed)?;
                }
            }
            let (id, count) = (piece.parcel, piece.count);
            let pieces = incomplete.entry(id).or_default();
            pieces.retain(|(earlier, _)| earlier.index != piece.index);
            pieces.push((piece, message));
            if pieces.len() >= count {
                take_in(node, incomplete.remove(&id).unwrap_or_default(), &mut doubted_at).await?;
            }
        }
    }
}

/// A parcel that cannot be delivered is dropped. Its mail is still queued, and is posted again.
async fn take_in(
    node: &Node,
    mut pieces: Vec<(Piece, jetstream::Message)>,
    doubted_at: &mut Option<Instant>,
) -> Result<()> {
    pieces.sort_by_key(|(piece, _)| piece.index);
    let payload = pieces.iter().flat_map(|(piece, _)| &piece.bytes).copied().collect();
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
    for (_, message) in pieces {
        message.ack().await.map_err(failed)?;
    }
    Ok(())
}

//! A connection to the server, and the two ways to send a parcel over it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use amp_mesh_link::Frame;
use amp_mesh_protocol::{Error, ErrorCode, FrameKind, HostId, Result, encode, err};
use async_nats::{Client, Request, jetstream};

use super::{pieces, streams};
use crate::unreachable;

/// A host that is online makes room in a full stream as it fetches a parcel's earlier pieces.
const ROOM_WITHIN: Duration = Duration::from_secs(3);
const ROOM_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) jetstream: jetstream::Context,
    pub(crate) stream: jetstream::stream::Stream,
    /// What the subjects of this mesh start with.
    pub(crate) prefix: String,
}

impl Session {
    /// Asks a host that is online. The caller must bound the wait.
    pub(crate) async fn ask(&self, host: HostId, parcel: &Frame) -> Result<Frame> {
        let too_large = || failed("the request or its answer is over the server's max_payload");
        if parcel.payload.len() > self.client.max_payload() {
            return Err(too_large());
        }
        let request = Request::new().payload(parcel.payload.clone().into()).timeout(None);
        let answer =
            self.client.send_request(format!("{}.call.{host}", self.prefix), request).await;
        let answer = answer.map_err(|_| unreachable("it is not connected to NATS"))?;
        if answer.payload.is_empty() {
            return Err(too_large());
        }
        Ok(Frame { kind: FrameKind::PARCEL, payload: answer.payload.into() })
    }

    /// Returns once the stream has the parcel. Fails with `Busy` if it has no room for that.
    pub(crate) async fn park(&self, host: HostId, parcel: &Frame) -> Result<Frame> {
        let mut stored = Vec::new();
        for piece in pieces::cut(&parcel.payload, self.largest_message()) {
            let patience = if stored.is_empty() { Duration::ZERO } else { ROOM_WITHIN };
            match self.publish(host, encode(&piece), patience).await {
                Ok(sequence) => stored.push(sequence),
                Err(error) if error.code == ErrorCode::Busy => {
                    // Otherwise each retry would leave more pieces in the way of other mail.
                    for sequence in stored {
                        let _ = self.stream.delete_message(sequence).await;
                    }
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Frame { kind: FrameKind::PARKED, payload: Vec::new() })
    }

    /// The least of the server's limit, the stream's, and a quarter of the stream's size.
    fn largest_message(&self) -> usize {
        let config = &self.stream.cached_info().config;
        // The server gives -1 or 0 for a limit that is not set.
        let limits = [config.max_message_size.into(), config.max_bytes / 4];
        let limits = limits.into_iter().flat_map(usize::try_from).filter(|bytes| *bytes > 0);
        limits.fold(self.client.max_payload(), usize::min)
    }

    /// Returns the piece's number in the stream.
    async fn publish(&self, host: HostId, piece: Vec<u8>, patience: Duration) -> Result<u64> {
        let (subject, began) = (format!("{}.mail.{host}", self.prefix), Instant::now());
        loop {
            let sent = self.jetstream.publish(subject.clone(), piece.clone().into()).await;
            let error = match sent.map_err(failed)?.await {
                Ok(stored) => return Ok(stored.sequence),
                Err(error) => error,
            };
            let refusal = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
            let Some(refusal) = refusal.filter(|it| is_out_of_room(it)) else {
                return Err(failed(error));
            };
            if began.elapsed() >= patience {
                return Err(err!(Busy, "NATS has no room until hosts fetch their mail: {refusal}"));
            }
            tokio::time::sleep(ROOM_PAUSE).await;
        }
    }
}

fn is_out_of_room(refusal: &jetstream::Error) -> bool {
    let code = refusal.error_code();
    code == jetstream::ErrorCode::STREAM_STORE_FAILED || streams::NO_ROOM.contains(&code)
}

pub(crate) fn failed(cause: impl Display) -> Error {
    unreachable(format!("NATS: {cause}"))
}

//! A connection to the server, and the two ways to send a parcel over it.

use std::fmt::Display;

use amp_mesh_link::Frame;
use amp_mesh_protocol::frame::{FrameKind, encode};
use amp_mesh_protocol::{Error, HostId, MessageId, Result};
use async_nats::{Client, Request, jetstream};
use serde::{Deserialize, Serialize};

use crate::unreachable;

/// Well under a server's usual limit of 1 MiB for a message.
pub(super) const PIECE_BYTES: usize = 600 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub parcel: MessageId,
    pub index: usize,
    pub count: usize,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    /// What the subjects of this mesh start with.
    pub(super) prefix: String,
}

impl Session {
    /// For a host that is online. The caller bounds the wait.
    pub(crate) async fn ask(&self, host: HostId, parcel: &Frame) -> Result<Frame> {
        let request = Request::new().payload(parcel.payload.clone().into()).timeout(None);
        let answer =
            self.client.send_request(format!("{}.call.{host}", self.prefix), request).await;
        let answer = answer.map_err(|_| unreachable("it is not connected to NATS"))?;
        Ok(Frame { kind: FrameKind::PARCEL, payload: answer.payload.into() })
    }

    /// Returns once the stream has the parcel.
    pub(crate) async fn park(&self, host: HostId, parcel: &Frame) -> Result<Frame> {
        let (id, pieces) = (MessageId::random(), parcel.payload.chunks(PIECE_BYTES));
        let count = pieces.len();
        for (index, bytes) in pieces.enumerate() {
            let piece = encode(&Piece { parcel: id, index, count, bytes: bytes.into() });
            let publishing =
                self.jetstream.publish(format!("{}.mail.{host}", self.prefix), piece.into());
            publishing.await.map_err(failed)?.await.map_err(failed)?;
        }
        Ok(Frame { kind: FrameKind::PARKED, payload: Vec::new() })
    }
}

pub(super) fn failed(cause: impl Display) -> Error {
    unreachable(format!("NATS: {cause}"))
}

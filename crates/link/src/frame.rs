//! A frame in memory, and on a stream.

use amp_mesh_protocol::frame::{self, Header};
use amp_mesh_protocol::{Error, FrameKind, Result, err};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::lost;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn postcard(kind: FrameKind, value: &impl Serialize) -> Self {
        Self { kind, payload: frame::encode(value) }
    }

    pub fn json(kind: FrameKind, value: &impl Serialize) -> Self {
        let payload = serde_json::to_vec(value).expect("our types use only what JSON can encode");
        Self { kind, payload }
    }

    pub fn parse_json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.payload).map_err(|cause| {
            // serde's own message may quote the payload, and errors are logged.
            err!(Unsupported, "a frame is not understood from column {}", cause.column())
                .hint("two versions of amp may be running; `amp doctor` lists them")
        })
    }

    /// An error becomes a frame like any other answer.
    pub fn answering(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self::json(FrameKind::ERROR, &error))
    }

    /// The reverse of [`answering`](Self::answering): an error frame becomes an error again.
    pub fn or_error(self) -> Result<Self> {
        if self.kind == FrameKind::ERROR { Err(self.parse_json()?) } else { Ok(self) }
    }

    pub fn of_kind(self, expected: FrameKind) -> Result<Self> {
        if self.kind == expected { Ok(self) } else { Err(self.unexpected()) }
    }

    /// The answer to a frame of a kind that the receiver does not serve.
    pub fn unexpected(&self) -> Error {
        err!(Unsupported, "unexpected frame of kind {}", self.kind.0)
    }
}

pub(crate) async fn write_frame(
    to: &mut (impl AsyncWrite + Unpin),
    version: u8,
    frame: &Frame,
) -> Result<()> {
    let header = Header { version, kind: frame.kind, length: frame.payload.len() };
    to.write_all(&[&header.to_bytes()?[..], &frame.payload].concat()).await.map_err(lost)
}

pub(crate) async fn read_frame(
    from: &mut (impl AsyncRead + Unpin),
    version: u8,
    most: usize,
) -> Result<Frame> {
    let mut header = [0; Header::BYTES];
    from.read_exact(&mut header).await.map_err(lost)?;
    let header = Header::from_bytes(header)?.within(most)?;
    if header.version != version {
        return Err(err!(Malformed, "a frame has version {}, not {version}", header.version));
    }
    let mut payload = vec![0; header.length];
    from.read_exact(&mut payload).await.map_err(lost)?;
    Ok(Frame { kind: header.kind, payload })
}

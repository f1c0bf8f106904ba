//! Frames over any byte stream.

use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll};

use amp_mesh_protocol::frame::{self, FrameKind, Header, Hello, VERSIONS};
use amp_mesh_protocol::{Error, ErrorCode, Result, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// Holds a small frame whole. Larger payloads bypass the buffer, and idle links stay cheap.
const READ_BUFFER: usize = 1024;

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
            let message = format!("a frame is not understood from column {}", cause.column());
            Error::new(ErrorCode::Unsupported, message)
                .hint("two versions of amp may be running; `amp doctor` lists them")
        })
    }

    /// An error becomes a frame like any other answer.
    pub fn answering(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self::json(FrameKind::ERROR, &error))
    }

    /// The reverse.
    pub fn or_error(self) -> Result<Self> {
        if self.kind == FrameKind::ERROR { Err(self.parse_json()?) } else { Ok(self) }
    }

    pub fn of_kind(self, expected: FrameKind) -> Result<Self> {
        if self.kind == expected { Ok(self) } else { Err(self.unexpected()) }
    }

    /// The answer to a frame of a kind that the receiver does not serve.
    pub fn unexpected(&self) -> Error {
        Error::new(ErrorCode::Unsupported, format!("unexpected frame of kind {}", self.kind.0))
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

/// One side asks and the other answers, strictly in turn.
///
/// Only [`closed`](Self::closed) is cancel-safe: after cancelling anything else, drop the link.
pub struct Link {
    stream: BufReader<Box<dyn Stream>>,
    version: u8,
}

impl Link {
    /// Agrees on a version over a stream whose peer is already authenticated.
    pub async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static,
    ) -> Result<Self> {
        let stream = BufReader::with_capacity(READ_BUFFER, Box::new(stream) as Box<dyn Stream>);
        let mut link = Self { stream, version: 0 };
        link.send(&Frame::json(FrameKind::HELLO, &VERSIONS)).await?;
        let hello =
            read_frame(&mut link.stream, 0, READ_BUFFER).await?.of_kind(FrameKind::HELLO)?;
        link.version = VERSIONS.agree(hello.parse_json::<Hello>()?)?;
        Ok(link)
    }

    pub async fn send(&mut self, frame: &Frame) -> Result<()> {
        write_frame(&mut self.stream, self.version, frame).await
    }

    pub async fn receive(&mut self) -> Result<Frame> {
        read_frame(&mut self.stream, self.version, limits::FRAME_BYTES).await
    }

    pub(crate) fn version(&self) -> u8 {
        self.version
    }

    pub(crate) fn split(self) -> (impl AsyncRead + Unpin, impl AsyncWrite + Unpin) {
        tokio::io::split(self.stream)
    }

    /// Sends `request` and returns the answer, of whatever kind, or the peer's error.
    pub async fn exchange(&mut self, request: &Frame) -> Result<Frame> {
        self.send(request).await?;
        self.receive().await?.or_error()
    }

    /// Sends `request` and returns an answer of the `expected` kind, or the peer's error.
    pub async fn ask(&mut self, request: &Frame, expected: FrameKind) -> Result<Frame> {
        self.exchange(request).await?.of_kind(expected)
    }

    /// Resolves when the peer hangs up or speaks out of turn.
    pub async fn closed(&mut self) {
        std::future::poll_fn(|context| self.poll_closed(context)).await;
    }

    /// As [`closed`](Self::closed), for a task that watches many links.
    pub fn poll_closed(&mut self, context: &mut Context) -> Poll<()> {
        Pin::new(&mut self.stream).poll_fill_buf(context).map(drop)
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
        let message = format!("a frame has version {}, not {version}", header.version);
        return Err(Error::new(ErrorCode::Malformed, message));
    }
    let mut payload = vec![0; header.length];
    from.read_exact(&mut payload).await.map_err(lost)?;
    Ok(Frame { kind: header.kind, payload })
}

pub(crate) fn lost(cause: impl Display) -> Error {
    Error::new(ErrorCode::Unreachable, format!("the connection was lost: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_peer_with_no_version_in_common_is_refused() {
        let (ours, mut theirs) = tokio::io::duplex(256);
        let hello = br#"{"oldest":7,"newest":9,"later":true}"#;
        theirs.write_all(&[0, 0, 0, 0, 0, hello.len() as u8]).await.unwrap();
        theirs.write_all(hello).await.unwrap();
        let error = Link::handshake(ours).await.err().unwrap();
        assert_eq!(error.code, ErrorCode::Unsupported);
        assert!(error.message.contains("protocol 7 to 9"), "{error}");
    }

    #[tokio::test]
    async fn a_frame_that_is_cut_short_is_not_a_frame() {
        let (a, b) = tokio::io::duplex(256);
        let (mut a, mut b) = tokio::try_join!(Link::handshake(a), Link::handshake(b)).unwrap();
        a.stream.write_all(&[1, 3, 0, 0, 0, 9, b'{']).await.unwrap();
        drop(a);
        assert_eq!(b.receive().await.unwrap_err().code, ErrorCode::Unreachable);
    }
}

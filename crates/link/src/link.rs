//! Requests and answers in turn, over any byte stream.

use std::pin::Pin;
use std::task::{Context, Poll};

use amp_mesh_protocol::frame::{Hello, VERSIONS};
use amp_mesh_protocol::{FrameKind, Result, limits};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader};

use crate::frame::{Frame, read_frame, write_frame};

/// Holds a small frame whole. Larger payloads bypass the buffer, and idle links stay cheap.
const READ_BUFFER: usize = 1024;

/// A stream of bytes that a link can run over.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static> Stream for T {}

/// One side asks and the other answers, strictly in turn.
///
/// Only [`closed`](Self::closed) is cancel-safe: after cancelling anything else, drop the link.
pub struct Link {
    stream: BufReader<Box<dyn Stream>>,
    version: u8,
}

impl Link {
    /// Agrees on a version over a stream whose peer is already authenticated.
    pub async fn handshake(stream: impl Stream) -> Result<Self> {
        let stream = BufReader::with_capacity(READ_BUFFER, Box::new(stream) as Box<dyn Stream>);
        let mut link = Self { stream, version: 0 };
        link.send(&Frame::json(FrameKind::HELLO, &VERSIONS)).await?;
        let hello =
            read_frame(&mut link.stream, 0, READ_BUFFER).await?.of_kind(FrameKind::HELLO)?;
        link.version = VERSIONS.agree(hello.parse_json::<Hello>()?)?;
        Ok(link)
    }

    pub(crate) async fn send(&mut self, frame: &Frame) -> Result<()> {
        write_frame(&mut self.stream, self.version, frame).await
    }

    pub(crate) async fn receive(&mut self) -> Result<Frame> {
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

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::ErrorCode;
    use tokio::io::AsyncWriteExt;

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

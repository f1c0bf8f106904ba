//! A link between hosts, on which both sides may ask many things at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use amp_mesh_protocol::{Error, Result, limits};
use tokio::task::JoinSet;

use crate::frame::{read_frame, write_frame};
use crate::mux::{CALLS, Mux};
use crate::{Frame, Link, Stream, lost};

/// Bounds what one connection can make us buffer.
const WINDOW_BYTES: u32 = 8 << 20;

/// SSH may have a jump host to get through first.
const HELLO_WITHIN: Duration = Duration::from_secs(20);

/// Calls are answered, and answers arrive, only while [`serve`](Self::serve) runs.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    transport: Transport,
    admitted: AtomicBool,
}

enum Transport {
    /// A stream for each call.
    Quic(quinn::Connection, u8),
    Stream(Box<Mux>),
}

impl Channel {
    fn new(transport: Transport) -> Self {
        Self(Arc::new(Shared { transport, admitted: false.into() }))
    }

    pub(crate) fn over_quic(connection: quinn::Connection, version: u8) -> Self {
        Self::new(Transport::Quic(connection, version))
    }

    /// Agrees on a version over a stream whose peer is already authenticated.
    pub async fn over_stream(stream: impl Stream) -> Result<Self> {
        let link =
            tokio::time::timeout(HELLO_WITHIN, Link::handshake(stream)).await.map_err(lost)??;
        let channel = Self::new(Transport::Stream(Mux::new(link).into()));
        channel.admit();
        Ok(channel)
    }

    /// The peer is known, and may send frames of the full size, and many at once.
    pub fn admit(&self) {
        self.0.admitted.store(true, Ordering::Relaxed);
        if let Transport::Quic(connection, _) = &self.0.transport {
            connection.set_receive_window(WINDOW_BYTES.into());
            connection.set_max_concurrent_bi_streams((CALLS as u32).into());
        }
    }

    fn is_admitted(&self) -> bool {
        self.0.admitted.load(Ordering::Relaxed)
    }

    fn frame_bytes(&self) -> usize {
        if self.is_admitted() { limits::REMOTE_FRAME_BYTES } else { limits::STRANGERS_FRAME_BYTES }
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns the answer, of whatever kind, or the peer's error. Cancel-safe.
    pub async fn ask(&self, request: &Frame) -> Result<Frame> {
        let answer = match &self.0.transport {
            Transport::Stream(mux) => mux.ask(request).await?,
            Transport::Quic(connection, version) => {
                let (mut send, mut receive) = connection.open_bi().await.map_err(lost)?;
                // A peer that stops reading says why in its answer.
                let _ = write_frame(&mut send, *version, request).await;
                drop(send);
                read_frame(&mut receive, *version, limits::REMOTE_FRAME_BYTES).await?
            }
        };
        answer.or_error()
    }

    /// Answers calls until the channel ends, and returns why it did. A request that breaks the
    /// rules of framing reaches `answer` as an error.
    pub async fn serve<F: Future<Output = Result<Frame>> + Send + 'static>(
        &self,
        answer: impl Fn(Result<Frame>) -> F + Clone + Send + 'static,
    ) -> Error {
        let (connection, version) = match &self.0.transport {
            Transport::Stream(mux) => return mux.serve(answer).await,
            Transport::Quic(connection, version) => (connection, *version),
        };
        let mut calls = JoinSet::new();
        loop {
            let room = if self.is_admitted() { 2 * CALLS } else { 1 };
            tokio::select! {
                Some(_) = calls.join_next() => {}
                accepted = connection.accept_bi(), if calls.len() < room => {
                    let (mut send, mut receive) = match accepted {
                        Ok(stream) => stream,
                        Err(cause) => return lost(cause),
                    };
                    let (answer, most) = (answer.clone(), self.frame_bytes());
                    calls.spawn(async move {
                        let request = read_frame(&mut receive, version, most).await;
                        drop(receive);
                        let reply = Frame::answering(answer(request).await);
                        write_frame(&mut send, version, &reply).await
                    });
                }
            }
        }
    }

    pub fn close(&self) {
        match &self.0.transport {
            Transport::Quic(connection, _) => connection.close(0_u8.into(), b""),
            Transport::Stream(mux) => mux.close(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use amp_mesh_protocol::FrameKind;
    use amp_mesh_protocol::{ErrorCode, SecretKey};

    use super::*;
    use crate::Endpoint;

    fn frame(bytes: usize) -> Frame {
        Frame { kind: FrameKind(200), payload: vec![bytes as u8; bytes] }
    }

    async fn both_sides_echo_many_calls_at_once(a: Channel, b: Channel) {
        let mut calls = JoinSet::new();
        for channel in [&a, &b] {
            let serving = channel.clone();
            tokio::spawn(async move { serving.serve(std::future::ready).await });
            for size in (0..100).rev().map(|number| number * 997) {
                let channel = channel.clone();
                calls.spawn(async move { channel.ask(&frame(size)).await == Ok(frame(size)) });
            }
        }
        let echoed = tokio::time::timeout(Duration::from_secs(40), calls.join_all()).await;
        assert_eq!(echoed.expect("the calls wait for each other"), [true; 200]);
        a.close();
        assert_eq!(a.ask(&frame(1)).await.unwrap_err().code, ErrorCode::Unreachable);
    }

    #[tokio::test]
    async fn a_stream_carries_calls_in_both_directions() {
        let (a, b) = tokio::io::duplex(4096);
        let (a, b) = tokio::try_join!(Channel::over_stream(a), Channel::over_stream(b)).unwrap();
        both_sides_echo_many_calls_at_once(a, b).await;
    }

    async fn strangers_over_quic() -> (Channel, Channel) {
        let keys = [(); 2].map(|()| SecretKey::generate());
        let at = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let [client, server] = keys.each_ref().map(|key| Endpoint::bind(at(0), key, true).unwrap());
        let address = [at(server.port())];
        let accept = async || server.accept().await.establish().await;

        let (refused, _) = tokio::join!(client.dial(&address, |_| false), accept());
        assert_eq!(refused.err().unwrap().code, ErrorCode::BadSignature);
        let ((a, theirs), (b, ours)) =
            tokio::try_join!(client.dial(&address, |_| true), accept()).unwrap();
        assert_eq!([ours, theirs], keys.map(|key| key.public()));
        (a, b)
    }

    #[tokio::test]
    async fn quic_proves_both_keys_and_takes_no_large_frame_from_a_stranger() {
        let (a, b) = strangers_over_quic().await;
        let large = frame(limits::STRANGERS_FRAME_BYTES + 1);
        tokio::select! {
            ended = b.serve(std::future::ready) => panic!("{ended}"),
            refused = a.ask(&large) => assert_eq!(refused.unwrap_err().code, ErrorCode::TooLarge),
        }
        a.admit();
        b.admit();
        both_sides_echo_many_calls_at_once(a, b).await;
    }

    #[tokio::test]
    async fn a_strangers_calls_take_turns_though_each_is_larger_than_its_window() {
        let (a, b) = strangers_over_quic().await;
        both_sides_echo_many_calls_at_once(a, b).await;
    }
}

//! Many calls over one byte stream. Each frame's payload starts with the number of its call.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};

use amp_mesh_protocol::{Error, Result, err, limits};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::frame::{read_frame, write_frame};
use crate::{Frame, Link, lost};

/// Calls that one side may have open. Further ones wait for room.
pub(crate) const CALLS: usize = 32;

/// Set in the number of an answer.
const ANSWER: u32 = 1 << 31;

pub(crate) struct Mux {
    outgoing: mpsc::Sender<Frame>,
    room: Semaphore,
    closing: Notify,
    state: Mutex<State>,
}

struct State {
    /// The link and the queue of outgoing frames, until `serve` takes them.
    ends: Option<(Link, mpsc::Receiver<Frame>)>,
    waiting: HashMap<u32, oneshot::Sender<Frame>>,
    last_number: u32,
}

impl Mux {
    pub(crate) fn new(link: Link) -> Self {
        let (outgoing, queue) = mpsc::channel(CALLS);
        let state = State { ends: Some((link, queue)), waiting: HashMap::new(), last_number: 0 };
        Self { outgoing, room: Semaphore::new(CALLS), closing: Notify::new(), state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ask(&self, request: &Frame) -> Result<Frame> {
        let _room = self.room.acquire().await.map_err(lost)?;
        let (reply, answer) = oneshot::channel();
        let number = {
            let mut state = self.state();
            let number = (state.last_number + 1) % ANSWER;
            state.last_number = number;
            state.waiting.retain(|_, reply| !reply.is_closed());
            state.waiting.insert(number, reply);
            number
        };
        self.outgoing.send(numbered(number, request)).await.map_err(lost)?;
        tokio::select! {
            biased;
            answer = answer => answer.map_err(lost),
            () = self.outgoing.closed() => Err(lost("the other side has hung up")),
        }
    }

    pub(crate) async fn serve<F>(&self, answer: impl Fn(Result<Frame>) -> F) -> Error
    where
        F: Future<Output = Result<Frame>> + Send + 'static,
    {
        let Some((link, mut queue)) = self.state().ends.take() else {
            return lost("the channel ended");
        };
        let (version, (mut reader, mut writer)) = (link.version(), link.split());
        let writing = async {
            while let Some(frame) = queue.recv().await {
                write_frame(&mut writer, version, &frame).await?;
            }
            Err::<Infallible, _>(lost("the channel was closed"))
        };
        let reading = async {
            let mut calls = JoinSet::new();
            loop {
                let read = read_frame(&mut reader, version, limits::REMOTE_FRAME_BYTES).await;
                let (number, frame) = match read.and_then(without_number) {
                    Ok(read) => read,
                    Err(error) => return answer(Err(error.clone())).await.and(Err(error)),
                };
                while calls.try_join_next().is_some() {}
                if number & ANSWER != 0 {
                    self.state().waiting.remove(&(number & !ANSWER)).map(|reply| reply.send(frame));
                // Abandoned calls may still run, so allow more than `CALLS`. Further ones get no
                // answer.
                } else if calls.len() < 4 * CALLS {
                    let (answering, outgoing) = (answer(Ok(frame)), self.outgoing.clone());
                    calls.spawn(async move {
                        let reply = Frame::answering(answering.await);
                        outgoing.send(numbered(number | ANSWER, &reply)).await
                    });
                }
            }
        };
        tokio::select! {
            Err(error) = writing => error,
            Err::<Infallible, _>(error) = reading => error,
            () = self.closing.notified() => lost("the channel was closed"),
        }
    }

    pub(crate) fn close(&self) {
        self.room.close();
        self.closing.notify_one();
    }
}

fn numbered(number: u32, frame: &Frame) -> Frame {
    Frame { kind: frame.kind, payload: [&number.to_be_bytes()[..], &frame.payload].concat() }
}

fn without_number(frame: Frame) -> Result<(u32, Frame)> {
    let (number, payload) = (frame.payload.split_first_chunk())
        .ok_or_else(|| err!(Malformed, "a frame has no call number"))?;
    Ok((u32::from_be_bytes(*number), Frame { kind: frame.kind, payload: payload.into() }))
}

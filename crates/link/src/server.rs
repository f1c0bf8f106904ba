//! Answers the frames of many links.

use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_protocol::{FrameKind, Result};
use tokio::task::JoinSet;

use crate::{Frame, Link, Listener, unix};

/// Further clients wait in the socket's backlog.
const LINKS: usize = 4096;

/// Accepting fails when descriptors run out, and fails again until some are closed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs until dropped, which closes every link. An answer is abandoned if its asker hangs up.
pub async fn serve<F: Future<Output = Result<Frame>> + Send>(
    listener: Listener,
    answer: impl Fn(Frame) -> F + Clone + Send + Sync + 'static,
) -> Infallible {
    let mut links = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = links.join_next() => {}
            accepted = listener.accept(), if links.len() < LINKS => match accepted {
                Ok(stream) => {
                    let answer = answer.clone();
                    links.spawn(async move { converse(unix::admit(stream).await?, answer).await });
                }
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
}

/// The successful answer to a request.
pub fn response(value: impl serde::Serialize) -> Result<Frame> {
    Ok(Frame::json(FrameKind::RESPONSE, &value))
}

async fn converse<F>(mut link: Link, answer: impl Fn(Frame) -> F) -> Result<()>
where
    F: Future<Output = Result<Frame>>,
{
    loop {
        let request = link.receive().await?;
        let answered = tokio::select! {
            biased;
            answered = answer(request) => answered,
            () = link.closed() => return Ok(()),
        };
        link.send(&Frame::answering(answered)).await?;
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::ErrorCode;

    use super::*;

    #[tokio::test]
    async fn a_path_too_long_for_a_socket_works_and_an_unknown_kind_keeps_the_link() {
        let temp = tempfile::tempdir().unwrap();
        let directory = temp.path().join("a long name ".repeat(18));
        std::fs::create_dir(&directory).unwrap();
        let path = directory.join("sock");
        tokio::spawn(serve(Listener::bind(&path).unwrap(), |frame: Frame| async move {
            match frame.kind {
                FrameKind::REQUEST => Ok(Frame { kind: FrameKind::RESPONSE, ..frame }),
                _ => Err(frame.unexpected()),
            }
        }));

        let mut link = crate::connect(&path).await.unwrap();
        let later = Frame { kind: FrameKind(200), payload: vec![1] };
        let refused = link.ask(&later, FrameKind::RESPONSE).await.unwrap_err();
        assert_eq!(refused.code, ErrorCode::Unsupported);
        let large = Frame { kind: FrameKind::REQUEST, payload: vec![7; 3 << 20] };
        assert_eq!(link.ask(&large, FrameKind::RESPONSE).await.unwrap().payload, large.payload);
    }
}

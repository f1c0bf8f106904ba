//! The two ways in which a peer turns out to be unreachable.

use std::fmt::Display;
use std::time::Duration;

use amp_mesh_protocol::{Error, Result, err};

pub(crate) fn lost(cause: impl Display) -> Error {
    err!(Unreachable, "the connection was lost: {cause}")
}

/// Bounds the wait for an answer.
pub async fn within<T>(limit: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| err!(Unreachable, "no answer came in time");
    tokio::time::timeout(limit, answer).await.map_err(silent)?
}

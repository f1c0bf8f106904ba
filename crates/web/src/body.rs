//! Reads a request's body, within a size and a time.

use std::time::Duration;

use amp_mesh_host::written;
use amp_mesh_protocol::limits;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::problem::{Answer, Refusal};

const WHOLE_WITHIN: Duration = Duration::from_secs(30);

/// Up to this many bytes past the limit are read and dropped, because a client that is cut off
/// while it writes never sees the answer.
const DRAINED_BYTES: usize = 32 << 20;

/// A message of the largest size, with every byte escaped.
pub(crate) const API_BYTES: usize = 6 * (limits::BODY_BYTES + limits::CONTEXT_BYTES) + (64 << 10);

pub(crate) async fn read(body: Body, limit: usize) -> Answer<Vec<u8>> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    let reading = async {
        while let Some(chunk) = chunks.next().await.filter(|_| size <= limit + DRAINED_BYTES) {
            let chunk = chunk.map_err(|_| Refusal::bad_request("the body is cut off"))?;
            size += chunk.len();
            if size <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        Ok(())
    };
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body has not come in time");
    let read: Answer<()> = tokio::time::timeout(WHOLE_WITHIN, reading).await.map_err(late)?;
    if size > limit {
        let message = format!("a request may have {limit} bytes");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    read.map(|()| bytes)
}

/// A JSON body. The content type is not checked, since another site's form cannot send a token.
pub(crate) struct Data<T, const LIMIT: usize = API_BYTES>(pub T);

impl<T: DeserializeOwned, S: Send + Sync, const LIMIT: usize> FromRequest<S> for Data<T, LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        parse(&read(request.into_body(), LIMIT).await?).map(Self)
    }
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Answer<T> {
    let text = written::to_utf8(bytes);
    // serde would also take a struct's fields as a list.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(Refusal::bad_request("the body must be a JSON object"));
    }
    serde_json::from_slice(&text).map_err(|cause| match cause.to_string() {
        cause if cause.starts_with("missing field") => {
            Refusal::bad_request(cause).called("missing_field")
        }
        cause => Refusal::bad_request(cause),
    })
}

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

/// This much too much is still read and dropped. A client that is cut off while it writes never
/// sees the answer.
const DRAINED_BYTES: usize = 32 << 20;

/// A message of the largest size, with every byte escaped.
pub(crate) const API_BYTES: usize = 6 * (limits::BODY_BYTES + limits::CONTEXT_BYTES) + (64 << 10);

pub(crate) async fn read(body: Body, limit: usize) -> Answer<Vec<u8>> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    let reading = async {
        while let Some(chunk) = chunks.next().await.filter(|_| size <= limit + DRAINED_BYTES) {
            let chunk =
                chunk.map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "the body is cut off"))?;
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
        return Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a request may have {limit} bytes"),
        ));
    }
    read.map(|()| bytes)
}

/// JSON, whatever the content type says. No form of another site's page could carry a token.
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
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "the body must be a JSON object"));
    }
    serde_json::from_slice(&text).map_err(|cause| {
        let refusal = Refusal::new(StatusCode::BAD_REQUEST, cause.to_string());
        if cause.to_string().starts_with("missing field") {
            refusal.called("missing_field")
        } else {
            refusal
        }
    })
}

//! An endpoint that keeps what it is sent, with its headers.

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::routing::post;

use super::{Fault, LIMIT, Line, Shared, status};

pub(super) fn routes() -> Router<Shared> {
    let take = async |State(shared): State<Shared>, headers: HeaderMap, text: String| match shared
        .fault(false)
        .await
    {
        Some(Fault::Limit) => (status(429), [("retry-after", LIMIT.as_secs())]).into_response(),
        Some(Fault::Gone) => status(410).into_response(),
        Some(_) => status(503).into_response(),
        None => {
            shared.lock().posts.push(Line { text, headers, ..Line::default() });
            status(202).into_response()
        }
    };
    Router::new().fallback(post(take))
}

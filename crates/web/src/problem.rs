//! How a request is refused. The shape and the words are the public protocol's.

use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode};
use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::Value;

pub(crate) type Answer<T> = Result<T, Refusal>;

/// What most handlers return.
pub(crate) type Reply<T> = Answer<Json<T>>;

#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    /// A word for programs, such as `unauthorized` or `not_found`
    error: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    details: Option<Value>,
}

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    retry_after: Option<Duration>,
    problem: Box<Problem>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error = match status.as_u16() {
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            409 => "conflict",
            413 => "payload_too_large",
            429 => "rate_limited",
            503 => "unavailable",
            500.. => "internal_error",
            _ => "invalid_request",
        };
        let problem = Box::new(Problem { error, message: message.into(), ..Problem::default() });
        Self { status, retry_after: None, problem }
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn unauthorized(message: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(crate) fn invalid(field: &str, cause: impl std::fmt::Display) -> Self {
        let mut refusal = Self::bad_request(format!("{field}: {cause}")).called("invalid_field");
        refusal.problem.field = Some(field.into());
        refusal
    }

    pub(crate) fn called(mut self, error: &'static str) -> Self {
        self.problem.error = error;
        self
    }

    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.problem.hint = Some(hint.into());
        self
    }

    pub(crate) fn details(mut self, details: Value) -> Self {
        self.problem.details = Some(details);
        self
    }

    /// The refusal as an error frame for a WebSocket.
    pub(crate) fn as_frame(&self) -> Value {
        let mut frame = serde_json::json!(self.problem);
        frame["type"] = "error".into();
        frame
    }

    pub(crate) fn retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause), ..self }
    }
}

impl From<Error> for Refusal {
    fn from(Error { code, message, hint }: Error) -> Self {
        use ErrorCode::*;
        let status = match code {
            Usage | InvalidInput | AmbiguousId | Malformed | Unsupported => StatusCode::BAD_REQUEST,
            NotAllowed | BadSignature => StatusCode::FORBIDDEN,
            UnknownAddress | UnknownMessage => StatusCode::NOT_FOUND,
            Conflict => StatusCode::CONFLICT,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            BadConfig | Tmux | LaunchFailed => StatusCode::UNPROCESSABLE_ENTITY,
            MailboxFull | Busy => StatusCode::TOO_MANY_REQUESTS,
            DiskFull | Unreachable | HostAbsent | TimedOut => StatusCode::SERVICE_UNAVAILABLE,
            Damaged | NewerFormat | Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut refusal = Self::new(status, message);
        refusal.problem.hint = hint;
        refusal.retry_after =
            matches!(status.as_u16(), 429 | 503).then_some(Duration::from_secs(5));
        refusal
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.problem)).into_response();
        let headers = response.headers_mut();
        if let Some(pause) = self.retry_after {
            headers.insert(header::RETRY_AFTER, (pause.as_secs() + 1).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

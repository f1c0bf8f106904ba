//! Webhooks that come in. Each service's are verified, and read into the one kind of event that a
//! gateway routes.

mod github;
mod gitlab;
mod jira;
mod linear;
mod signature;
#[cfg(test)]
mod tests;

use amp_mesh_protocol::{Result, err};
use axum::http::HeaderMap;
use serde_json::Value;

pub use self::signature::{claims_a_signature, ping};
use crate::incoming::Incoming;
use crate::services::whatsapp;
use crate::{Service, Settings, crypto};

/// Of a comment or a description. Its link leads to the rest.
const TEXT_BYTES: usize = 128 << 10;

/// A request as it came.
pub struct Delivery<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Delivery<'_> {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Call once it is verified.
    pub fn read(&self, settings: &Settings) -> Result<Vec<Incoming>> {
        let payload =
            serde_json::from_slice(self.body).ok().filter(Value::is_object).ok_or_else(|| {
                err!(InvalidInput, "the body is not a JSON object")
                    .hint("set the webhook's content type to application/json")
            })?;
        let (mut event, ids) = match settings.service {
            Service::GitHub => {
                (github::read(self.header("x-github-event"), &payload), &["x-github-delivery"][..])
            }
            Service::GitLab => (gitlab::read(&payload), &["idempotency-key", "webhook-id"][..]),
            Service::Linear => (linear::read(&payload), &["linear-delivery"][..]),
            Service::Jira => (jira::read(&payload), &["x-atlassian-webhook-identifier"][..]),
            _ => return Ok(whatsapp::incoming(settings, &payload)),
        };
        // No signature covers those headers, so a replay could bear any.
        event.keys.push(format!("body/{}", crypto::sha256(self.body)));
        let ids = ids.iter().map(|name| self.header(name)).filter(|id| !id.is_empty());
        event.keys.extend(ids.map(|id| format!("delivery/{id}")));
        if event.text.len() > TEXT_BYTES {
            event.text.truncate(event.text.floor_char_boundary(TEXT_BYTES));
            event.text += "\n(The rest is cut off.)";
        }
        Ok(vec![Incoming::Event(event)])
    }
}

/// The mail that each service would make of a body, once its signature has passed.
#[cfg(feature = "fuzzing")]
pub fn read_webhook(github_event: &str, body: &[u8]) -> Vec<amp_mesh_protocol::Content> {
    let headers = HeaderMap::from_iter(
        github_event.parse().map(|it| (axum::http::HeaderName::from_static("x-github-event"), it)),
    );
    let read = |service: &str| {
        let settings = amp_mesh_host::parse_toml(
            format!("service = '{service}'\nallow = ['1']").as_bytes(),
            service.as_ref(),
        )
        .ok()?;
        Delivery { headers: &headers, body }.read(&settings).ok()
    };
    let content = |incoming| match incoming {
        Incoming::Event(event) => Some(event.content()),
        _ => None,
    };
    ["github", "gitlab", "linear", "jira", "whatsapp"]
        .into_iter()
        .filter_map(read)
        .flatten()
        .filter_map(content)
        .collect()
}

//! Webhooks that come in. Each service's are verified and read into one kind of [`Event`], which
//! `rules` routes.

mod github;
mod gitlab;
mod jira;
mod linear;
mod rules;

use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result, Timestamp};
use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::rules::Rule;
use crate::crypto::{self, WebhookKey};
use crate::door::Incoming;
use crate::fields::Fields;
use crate::services::whatsapp;
use crate::{Gateway, Service, Settings};

/// Of a comment or a description. Its link leads to the rest.
const TEXT_BYTES: usize = 128 << 10;

/// How far a signed time may be from ours.
const SKEW: Duration = Duration::from_secs(300);

/// What the built-in rules act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Meaning {
    CheckFailed,
    ReviewComment,
    TicketAssigned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Event {
    /// It is a redelivery if any of these has been seen.
    pub keys: Vec<String>,
    /// The service's own, such as `pull_request.opened`.
    name: String,
    meaning: Option<Meaning>,
    /// Or the tracker's project.
    repository: String,
    /// `None` also for a fork's, whose name means nothing here.
    branch: Option<String>,
    /// The number of its pull request, by which a comment that names no branch finds one.
    pull: Option<String>,
    actor: String,
    /// Each id, name and address of those who have just been assigned.
    assignees: Vec<String>,
    title: String,
    url: String,
    text: String,
}

/// A request as it came.
pub(crate) struct Delivery<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Delivery<'_> {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Whether its body is worth reading.
    pub(crate) fn claims_a_signature(headers: &HeaderMap) -> bool {
        let names = [
            "x-hub-signature-256",
            "x-hub-signature",
            "linear-signature",
            "x-gitlab-token",
            "webhook-signature",
        ];
        names.into_iter().any(|name| headers.contains_key(name))
    }

    pub(crate) fn is_signed_for(&self, Gateway { settings, secrets, .. }: &Gateway) -> bool {
        let secret = secrets.get("WEBHOOK_SECRET");
        let has_mac = |header: &str, secret: &str| {
            let claimed = self.header(header).strip_prefix("sha256=");
            claimed.is_some_and(|claimed| crypto::is_hex_mac(claimed, secret, self.body))
        };
        match settings.service {
            Service::GitHub => has_mac("x-hub-signature-256", secret),
            Service::WhatsApp => has_mac("x-hub-signature-256", secrets.get("WHATSAPP_APP_SECRET")),
            Service::Jira => has_mac("x-hub-signature", secret),
            Service::GitLab => {
                crypto::is_same(self.header("x-gitlab-token"), secret) || self.is_standard(secret)
            }
            Service::Linear => {
                let sent = || {
                    serde_json::from_slice::<Value>(self.body).ok()?["webhookTimestamp"].as_u64()
                };
                crypto::is_hex_mac(self.header("linear-signature"), secret, self.body)
                    && sent().is_some_and(is_fresh)
            }
            _ => false,
        }
    }

    fn is_standard(&self, secret: &str) -> bool {
        let Some(key) = WebhookKey::parse(secret) else { return false };
        let seconds = self.header("webhook-timestamp");
        let ours = key.sign(self.header("webhook-id"), seconds, self.body);
        seconds.parse().is_ok_and(|it: u64| is_fresh(it.saturating_mul(1000)))
            && self
                .header("webhook-signature")
                .split(' ')
                .any(|theirs| crypto::is_same(theirs, &ours))
    }

    /// Call once it is verified.
    pub(crate) fn read(&self, settings: &Settings) -> Result<Vec<Incoming>> {
        let payload =
            serde_json::from_slice(self.body).ok().filter(Value::is_object).ok_or_else(|| {
                Error::new(ErrorCode::InvalidInput, "the body is not a JSON object")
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

fn is_fresh(millis: u64) -> bool {
    u128::from(Timestamp::now().0.abs_diff(millis)) <= SKEW.as_millis()
}

/// The first of these fields that is there.
fn first(value: &Value, pointers: &[&str]) -> String {
    value.all(pointers).into_iter().next().unwrap_or_default()
}

/// The header and the body of an event that means nothing, signed as `gateway`'s service would.
pub(crate) fn ping(
    Gateway { settings, secrets, .. }: &Gateway,
) -> ((&'static str, String), String) {
    let body = serde_json::json!({"webhookTimestamp": Timestamp::now().0}).to_string();
    let secret = secrets.get(if settings.service == Service::WhatsApp {
        "WHATSAPP_APP_SECRET"
    } else {
        "WEBHOOK_SECRET"
    });
    let mac = hex::encode(crypto::mac(secret.as_bytes(), body.as_bytes()));
    let header = match settings.service {
        Service::GitLab => ("x-gitlab-token", secret.into()),
        Service::Linear => ("linear-signature", mac),
        Service::Jira => ("x-hub-signature", format!("sha256={mac}")),
        _ => ("x-hub-signature-256", format!("sha256={mac}")),
    };
    (header, body)
}

/// The mail that each service would make of a body, once its signature has passed.
#[cfg(feature = "fuzzing")]
pub fn read_webhook(github_event: &str, body: &[u8]) -> Vec<amp_mesh_protocol::Content> {
    let headers = HeaderMap::from_iter(
        github_event.parse().map(|it| (axum::http::HeaderName::from_static("x-github-event"), it)),
    );
    let read = |service: &str| {
        let settings = amp_mesh_mailbox::host::parse_toml(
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

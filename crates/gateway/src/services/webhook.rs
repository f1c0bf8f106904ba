//! Any URL, signed as in Standard Webhooks. It only sends.

use amp_mesh_api::views;
use amp_mesh_protocol::{Origin, Result, Timestamp};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::http::{self, Api};
use crate::Gateway;
use crate::adapter::{Adapter, Post, Posted, Trouble};
use crate::crypto::WebhookKey;

pub(super) struct Webhook {
    api: Api,
    key: WebhookKey,
}

impl Webhook {
    pub(super) fn new(Gateway { settings, secrets, .. }: &Gateway) -> Result<Self> {
        let api = Api::unguarded(settings, settings.require("url", &settings.url)?)?;
        let key = WebhookKey::parse(secrets.get("WEBHOOK_SECRET")).ok_or_else(|| {
            settings.fault("WEBHOOK_SECRET must be whsec_ and the base64 of 24 to 64 bytes")
        })?;
        Ok(Self { api, key })
    }
}

#[async_trait]
impl Adapter for Webhook {
    async fn post(&self, Post { id, message, .. }: &Post<'_>) -> Result<Posted, Trouble> {
        let (summary, content) = (&message.summary, &message.content);
        let context =
            content.context.as_deref().and_then(|it| serde_json::from_str::<Value>(it).ok());
        let is_digest =
            summary.origin == Origin::System && summary.from == summary.to && context.is_some();
        let mut data = json!(views::Message::from(summary.clone()));
        (data["body"], data["context"]) = (json!(content.body), json!(context));
        let kind = if is_digest { "amp.notices" } else { "amp.message" };
        let body = json!({"type": kind, "timestamp": views::utc(summary.sent_at), "data": data})
            .to_string();
        let (id, seconds) = (format!("msg_{id}"), (Timestamp::now().0 / 1000).to_string());
        let request = self.api.post_to_base();
        let request = request
            .header("content-type", "application/json")
            .header("webhook-signature", self.key.sign(&id, &seconds, body.as_bytes()))
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds);
        http::call(request.body(body)).await?.taken()
    }
}

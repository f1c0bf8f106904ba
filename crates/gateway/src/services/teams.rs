//! Microsoft Teams, through a workflow's webhook. It only sends.

use std::time::Duration;

use amp_mesh_protocol::Result;
use async_trait::async_trait;
use serde_json::json;

use super::http::{self, Api};
use crate::Gateway;
use crate::adapter::{Adapter, Manner, Post, Posted, Trouble};

pub(super) struct Teams(Api);

impl Teams {
    pub(super) fn new(Gateway { settings, secrets, .. }: &Gateway) -> Result<Self> {
        Api::guarded(settings, "TEAMS_WEBHOOK_URL", secrets.get("TEAMS_WEBHOOK_URL")).map(Self)
    }
}

#[async_trait]
impl Adapter for Teams {
    /// A message may have about 28 KB, counted in UTF-16 or as JSON.
    fn manner(&self) -> Manner {
        Manner { width: |ch| ch.len_utf8().max(2), ..Manner::up_to(24_000) }
    }

    async fn post(&self, post: &Post<'_>) -> Result<Posted, Trouble> {
        // Unlike a TextBlock, a TextRun has no Markdown.
        let block =
            json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": post.text}]});
        let card = json!({"type": "AdaptiveCard", "version": "1.4", "body": [block]});
        let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
        let body = json!({"type": "message", "attachments": [attachment]});
        let answer = http::call(self.0.post_to_base().json(&body)).await?;
        let status = answer.status;
        match status.as_u16() {
            401 | 403 | 404 => Err(Trouble::Revoked(format!("the workflow answers {status}"))),
            _ => Ok(Posted { rest: Duration::from_millis(300), ..answer.taken()? }),
        }
    }
}

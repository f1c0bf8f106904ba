//! WhatsApp's Cloud API. What people write comes as a webhook, to the HTTP server.

use std::time::Duration;

use amp_mesh_protocol::{Result, Timestamp};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::http::{self, Api};
use crate::adapter::{Adapter, Arrival, Button, Intake, Manner, Place, Post, Posted, Trouble};
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::{Gateway, Settings};

/// WhatsApp has no escapes, but does not format the text between two of these fences.
const FENCE: &str = "```";

/// WhatsApp drops messages to a person who has not written for a day. This leaves a margin.
const WINDOW: Duration = Duration::from_secs(24 * 3600 - 600);

/// The pause that WhatsApp demands between messages to one person, after a burst.
const PAIR_RATE: Duration = Duration::from_secs(6);

/// The most buttons of one post, and the most characters of its text then.
const BUTTONS: usize = 3;
const ABOVE_BUTTONS: usize = 1024;

pub(super) struct WhatsApp {
    api: Api,
    token: String,
    phone: String,
}

impl WhatsApp {
    pub(super) fn new(gateway: &Gateway) -> Result<Self> {
        let (settings, token) = (&gateway.settings, gateway.secrets.get("WHATSAPP_TOKEN").into());
        let phone = settings.require("phone", &settings.phone)?.to_owned();
        if !phone.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(settings.fault("--phone must be the phone number id, which is all digits"));
        }
        Ok(Self { api: Api::new(gateway, "https://graph.facebook.com/v23.0")?, token, phone })
    }

    async fn call(&self, request: reqwest::RequestBuilder) -> Result<Value, Trouble> {
        let answer = http::call(request.bearer_auth(&self.token)).await?;
        let error = &answer.body["error"];
        let cause = format!("WhatsApp answers {}: {}", error["code"], error.or_empty("/message"));
        Err(match error["code"].as_u64() {
            None if answer.status.is_success() => return Ok(answer.body),
            None => Trouble::Outage(format!("WhatsApp answers {}", answer.status)),
            Some(0 | 10 | 190 | 200..300) => Trouble::Revoked(cause),
            Some(4 | 80007 | 130429 | 131048) => Trouble::Limited(None),
            Some(131056) => Trouble::Limited(Some(PAIR_RATE)),
            Some(131047) => Trouble::Closed(cause),
            Some(1 | 2 | 131000 | 131016) => Trouble::Outage(cause),
            Some(_) => Trouble::Rejected(cause),
        })
    }
}

#[async_trait]
impl Adapter for WhatsApp {
    fn manner(&self) -> Manner {
        let width = |ch: char| ch.len_utf16() + usize::from(ch == '`');
        Manner { limit: 4096 - 2 * FENCE.len(), width, window: Some(WINDOW) }
    }

    async fn post(&self, Post { place, text, buttons, .. }: &Post<'_>) -> Result<Posted, Trouble> {
        let text = format!("{FENCE}{}{FENCE}", text.replace('`', "`\u{200b}"));
        let has_room = buttons.len() <= BUTTONS && text.encode_utf16().count() <= ABOVE_BUTTONS;
        let (kind, content) = if has_room && !buttons.is_empty() {
            let button =
                |it: &Button| json!({"type": "reply", "reply": {"id": it.says, "title": it.label}});
            let action = json!({"buttons": Vec::from_iter(buttons.iter().map(button))});
            ("interactive", json!({"type": "button", "body": {"text": text}, "action": action}))
        } else {
            ("text", json!({"body": text, "preview_url": false}))
        };
        let mut body = json!({
            "messaging_product": "whatsapp",
            "recipient_type": "individual",
            "to": place.chat,
            "type": kind,
            kind: content,
        });
        place.reply_to.iter().for_each(|id| body["context"] = json!({"message_id": id}));
        let sent = self.call(self.api.post(&format!("{}/messages", self.phone), &body)).await?;
        Ok(Posted { id: sent.at("/messages/0/id"), place: None, rest: Duration::from_secs(1) })
    }

    /// Only checks the token, since messages arrive as webhooks.
    async fn listen(&self, intake: &dyn Intake) -> Result<(), Trouble> {
        self.call(self.api.get(&self.phone)).await?;
        intake.connected();
        std::future::pending().await
    }
}

/// What one webhook holds for this gateway's number.
pub(crate) fn incoming(settings: &Settings, webhook: &Value) -> Vec<Incoming> {
    let changes = webhook.each("/entry").iter().flat_map(|entry| entry.each("/changes"));
    let is_ours = |value: &&Value| {
        value.at("/metadata/phone_number_id").is_none_or(|it| Some(it) == settings.phone)
    };
    let mut all = Vec::new();
    for value in changes.map(|change| &change["value"]).filter(is_ours) {
        let arrivals = value.each("/messages").iter().filter_map(arrival);
        all.extend(arrivals.map(|it| Incoming::chat(settings, it)));
        let failed = value.each("/statuses").iter().filter(|status| status["status"] == "failed");
        all.extend(failed.map(|status| {
            let code = status["errors"][0]["code"].as_u64().unwrap_or_default();
            let cause = format!("WhatsApp's error {code}");
            Incoming::Bounce { post: status.or_empty("/id"), cause }
        }));
    }
    all
}

fn arrival(message: &Value) -> Option<Arrival> {
    let (id, sender, kind) = (message.at("/id")?, message.at("/from")?, message.at("/type")?);
    let seconds = message.or_empty("/timestamp").parse::<u64>().ok();
    (kind != "reaction").then(|| Arrival {
        text: message[&kind].all(&["/body", "/caption", "/button_reply/id"]).concat(),
        follows: message.all(&["/context/id"]),
        place: Place::answering(sender.clone(), &id),
        direct: true,
        is_forwarded: ["forwarded", "frequently_forwarded"]
            .iter()
            .any(|it| message["context"][it] == true),
        has_files: kind != "text" && kind != "interactive",
        written_at: seconds.map(|seconds| Timestamp(seconds.saturating_mul(1000))),
        id,
        sender,
        ..Arrival::default()
    })
}

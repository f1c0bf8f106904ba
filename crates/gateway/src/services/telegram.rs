//! Telegram, by long polling. Four calls need no library.

use std::time::Duration;

use amp_mesh_protocol::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::http::{self, Api};
use crate::Gateway;
use crate::adapter::{Adapter, Arrival, Intake, Manner, Place, Post, Posted, Trouble};
use crate::fields::Fields;

const POLL_SECONDS: u64 = 25;

/// Telegram ignores a message's entities past this many.
const ENTITIES: usize = 100;

pub(super) struct Telegram {
    api: Api,
    token: String,
}

impl Telegram {
    pub(super) fn new(gateway: &Gateway) -> Result<Self> {
        let token = gateway.secrets.get("TELEGRAM_BOT_TOKEN").into();
        Ok(Self { api: Api::new(gateway, "https://api.telegram.org")?, token })
    }

    /// The bot's id, which is the part of the token that is not secret.
    fn bot(&self) -> &str {
        self.token.split_once(':').unwrap_or_default().0
    }

    /// A group that has become a supergroup has another id, and the call is made again with that.
    async fn call(&self, method: &str, mut body: Value) -> Result<Value, Trouble> {
        let path = format!("bot{}/{method}", self.token);
        let mut answer = http::call(self.api.post(&path, &body)).await?;
        if let Some(chat) = answer.body.at("/parameters/migrate_to_chat_id") {
            body["chat_id"] = chat.into();
            answer = http::call(self.api.post(&path, &body)).await?;
        }
        if answer.body["ok"] == true {
            return Ok(answer.body["result"].take());
        }
        let cause =
            format!("Telegram answers {}: {}", answer.status, answer.body.or_empty("/description"));
        Err(match answer.body["error_code"].as_u64() {
            Some(401 | 404) => Trouble::Revoked(cause),
            Some(400 | 403) if method == "sendMessage" => Trouble::Rejected(cause),
            // This includes 409, which means that a second program polls with this token.
            _ => Trouble::Outage(cause),
        })
    }
}

#[async_trait]
impl Adapter for Telegram {
    fn manner(&self) -> Manner {
        Manner::up_to(4096)
    }

    async fn post(&self, Post { place, text, buttons, .. }: &Post<'_>) -> Result<Posted, Trouble> {
        let number = |id: &String| id.parse::<i64>().map_or_else(|_| json!(id), Value::from);
        let mut body = json!({
            "chat_id": number(&place.chat),
            "text": text,
            "entities": inert(text),
            "link_preview_options": {"is_disabled": true},
        });
        place.thread.iter().for_each(|topic| body["message_thread_id"] = number(topic));
        if let Some(id) = &place.reply_to {
            body["reply_parameters"] =
                json!({"message_id": number(id), "allow_sending_without_reply": true});
        }
        if !buttons.is_empty() {
            let keys =
                buttons.iter().map(|it| json!([{"text": it.label, "callback_data": it.says}]));
            body["reply_markup"] = json!({"inline_keyboard": Vec::from_iter(keys)});
        }
        let sent = self.call("sendMessage", body).await?;
        let rest = Duration::from_secs(if sent["chat"]["type"] == "private" { 1 } else { 3 });
        Ok(Posted { id: id_of(&sent, self.bot()), place: None, rest })
    }

    async fn listen(&self, intake: &dyn Intake) -> Result<(), Trouble> {
        let us = self.call("getMe", json!({})).await?;
        // An offset acknowledges all earlier updates. We send one only right after storing them,
        // because after a quiet week the next update's id is random, and may be lower.
        let (mut offset, mut seconds) = (None, 0);
        loop {
            let mut asked =
                json!({"timeout": seconds, "allowed_updates": ["message", "callback_query"]});
            offset.into_iter().for_each(|offset: i64| asked["offset"] = offset.into());
            let updates = self.call("getUpdates", asked).await?;
            intake.connected();
            let heard = |update: &Value| {
                arrival(&update["message"], &us, self.bot())
                    .or_else(|| press(&update["callback_query"]))
            };
            intake.admit(updates.each("").iter().filter_map(heard).collect()).await?;
            // This only stops the button's spinner, and fails for a press that is old.
            for id in updates.each("").iter().filter_map(|it| it.at("/callback_query/id")) {
                let _ = self.call("answerCallbackQuery", json!({"callback_query_id": id})).await;
            }
            let last = updates.each("").iter().filter_map(|it| it["update_id"].as_i64()).max();
            (offset, seconds) = (last.map(|id| id.saturating_add(1)), POLL_SECONDS);
        }
    }
}

/// A private chat has the same id with every bot, and each bot numbers its messages anew.
fn id_of(message: &Value, bot: &str) -> Option<String> {
    Some(format!("{bot}/{}/{}", message.at("/chat/id")?, message.at("/message_id")?))
}

/// Marks words like `@name` and `/approve` as code, or Telegram would make them live links.
fn inert(text: &str) -> Vec<Value> {
    let code =
        |offset: usize, length: usize| json!({"type": "code", "offset": offset, "length": length});
    let (mut entities, mut offset) = (Vec::new(), 0);
    for word in text.split_inclusive(char::is_whitespace) {
        let is_link = word.starts_with("http://") || word.starts_with("https://");
        if !is_link && word.contains(['@', '/']) {
            entities.push(code(offset, word.trim_end().encode_utf16().count()));
        }
        offset += word.encode_utf16().count();
    }
    if entities.len() > ENTITIES {
        return vec![code(0, text.trim_end().encode_utf16().count())];
    }
    entities
}

fn press(query: &Value) -> Option<Arrival> {
    let message = &query["message"];
    let thread = message.at("/message_thread_id").filter(|_| message["is_topic_message"] == true);
    Some(Arrival {
        id: format!("press/{}", query.at("/id")?),
        sender: query.at("/from/id")?,
        text: query.at("/data")?,
        direct: true,
        place: Place {
            thread,
            ..Place::answering(message.at("/chat/id")?, &message.at("/message_id")?)
        },
        ..Arrival::default()
    })
}

fn arrival(message: &Value, us: &Value, bot: &str) -> Option<Arrival> {
    let has_files =
        ["photo", "document", "voice", "video", "audio"].iter().any(|it| !message[it].is_null());
    let text = message.all(&["/text", "/caption"]).pop().or(has_files.then(String::new))?;
    let (answered, mention) =
        (&message["reply_to_message"], format!("@{}", us.or_empty("/username")));
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
    let is_mentioned = first.eq_ignore_ascii_case(&mention);
    let is_in_topic = message["is_topic_message"] == true;
    Some(Arrival {
        id: id_of(message, bot)?,
        sender: message.at("/from/id")?,
        direct: message["chat"]["type"] == "private" || is_mentioned || first.ends_with(&mention),
        text: if is_mentioned { rest.into() } else { text.clone() },
        follows: id_of(answered, bot).into_iter().collect(),
        place: Place {
            chat: message.at("/chat/id")?,
            thread: message.at("/message_thread_id").filter(|_| is_in_topic),
            reply_to: message.at("/message_id"),
            subject: None,
        },
        has_files,
        is_shared: message["chat"]["type"] != "private",
        is_forwarded: !message["forward_origin"].is_null(),
        ..Arrival::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forward_and_a_group_are_told_apart_from_a_persons_own_private_words() {
        let read = |kind: &str, origin: Value| {
            let message = json!({
                "message_id": 1, "chat": {"id": 2, "type": kind}, "from": {"id": 2},
                "text": "stop coder", "forward_origin": origin,
            });
            arrival(&message, &json!({"username": "bot"}), "1")
                .map(|it| (it.is_shared, it.is_forwarded))
        };
        assert_eq!(read("private", Value::Null), Some((false, false)));
        assert_eq!(read("group", json!({"type": "hidden_user"})), Some((true, true)));
    }
}

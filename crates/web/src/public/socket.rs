//! The protocol's WebSocket. A message that is not acknowledged is pushed again on reconnecting.

use std::collections::HashSet;
use std::time::Duration;

use amp_mesh_protocol::MessageId;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::guest::Guest;
use super::{incoming, outgoing};
use crate::problem::{Answer, Refusal};
use crate::{App, access};

const AUTH_WITHIN: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(30);

/// How long a client may stay silent, or take to accept a frame.
const IDLE_LIMIT: Duration = Duration::from_secs(300);

const FRAME_BYTES: usize = 1 << 20;

/// The reference provider's close codes.
const TOO_SLOW: u16 = 4001;
const NOT_AUTH: u16 = 4002;
const BAD_KEY: u16 = 4003;

define_routes!([open_socket]);

/// Open the WebSocket. Its first frame has the API key
#[utoipa::path(get, path = "/v1/ws", tag = "public", responses((status = 101, description = "It is open")))]
async fn open_socket(
    app: App,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer<Response> {
    let Ok(upgrade) = upgrade else {
        Guest::admit(app, access::bearer(&headers)?)?;
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, "this is a WebSocket"));
    };
    let room = app.provider.sockets.clone().try_acquire_owned();
    let room =
        room.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many sockets are open"))?;
    let upgrade =
        upgrade.protocols(["amp.v1"]).max_message_size(FRAME_BYTES).max_frame_size(FRAME_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        Session { app, socket }.run().await;
        drop(room);
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Said {
    #[serde(rename = "type")]
    kind: String,
    token: String,
    id: String,
    data: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Frame<T> {
    #[serde(rename = "type")]
    kind: &'static str,
    data: T,
}

struct Session {
    app: App,
    socket: WebSocket,
}

/// Each method gives `None` once the socket is of no more use.
impl Session {
    async fn run(mut self) -> Option<()> {
        let first = async {
            loop {
                if let Message::Text(text) = self.socket.recv().await?.ok()? {
                    return Some(serde_json::from_str::<Said>(&text).unwrap_or_default());
                }
            }
        };
        let Ok(first) = timeout(AUTH_WITHIN, first).await else {
            return self.close(TOO_SLOW, "no auth came in time").await;
        };
        let Some(Said { token, .. }) = Some(first?).filter(|said| said.kind == "auth") else {
            return self.close(NOT_AUTH, "the first frame must be auth").await;
        };
        let guest = self.guest(&token).await?;
        let mut mailbox = self.app.mailbox(&guest.name);
        let data = json!({"address": guest.address(), "pending_count": mailbox.counts().await.ok()?.pending});
        self.say(&Frame { kind: "connected", data }).await?;

        let (mut pushed, mut seen, mut heard_at) = (HashSet::new(), 0, Instant::now());
        let mut pings = tokio::time::interval_at(Instant::now() + PING_EVERY, PING_EVERY);
        loop {
            tokio::select! {
                change = mailbox.await_change(seen) => {
                    let guest = self.guest(&token).await?;
                    seen = change.ok()?;
                    self.push(&guest, &mut pushed).await?;
                }
                frame = self.socket.recv() => {
                    heard_at = Instant::now();
                    if let Message::Text(text) = frame?.ok()? {
                        let guest = self.guest(&token).await?;
                        let answer = self.answer(&guest, &text).await.unwrap_or_else(|it| Some(it.as_frame()));
                        if let Some(answer) = answer {
                            self.say(&answer).await?;
                        }
                    }
                }
                _ = pings.tick() => {
                    if heard_at.elapsed() > IDLE_LIMIT {
                        return self.close(TOO_SLOW, "it was idle").await;
                    }
                    // Releasing a brake signals no change, so look for released mail here.
                    let guest = self.guest(&token).await?;
                    self.push(&guest, &mut pushed).await?;
                    self.send(Message::Ping(Default::default())).await?;
                }
            }
        }
    }

    /// Looks the guest up again each time, since its key may have been revoked or rotated.
    async fn guest(&mut self, token: &str) -> Option<Guest> {
        let guest = Guest::bearing(&self.app.home, token);
        if guest.is_none() {
            self.close(BAD_KEY, "the API key is wrong, or revoked").await;
        }
        guest
    }

    /// Pushes the new messages. At most one page of them is unacknowledged at a time.
    async fn push(&mut self, guest: &Guest, pushed: &mut HashSet<MessageId>) -> Option<()> {
        let mut mailbox = self.app.mailbox(&guest.name);
        let front = mailbox.unheld_inbox(None, outgoing::PAGE).await.ok()?.items;
        let earlier = std::mem::replace(pushed, front.iter().map(|message| message.id).collect());
        for message in front.iter().filter(|message| !earlier.contains(&message.id)) {
            let parcel = outgoing::parcel(self.app, guest, &mut mailbox, message.id).await.ok()?;
            if let Some(data) = parcel {
                self.say(&Frame { kind: "message.new", data }).await?;
            }
        }
        Some(())
    }

    async fn answer(&mut self, guest: &Guest, text: &str) -> Answer<Option<Value>> {
        let said: Said = serde_json::from_str(text).map_err(Refusal::bad_request)?;
        let data = said.data.as_deref().map_or(text, RawValue::get);
        match said.kind.as_str() {
            "ping" => Ok(Some(json!({"type": "pong"}))),
            "pong" => Ok(None),
            "ack" | "message.ack" | "message.read" => {
                let id = serde_json::from_str::<Said>(data).map_err(Refusal::bad_request)?.id;
                let id = if id.is_empty() { &said.id } else { &id };
                outgoing::acknowledge(self.app, guest, id).await.map(|()| None)
            }
            "route" => {
                guest.count_request(self.app)?;
                let routing = serde_json::from_str(data).map_err(Refusal::bad_request)?;
                let data = incoming::route(self.app, guest, routing).await?;
                Ok(Some(json!(Frame { kind: "routed", data })))
            }
            _ => Err(Refusal::invalid("type", "no such frame is known")),
        }
    }

    async fn say(&mut self, frame: &impl Serialize) -> Option<()> {
        self.send(Message::text(serde_json::to_string(frame).ok()?)).await
    }

    async fn send(&mut self, message: Message) -> Option<()> {
        timeout(IDLE_LIMIT, self.socket.send(message)).await.ok()?.ok()
    }

    async fn close(&mut self, code: u16, reason: &'static str) -> Option<()> {
        self.say(&Refusal::unauthorized(reason).as_frame()).await?;
        self.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await;
        None
    }
}

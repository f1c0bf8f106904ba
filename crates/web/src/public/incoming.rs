//! Mail from an outside agent. Its signature is verified, and then travels inside ours.

use std::time::Duration;

use amp_mesh_api::views::utc;
use amp_mesh_gateway::crypto::sha256;
use amp_mesh_mailbox::{Draft, Goal, Summary};
use amp_mesh_protocol::{Content, Kind, MessageId, Source, Status, Trust, limits, marks};
use amp_mesh_tasks::task::worker::Report;
use amp_mesh_tasks::task::{Cause, Tasks};
use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Posted;
use super::address::{PublicAddress, our_id, public_id};
use super::canonical::{Form, Tree};
use super::guest::{self, Guest};
use super::signature::{Heading, Proof};
use crate::App;
use crate::body::Data;
use crate::problem::{Answer, Refusal, Reply};

/// The protocol's limits.
const MESSAGE_BYTES: usize = 64 << 10;
const PAYLOAD_BYTES: usize = 512 << 10;

/// The answer waits this long for delivery, and otherwise says `queued`.
const DELIVERY_WITHIN: Duration = Duration::from_millis(100);

define_routes!([route_message]);

/// Flat, or with all but the payload in `envelope`.
#[derive(Deserialize, ToSchema)]
pub(super) struct Routing {
    /// It must be the caller
    from: Option<String>,
    to: Option<String>,
    subject: Option<String>,
    priority: Option<String>,
    in_reply_to: Option<String>,
    signature: Option<String>,
    /// The client's own, by which a repeat is known
    id: Option<String>,
    idempotency_key: Option<String>,
    expires_at: Option<String>,
    /// With `type`, `message`, and perhaps `context`
    #[schema(value_type = Option<Object>)]
    payload: Option<Box<RawValue>>,
    #[schema(value_type = Option<Object>)]
    envelope: Option<Box<Routing>>,
}

/// Send a signed message. The bearer is the API key from registering
#[utoipa::path(post, path = "/v1/route", tag = "public", request_body = Routing,
    responses((status = 200, description = "It is durable", body = Object)))]
async fn route_message(app: App, guest: Guest, Data(routing): Posted<Routing>) -> Reply<Value> {
    route(app, &guest, routing).await.map(Json)
}

fn required<T>(field: &'static str, value: Option<T>) -> Answer<T> {
    value.ok_or_else(|| Refusal::invalid(field, "it is missing").called("missing_field"))
}

pub(super) async fn route(app: App, guest: &Guest, mut routing: Routing) -> Answer<Value> {
    let payload = required("payload", routing.payload.take())?;
    let key = routing.idempotency_key.take();
    let mut routing = routing.envelope.take().map_or(routing, |nested| *nested);
    let own_id = routing.id.take();
    let key = key.or(routing.idempotency_key.take()).or(own_id.clone());
    let expiry = routing.expires_at.take().and_then(|it| it.parse::<jiff::Timestamp>().ok());
    if payload.get().len() > PAYLOAD_BYTES {
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a payload may have 512 KB"));
    }
    let payload = Tree::parse(&payload).map_err(|cause| Refusal::invalid("payload", cause))?;
    let (to, proof) = verify(guest, routing, &payload)?;
    let proof = Proof { id: own_id.filter(|id| may_be_id(id)), ..proof };
    let own = PublicAddress::parse(&proof.heading.from).unwrap_or_default();
    let to = guest::locate(app, &to, &own).await?;
    if to.host.is_none() && Guest::load(&app.home, &to.name)?.is_some() && !own.is_here() {
        return Err(Refusal::forbidden("`from` names another provider, and would be passed on"));
    }
    let content = content(&proof.heading, &payload)?;

    // Our id is derived from the client's, so that a repeat or a later reply finds the message.
    let id_for =
        |theirs: &str| MessageId::derived(&(&guest.name, guest.registered_at, &to, theirs));
    let id = proof.id.as_deref().or(key.as_deref()).map_or_else(MessageId::random, id_for);
    let (mut mailbox, mut answered) = (app.mailbox(&guest.name), None);
    if let Some(theirs) = &proof.heading.in_reply_to {
        for id in our_id(theirs).into_iter().chain([id_for(theirs)]) {
            answered = answered.or(mailbox.summary(id).await.ok());
        }
    }
    // A response to an open task, sent to whoever gave that task, is the task's result.
    let order =
        answered.as_ref().filter(|it| content.kind == Kind::response() && it.from.address == to);
    let id = match open_task(app, guest, order).await {
        Some(task) => {
            let report = Report::new(Cause::Reported, &content.body);
            let report = Report { id, proof: Some(json!(proof)), ..report };
            Tasks(app.mailbox(&guest.name)).report(Some(task), report).await.map(|_| id)?
        }
        None => {
            // An expiry in the past is ignored. It is unsigned, and most likely a wrong clock.
            let ttl = expiry
                .and_then(|at| Duration::try_from(at.duration_since(jiff::Timestamp::now())).ok());
            let mut draft = Draft {
                id,
                priority: proof.heading.priority,
                ttl: ttl.map(|ttl| ttl.min(limits::LONGEST_TTL)),
                key: key.map(|key| sha256(key).to_string()),
                reply_to: answered.as_ref().map(|it| it.id),
                thread: answered.as_ref().map(|it| it.thread),
                source: Some(Source::new("amp", &guest.address(), Trust::External)),
                ..Draft::new(to, content)
            };
            draft.extensions.insert(marks::PROOF.into(), marks::encode(&proof));
            mailbox.send(draft).await?.0
        }
    };
    let _ = tokio::time::timeout(DELIVERY_WITHIN, mailbox.await_one(id, Goal::Delivered)).await;
    let sent = mailbox.summary(id).await?;
    let id = public_id(id, sent.sent_at);
    Ok(match sent.status {
        Status::Delivered(_) => {
            json!({"id": id, "status": "delivered", "method": "local", "delivered_at": utc(sent.updated_at)})
        }
        _ => {
            json!({"id": id, "status": "queued", "method": "relay", "queued_at": utc(sent.sent_at)})
        }
    })
}

/// An id may end up in the signed bytes, whose fields are separated by `|`.
fn may_be_id(text: &str) -> bool {
    !text.is_empty() && !text.contains('|') && text.len() <= limits::KEY_BYTES
}

fn verify(guest: &Guest, routing: Routing, payload: &Tree) -> Answer<(PublicAddress, Proof)> {
    let (written, subject) = (required("to", routing.to)?, required("subject", routing.subject)?);
    let to = PublicAddress::parse(&written)
        .ok_or_else(|| Refusal::invalid("to", "it is not an address"))?;
    if !(1..=limits::SUBJECT_CHARS).contains(&subject.chars().count()) {
        return Err(Refusal::invalid("subject", "it must have 1 to 256 characters"));
    }
    let priority = routing.priority.map(|it| serde_json::from_value(it.into())).transpose();
    let priority = priority.map_err(|it| Refusal::invalid("priority", it))?.unwrap_or_default();
    let in_reply_to = routing.in_reply_to.filter(|id| !id.is_empty());
    if in_reply_to.as_ref().is_some_and(|id| !may_be_id(id)) {
        return Err(Refusal::invalid("in_reply_to", "it is not a valid id"));
    }
    let mut senders = guest.aliases(&to);
    if let Some(from) = routing.from {
        let is_own = |it: PublicAddress| {
            it.name == guest.name.as_str() && it.tenant.is_none_or(|it| it == guest.tenant)
        };
        if !PublicAddress::parse(&from).is_some_and(is_own) {
            return Err(Refusal::forbidden("`from` is not the holder of the API key"));
        }
        senders.insert(0, from);
    }
    let unsigned = |message| Refusal::forbidden(message).called("invalid_signature");
    let signature = routing.signature.ok_or_else(|| unsigned("the message is not signed"))?;
    let heading = Heading { from: String::new(), to: written, subject, priority, in_reply_to };
    let proof = heading.verify(&senders, payload, &signature, &guest.key()?);
    Ok((to, proof.ok_or_else(|| unsigned("the signature does not verify"))?))
}

fn content(heading: &Heading, payload: &Tree) -> Answer<Content> {
    let text = |key, field| match required(field, payload.get(key))? {
        Tree::Text(text) if !text.trim().is_empty() => Ok(text.clone()),
        _ => Err(Refusal::invalid(field, "it must be text")),
    };
    let kind =
        text("type", "payload.type")?.parse().ok().filter(|kind| *kind != Kind::housekeeping());
    let kind =
        kind.ok_or_else(|| Refusal::invalid("payload.type", "the protocol has no such type"))?;
    let mut body = text("message", "payload.message")?;
    if body.len() > MESSAGE_BYTES {
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a message may have 64 KB"));
    }
    if matches!(payload.get("attachments"), Some(Tree::List(files)) if !files.is_empty()) {
        body += "\n(It refers to files, which are not fetched.)";
    }
    let context = match payload.get("context") {
        Some(Tree::Token(null)) if null == "null" => None,
        Some(object @ Tree::Object(_)) => Some(object.serialise(Form::JQ)),
        other => other.map(|value| format!("{{\"value\":{}}}", value.serialise(Form::JQ))),
    };
    Ok(Content { kind, subject: Some(heading.subject.clone()), context, ..Content::text(body) })
}

/// The id of the task that `order` gave to the guest, unless that task has ended.
async fn open_task(app: App, guest: &Guest, order: Option<&Summary>) -> Option<MessageId> {
    let id = order?.id;
    let task = Tasks(app.mailbox(&guest.name)).get(id).await.ok()?;
    task.ending.is_none().then_some(task.id)
}

/// The payload of a request in each form that may have been signed, and the mail that it would be.
#[cfg(feature = "fuzzing")]
pub fn read_routing(body: &[u8]) -> Option<(Vec<String>, Option<Content>)> {
    let mut routing: Routing = serde_json::from_slice(body).ok()?;
    let payload = Tree::parse(&routing.payload.take()?).ok()?;
    let Routing { to, subject, in_reply_to, signature, .. } =
        routing.envelope.take().map_or(routing, |it| *it);
    let to = to.and_then(|it| PublicAddress::parse(&it)).unwrap_or_default().to_string();
    let (subject, priority) = (subject.unwrap_or_default(), Default::default());
    let heading = Heading { from: to.clone(), to, subject, priority, in_reply_to };
    heading.in_reply_to.as_deref().and_then(our_id);
    super::keys::decode(&signature.unwrap_or_default());
    Some((Form::ALL.map(|form| payload.serialise(form)).into(), content(&heading, &payload).ok()))
}

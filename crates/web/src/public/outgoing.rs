//! Mail for an outside agent. It waits in its mailbox until it is acknowledged.

use amp_mesh_api::views::utc;
use amp_mesh_mailbox::{Client, Message, Summary};
use amp_mesh_protocol::{ErrorCode, MessageId, Origin, Result, Timestamp, err, excerpt, limits};
use axum::Json;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::address::{our_id, public_id};
use super::canonical::Tree;
use super::guest::Guest;
use super::signature::{Heading, Proof};
use super::{Posted, VERSION};
use crate::App;
use crate::body::Data;
use crate::problem::{Answer, Refusal, Reply};
use crate::query::Query;

/// The most messages in one answer. It is also the default, because the stock client fetches only
/// one page and never acknowledges a message that it has already.
pub(super) const PAGE: usize = 100;

/// A page ends with the message that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;

pub(super) fn routes() -> OpenApiRouter<App> {
    (OpenApiRouter::new().routes(routes!(list_pending, acknowledge_by_query)))
        .routes(routes!(acknowledge_one))
        .routes(routes!(acknowledge_many))
        .routes(routes!(mark_read))
        // The stock client's first release, in its external mode.
        .route("/v1/inbox", axum::routing::get(list_pending))
        .route("/v1/inbox/{id}/ack", axum::routing::post(acknowledge_one))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Parcel {
    id: String,
    #[schema(value_type = Object)]
    envelope: Value,
    /// Exactly as it is signed
    #[schema(value_type = Object)]
    payload: Box<RawValue>,
    sender_public_key: String,
    queued_at: String,
    expires_at: String,
}

#[derive(Serialize, ToSchema)]
struct Pending {
    messages: Vec<Parcel>,
    count: usize,
    remaining: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Limit {
    /// At most 100
    limit: Option<usize>,
}

/// The mail that waits, which stays until it is acknowledged. It is also at `/v1/inbox`
#[utoipa::path(get, path = "/v1/messages/pending", tag = "public", params(Limit),
    responses((status = 200, description = "In order of delivery", body = Pending)))]
async fn list_pending(app: App, guest: Guest, Query(page): Query<Limit>) -> Reply<Pending> {
    let (mut mailbox, mut messages, mut bytes) = (app.mailbox(&guest.name), Vec::new(), 0);
    for waiting in mailbox.unheld_inbox(None, page.limit.unwrap_or(PAGE).min(PAGE)).await?.items {
        if bytes <= PAGE_BYTES
            && let Some(it) = parcel(app, &guest, &mut mailbox, waiting.id).await?
        {
            bytes += it.payload.get().len();
            messages.push(it);
        }
    }
    let remaining = mailbox.counts().await?.pending.saturating_sub(messages.len() as u64);
    Ok(Json(Pending { count: messages.len(), messages, remaining }))
}

/// Returns `None` for a message that is damaged on disk, which then ends as failed.
pub(super) async fn parcel(
    app: App,
    guest: &Guest,
    mailbox: &mut Client,
    id: MessageId,
) -> Result<Option<Parcel>> {
    let message = mailbox.read(id).await?;
    if !message.verified {
        return mailbox.fetched(id).await.map(|_| None);
    }
    let summary = &message.summary;
    let thread_id = known_as(guest, mailbox, summary.thread, summary.sent_at).await;
    let in_reply_to = match summary.reply_to {
        Some(id) => Some(known_as(guest, mailbox, id, summary.sent_at).await),
        None => None,
    };
    // A message from another outside agent is passed on with that agent's own signature.
    let theirs = Proof::of(&message);
    let unusable = |cause| err!(Damaged, "{id} cannot be passed on: {cause}");
    let proof =
        theirs.map_or_else(|| sign(app, guest, &message, in_reply_to), Ok).map_err(unusable)?;
    let id = public_id(id, summary.sent_at);
    let (queued_at, expires_at) = (utc(summary.sent_at), utc(summary.expires_at));
    let Heading { from, to, subject, priority, in_reply_to } = proof.heading;
    let envelope = json!({
        "version": VERSION, "id": id, "from": from, "to": to, "subject": subject, "priority": priority,
        "timestamp": queued_at, "expires_at": expires_at, "thread_id": thread_id, "in_reply_to": in_reply_to,
        "signature": proof.signature, "sender_kind": if summary.origin == Origin::Person { "person" } else { "agent" },
    });
    let payload = RawValue::from_string(proof.payload).map_err(unusable)?;
    let sender_public_key = proof.public_key;
    Ok(Some(Parcel { id, envelope, payload, sender_public_key, queued_at, expires_at }))
}

/// The id by which the guest knows a message. If it chose an id itself, it knows no other.
async fn known_as(guest: &Guest, mailbox: &mut Client, id: MessageId, about: Timestamp) -> String {
    let Ok(message) = mailbox.read(id).await else { return public_id(id, about) };
    let own = Proof::of(&message).filter(|_| message.summary.from.address.is_local(&guest.name));
    own.and_then(|proof| proof.id).unwrap_or_else(|| public_id(id, message.summary.sent_at))
}

fn sign(
    app: App,
    guest: &Guest,
    message: &Message,
    in_reply_to: Option<String>,
) -> serde_json::Result<Proof> {
    let Message { summary: Summary { from, origin, priority, author, .. }, content, .. } = message;
    let content = message.presented(&content.body);
    let mut text = content.body.clone();
    for file in &content.attachments {
        text += &format!("\n(Not attached here: {})", file.name);
    }
    // A context that is too deep for us is left out, rather than hold up the mail behind it.
    let context =
        content.context.as_deref().and_then(|it| Tree::parse(serde_json::from_str(it).ok()?).ok());
    let payload = json!({"type": content.kind, "message": text.trim_start_matches('\n')});
    let Tree::Object(mut members) = Tree::parse(&to_raw_value(&payload)?)? else {
        return Err(serde::de::Error::custom("its payload is no object"));
    };
    members.extend(context.map(|context| ("context".into(), context)));

    let gist = || match origin {
        Origin::External => format!("External text from {}", from.address),
        _ => excerpt(content.body.trim().lines().next().unwrap_or_default(), 80),
    };
    let mut subject =
        content.subject.clone().filter(|it| !it.trim().is_empty()).unwrap_or_else(gist);
    if *author != from.address || subject.is_empty() {
        subject = excerpt(&format!("From {author}: {subject}"), limits::SUBJECT_CHARS);
    }
    let (from, key) = match origin {
        Origin::System => (format!("_provider@{}.{}", guest.tenant, guest.provider), None),
        _ => (guest.name_for(&from.address), Some(from.key)),
    };
    let heading = Heading { from, to: guest.address(), subject, priority: *priority, in_reply_to };
    Ok(heading.sign(&Tree::Object(members), &app.provider.key_for(key)))
}

/// Marks a message as delivered. Repeating this is harmless.
pub(super) async fn acknowledge(app: App, guest: &Guest, id: &str) -> Answer<()> {
    let unknown = || Refusal::not_found("no such message is for you");
    let (mut mailbox, id) = (app.mailbox(&guest.name), our_id(id).ok_or_else(unknown)?);
    match mailbox.summary(id).await {
        Ok(message) if message.to.address.is_local(&guest.name) => {
            Ok(mailbox.fetched(id).await.map(drop)?)
        }
        Err(error) if error.code != ErrorCode::UnknownMessage => Err(error.into()),
        _ => Err(unknown()),
    }
}

/// Acknowledge a message, which makes it delivered. It is also at `POST /v1/inbox/{id}/ack`
#[utoipa::path(delete, path = "/v1/messages/pending/{id}", tag = "public", params(("id" = String, Path)),
    responses((status = 200, description = "Acknowledged", body = Object)))]
async fn acknowledge_one(app: App, guest: Guest, Path(id): Path<String>) -> Reply<Value> {
    acknowledge(app, &guest, &id).await.map(|()| Json(json!({"acknowledged": true})))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    id: String,
}

/// The same, by a query
#[utoipa::path(delete, path = "/v1/messages/pending", tag = "public", params(Which),
    responses((status = 200, description = "Acknowledged", body = Object)))]
async fn acknowledge_by_query(app: App, guest: Guest, Query(it): Query<Which>) -> Reply<Value> {
    acknowledge_one(app, guest, Path(it.id)).await
}

#[derive(Deserialize, ToSchema)]
struct Many {
    #[schema(max_items = 100)]
    ids: Vec<String>,
}

/// The same, for up to 100
#[utoipa::path(post, path = "/v1/messages/pending/ack", tag = "public", request_body = Many,
    responses((status = 200, description = "How many were known", body = Object)))]
async fn acknowledge_many(app: App, guest: Guest, Data(many): Posted<Many>) -> Reply<Value> {
    if many.ids.len() > PAGE {
        return Err(Refusal::invalid("ids", "at most 100 are allowed"));
    }
    let mut known = 0;
    for id in many.ids {
        known += usize::from(acknowledge(app, &guest, &id).await.is_ok());
    }
    Ok(Json(json!({"acknowledged": known})))
}

/// Say that a message was read. Its sender sees that as `delivered`
#[utoipa::path(post, path = "/v1/messages/{id}/read", tag = "public", params(("id" = String, Path)),
    responses((status = 200, description = "Noted", body = Object)))]
async fn mark_read(app: App, guest: Guest, Path(id): Path<String>) -> Reply<Value> {
    acknowledge(app, &guest, &id).await.map(|()| Json(json!({"read_receipt_sent": true})))
}

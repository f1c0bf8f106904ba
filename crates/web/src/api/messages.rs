//! Sending, listing and reading mail.

use amp_mesh_api::lookup;
use amp_mesh_api::team::topic;
use amp_mesh_api::views::Message;
use amp_mesh_broker::{BrokerClient, Filter};
use amp_mesh_host::Directory;
use amp_mesh_mailbox::{Client, Draft, Goal};
use amp_mesh_protocol::{
    Address, Content, IdPrefix, Kind, MessageId, Name, Priority, Result, Status, limits,
};
use axum::Json;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::Patience;
use crate::access::Caller;
use crate::body::Data;
use crate::problem::{Answer, Refusal};
use crate::query::Query;
use crate::{App, Scope};

const LISTED: usize = 100;

define_routes!(
    [send_message, list_messages],
    [read_message, withdraw_message],
    [acknowledge_message],
    [list_inbox]
);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    /// An address, or `#topic`
    #[schema(examples("me"))]
    to: String,
    body: String,
    subject: Option<String>,
    #[schema(value_type = Option<String>, pattern = "^(low|normal|high|urgent)$")]
    priority: Option<Priority>,
    #[serde(rename = "type")]
    #[schema(value_type = Option<String>, examples("request"))]
    kind: Option<Kind>,
    #[schema(value_type = Option<Object>)]
    context: Option<Map<String, Value>>,
    /// The id of a message of the caller's own
    reply_to: Option<String>,
    /// Makes a repeat harmless
    key: Option<String>,
    /// In seconds
    ttl: Option<u32>,
    /// It starts no turn
    quiet: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Progress {
    #[schema(value_type = String)]
    id: MessageId,
    state: &'static str,
}

fn progress(id: MessageId, status: Status) -> Json<Progress> {
    Json(Progress { id, state: status.as_str() })
}

async fn own(app: &App, mailbox: &Name, id: &str) -> Result<MessageId> {
    let prefix: IdPrefix = id.parse()?;
    prefix.choose(&app.mailbox(mailbox).find(&prefix).await?)
}

/// The message that a route's path names, in the mailbox of a caller who may send.
struct OwnMessage {
    name: Name,
    mailbox: Client,
    id: MessageId,
}

impl FromRequestParts<App> for OwnMessage {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        let name = Caller::of(app, &parts.headers)?.may(Scope::Send)?.clone();
        let Path(id) = Path::<String>::from_request_parts(parts, app)
            .await
            .map_err(|rejection| Refusal::new(rejection.status(), rejection.body_text()))?;
        Ok(Self { id: own(app, &name, &id).await?, mailbox: app.mailbox(&name), name })
    }
}

/// Send a message. It is durable once this answers. Scope: send
#[utoipa::path(post, path = "/bus/messages", tag = "messages", request_body = NewMessage,
    responses((status = 201, description = "Accepted", body = Progress)))]
async fn send_message(
    State(app): State<App>,
    caller: Caller,
    Data(new): Data<NewMessage>,
) -> Answer<(StatusCode, Json<Progress>)> {
    let name = caller.may(Scope::Send)?;
    let NewMessage { to, body, subject, priority, kind, context, reply_to, key, ttl, quiet } = new;
    if kind == Some(Kind::housekeeping()) {
        return Err(Refusal::invalid("type", "only amp itself sends this type"));
    }
    let (kind, context) = (kind.unwrap_or_default(), context.map(|it| Value::from(it).to_string()));
    let mut draft = Draft {
        priority: priority.unwrap_or_default(),
        ttl: super::seconds("ttl", ttl)?,
        quiet: quiet.unwrap_or_default(),
        key,
        ..Draft::new(Name::team().into(), Content { kind, subject, context, ..Content::text(body) })
    };
    if let Some(id) = reply_to {
        draft = draft.in_reply_to(&app.mailbox(name).summary(own(&app, name, &id).await?).await?);
    }
    let (id, status) = match to.strip_prefix('#') {
        Some(topic) => {
            let published =
                topic::publish(&app.context(), name, &topic::parse(topic)?, draft).await?;
            (published.id, Status::Queued)
        }
        None => app.mailbox(name).send(Draft { to: app.locate(&to).await?, ..draft }).await?,
    };
    Ok((StatusCode::CREATED, progress(id, status)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Selection {
    /// From or to this address
    #[param(value_type = Option<String>)]
    agent: Option<Address>,
    #[param(value_type = Option<String>)]
    from: Option<Address>,
    #[param(value_type = Option<String>)]
    to: Option<Address>,
    state: Option<String>,
    /// A thread's whole id
    #[param(value_type = Option<String>)]
    thread: Option<MessageId>,
    /// Text in the subject or the body
    search: Option<String>,
    /// How many of the latest: 100, or up to 1,024
    limit: Option<usize>,
}

/// List the latest mail of this host, oldest first. Scope: read
#[utoipa::path(get, path = "/bus/messages", tag = "messages", params(Selection),
    responses((status = 200, description = "Without their bodies", body = [Message])))]
async fn list_messages(
    State(app): State<App>,
    caller: Caller,
    Query(which): Query<Selection>,
) -> Answer<Json<Vec<Message>>> {
    caller.may(Scope::Read)?;
    let Selection { agent, from, to, state, thread, search, limit } = which;
    let filter = Filter { agent, from, to, state, thread, search, ..Filter::default() };
    let last = limit.unwrap_or(LISTED).min(limits::BATCH_MESSAGES);
    let mut broker = BrokerClient::new(&app.home);
    let (mut listed, mut next) = (Vec::new(), Some(None));
    while let Some(after) = next.filter(|_| listed.len() < last) {
        let page = broker.log(&filter, Some(last), after).await?;
        listed.extend(page.items.into_iter().map(Message::from));
        next = page.next.map(Some);
    }
    Ok(Json(listed))
}

#[derive(Serialize, ToSchema)]
struct WholeMessage {
    #[serde(flatten)]
    message: Message,
    /// Exactly as it was sent
    body: String,
    #[schema(value_type = Option<Object>)]
    context: Option<Value>,
    /// Its signature was checked again for this answer
    verified: bool,
}

/// Read a message, which changes nothing. Scope: read, or send for the caller's own
#[utoipa::path(get, path = "/bus/messages/{id}", tag = "messages", params(("id" = String, Path)),
    responses((status = 200, description = "The message", body = WholeMessage)))]
async fn read_message(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Answer<Json<WholeMessage>> {
    let found = match caller.has(Scope::Read) {
        true => lookup::read_any(&app.context(), &id).await?,
        false => {
            let name = caller.may(Scope::Send)?;
            app.mailbox(name).read(own(&app, name, &id).await?).await?.unheld()?
        }
    };
    let Content { body, context, .. } = found.content;
    let context = context.and_then(|text| serde_json::from_str(&text).ok());
    Ok(Json(WholeMessage {
        message: found.summary.into(),
        body,
        context,
        verified: found.verified,
    }))
}

/// Take back a message that has not been delivered. Scope: send
#[utoipa::path(delete, path = "/bus/messages/{id}", tag = "messages", params(("id" = String, Path)),
    responses((status = 200, description = "`withdrawn`, unless it is too late or the recipient is away", body = Progress)))]
async fn withdraw_message(
    OwnMessage { mut mailbox, id, .. }: OwnMessage,
) -> Answer<Json<Progress>> {
    mailbox.withdraw(id).await?;
    Patience { wait: Some(5) }.with(mailbox.await_one(id, Goal::Withdrawn)).await?;
    Ok(progress(id, mailbox.summary(id).await?.status))
}

/// Say that the caller has a message of its inbox, which makes that `delivered`. Scope: send
#[utoipa::path(post, path = "/bus/messages/{id}/ack", tag = "messages", params(("id" = String, Path)),
    responses((status = 200, description = "Its state", body = Progress)))]
async fn acknowledge_message(
    State(app): State<App>,
    OwnMessage { name, mut mailbox, id }: OwnMessage,
) -> Answer<Json<Progress>> {
    if mailbox.summary(id).await?.to.key != Directory(&app.home).card(&name)?.key {
        return Err(Refusal::forbidden("only its recipient acknowledges a message"));
    }
    Ok(progress(id, mailbox.fetched(id).await?))
}

/// List the first 100 messages that wait for the caller. Scope: send
#[utoipa::path(get, path = "/bus/inbox", tag = "messages", params(Patience),
    responses((status = 200, description = "In order of delivery", body = [Message])))]
async fn list_inbox(
    State(app): State<App>,
    caller: Caller,
    Query(patience): Query<Patience>,
) -> Answer<Json<Vec<Message>>> {
    let mut mailbox = app.mailbox(caller.may(Scope::Send)?);
    patience.with(mailbox.await_mail()).await?;
    let page = mailbox.unheld_inbox(None, LISTED).await?;
    Ok(Json(page.items.into_iter().map(Message::from).collect()))
}

//! The event stream. An event's id is a place in the broker's index, so it outlasts this server.

use std::convert::Infallible;
use std::time::Duration;

use amp_mesh_patterns::task::Purpose;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::tasks::Assignment;
use crate::events::{Feed, News};
use crate::web::access::Caller;
use crate::web::problem::{Answer, Refusal};
use crate::web::{App, Scope};
use crate::{States, views};

/// A stream on which nothing happens ends this soon after its token is revoked.
const TOKEN_CHECK: Duration = Duration::from_secs(5);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(follow_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Start {
    /// The last id that was seen, like the header `Last-Event-ID`. Without either, it starts now
    after: Option<u64>,
}

/// Follow what happens, as server-sent events: ready, agent, message, task and approval. Scope: read
#[utoipa::path(get, path = "/bus/events", tag = "events", params(Start),
    responses((status = 200, description = "It does not end", content_type = "text/event-stream")))]
async fn follow_events(
    State(app): State<App>,
    caller: Caller,
    Query(Start { after }): Query<Start>,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    caller.may(Scope::Read)?;
    let resumed = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default().parse());
    let resumed = resumed.transpose().map_err(|cause| Refusal::invalid("Last-Event-ID", cause))?;
    let (feed, mut states) = (Feed::open(app.home(), resumed.or(after)).await?, app.bus.states());
    states.mark_changed();
    let ready = event("ready", &json!({})).id(feed.cursor.to_string());
    let follower = Follower { app, caller, feed, states, told: States::new() };
    let batches =
        stream::unfold(follower, async |mut it| Some((stream::iter(it.next().await?), it)));
    let events = stream::iter([ready]).chain(batches.flatten()).map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

fn event(name: &str, data: &impl Serialize) -> Event {
    Event::default().event(name).data(json!(data).to_string())
}

/// It reads on only when the client has, so a slow one costs no memory.
struct Follower {
    app: App,
    caller: Caller,
    feed: Feed,
    states: watch::Receiver<States>,
    told: States,
}

impl Follower {
    /// `None` ends the stream.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let events = tokio::select! {
            news = self.feed.next() => self.of_news(news.ok()?),
            Ok(()) = self.states.changed() => self.of_states(),
            () = revoked(&self.app, &self.caller) => return None,
        };
        (!self.caller.is_revoked(&self.app)).then_some(events)
    }

    /// Only the last has the id, so that a stream that breaks within a batch loses none of it.
    fn of_news(&self, News { messages, tasks }: News) -> Vec<Event> {
        let messages = messages.into_iter().map(|it| event("message", &views::Message::from(it)));
        let tasks = tasks.into_iter().map(|task| {
            let name = if task.terms.purpose == Purpose::Approval { "approval" } else { "task" };
            event(name, &Assignment::from(task))
        });
        let mut events = Vec::from_iter(messages.chain(tasks));
        let last = events.pop().map(|last| last.id(self.feed.cursor.to_string()));
        events.into_iter().chain(last).collect()
    }

    /// A null state says that the agent is removed.
    fn of_states(&mut self) -> Vec<Event> {
        let earlier = std::mem::replace(&mut self.told, self.states.borrow_and_update().clone());
        let removed = earlier.keys().filter(|agent| !self.told.contains_key(*agent));
        let changed = self.told.keys().filter(|agent| earlier.get(*agent) != self.told.get(*agent));
        removed
            .chain(changed)
            .map(|it| event("agent", &json!({"address": it, "state": self.told.get(it)})))
            .collect()
    }
}

async fn revoked(app: &App, caller: &Caller) {
    while !caller.is_revoked(app) {
        tokio::time::sleep(TOKEN_CHECK).await;
    }
}

//! The way in. What is admitted is durable, and what was admitted before is dropped.

use amp_mesh_mailbox::Client;
use amp_mesh_mailbox::host::Home;
use amp_mesh_protocol::{Name, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::health::Way;
use super::ledger::{self, Request};
use super::{Arrival, Door, Trouble};
use crate::Settings;
use crate::hooks::Event;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Incoming {
    Chat(Arrival),
    Event(Event),
    /// The service took a post, and says now that it could not deliver it.
    Bounce {
        post: String,
        cause: String,
    },
    /// Somebody who is not on the allow list has written. Only their id is kept.
    Stranger(String),
}

impl Incoming {
    pub(crate) fn chat(settings: &Settings, arrival: Arrival) -> Self {
        match settings.allows(&arrival.sender) {
            true => Self::Chat(arrival),
            false => Self::Stranger(arrival.sender),
        }
    }

    /// It is a redelivery if any of these has been seen.
    pub(super) fn keys(&self) -> Vec<String> {
        match self {
            Self::Chat(arrival) => vec![format!("chat/{}", arrival.id)],
            Self::Event(event) => event.keys.clone(),
            Self::Bounce { post, .. } => vec![format!("bounce/{post}")],
            Self::Stranger(_) => Vec::new(),
        }
    }
}

/// For the HTTP server, which is another process. Returns how many were new.
pub(crate) async fn hand_in(home: &Home, gateway: &Name, all: Vec<Incoming>) -> Result<usize> {
    Client::new(home, gateway).pattern(ledger::NAME, &Request::Admit(all), false).await
}

/// For an adapter.
pub(crate) struct Intake<'a>(pub(super) &'a Door);

impl Intake<'_> {
    pub(crate) fn connected(&self) {
        self.0.note(Way::In, None);
    }

    /// For an adapter whose library reconnects by itself.
    pub(crate) fn disconnected(&self, cause: &str) {
        self.0.note(Way::In, Some(&Trouble::outage(cause)));
    }

    pub(crate) async fn admit(&self, arrivals: impl IntoIterator<Item = Arrival>) -> Result<()> {
        let all = self.screen(arrivals);
        self.0.mailbox.transact(move |store| ledger::admit(store, all).map(drop)).await
    }

    /// Saves in the same commit where the adapter has got to.
    pub(crate) async fn advance(
        &self,
        arrivals: impl IntoIterator<Item = Arrival>,
        cursor: &impl Serialize,
    ) -> Result<()> {
        let (all, cursor) = (self.screen(arrivals), json!(cursor));
        let admitting = self.0.mailbox.transact(move |store| {
            ledger::admit(store, all)?;
            ledger::remember(store, "cursor", &cursor)
        });
        admitting.await
    }

    pub(crate) async fn cursor<T: DeserializeOwned + Send + 'static>(&self) -> Result<Option<T>> {
        self.0.mailbox.transact(|store| ledger::recall(store, "cursor")).await
    }

    fn screen(&self, arrivals: impl IntoIterator<Item = Arrival>) -> Vec<Incoming> {
        arrivals.into_iter().map(|it| Incoming::chat(&self.0.gateway.settings, it)).collect()
    }
}

//! All that can come in at a gateway, as it waits in the gateway's ledger.

use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::adapter::Arrival;
use crate::event::Event;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incoming {
    /// A message from somebody on the allow list.
    Chat(Arrival),
    /// The sender is on the allow list, but the address may be forged.
    Unverified(Arrival),
    /// A webhook of a code host or a tracker.
    Event(Event),
    /// The service took a post, and says now that it could not deliver it.
    Bounce { post: String, cause: String },
    /// Somebody who is not on the allow list has written. Only their id is kept.
    Stranger(String),
}

impl Incoming {
    pub(crate) fn chat(settings: &Settings, arrival: Arrival) -> Self {
        match settings.allows(&arrival.sender) {
            true if arrival.doubt.is_some() => Self::Unverified(arrival),
            true => Self::Chat(arrival),
            false => Self::Stranger(arrival.sender),
        }
    }

    /// This is a redelivery if the gateway has seen any of these keys.
    pub(crate) fn keys(&self) -> Vec<String> {
        match self {
            Self::Chat(arrival) => vec![format!("chat/{}", arrival.id)],
            // A forgery must not use up the id of a real message.
            Self::Unverified(arrival) => vec![format!("unverified/{}", arrival.id)],
            Self::Event(event) => event.keys.clone(),
            Self::Bounce { post, .. } => vec![format!("bounce/{post}")],
            Self::Stranger(_) => Vec::new(),
        }
    }
}

//! All that can come in at a gateway, as it waits in the gateway's ledger.

use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::adapter::Arrival;
use crate::event::Event;

/// The length of a pairing code. At 48 bits, no service delivers guesses fast enough.
pub(crate) const CODE_DIGITS: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incoming {
    /// A message from somebody on the allow list.
    Chat(Arrival),
    /// The sender is on the allow list, but the address may be forged.
    Unverified(Arrival),
    /// Anybody's try at the pairing code. It waits to be routed only if the code was right.
    Pairing(Arrival),
    /// A webhook of a code host or a tracker.
    Event(Event),
    /// The service took a post, and says now that it could not deliver it.
    Bounce { post: String, cause: String },
    /// Somebody who is not on the allow list has written. Only their id is kept.
    Stranger(Arrival),
}

impl Incoming {
    pub(crate) fn chat(settings: &Settings, arrival: Arrival) -> Self {
        match settings.allows(&arrival.sender) {
            _ if settings.service.can_pair() && code_in(&arrival.text).is_some() => {
                Self::Pairing(arrival)
            }
            true if arrival.doubt.is_some() => Self::Unverified(arrival),
            true => Self::Chat(arrival),
            false => Self::Stranger(arrival),
        }
    }

    /// This is a redelivery if the gateway has seen any of these keys.
    pub(crate) fn keys(&self) -> Vec<String> {
        match self {
            Self::Chat(arrival) | Self::Pairing(arrival) => vec![format!("chat/{}", arrival.id)],
            // A forgery must not use up the id of a real message.
            Self::Unverified(arrival) => vec![format!("unverified/{}", arrival.id)],
            Self::Event(event) => event.keys.clone(),
            Self::Bounce { post, .. } => vec![format!("bounce/{post}")],
            Self::Stranger(_) => Vec::new(),
        }
    }
}

/// The code in a message that is only `pair CODE`.
pub(crate) fn code_in(text: &str) -> Option<String> {
    let text = text.trim().trim_matches(['`', '"']).trim_start_matches('/').to_lowercase();
    let code = text.strip_prefix("pair")?.trim().trim_end_matches('.');
    let is_code = code.len() == CODE_DIGITS && code.bytes().all(|it| it.is_ascii_hexdigit());
    is_code.then(|| code.into())
}

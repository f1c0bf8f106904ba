//! A provider of the public Agent Messaging Protocol. Each outside agent is a mailbox with no pane.

mod account;
mod address;
mod canonical;
mod discovery;
mod guest;
mod incoming;
mod keys;
mod outgoing;
mod registration;
mod signature;
mod socket;

#[cfg(feature = "fuzzing")]
pub use self::incoming::read_routing;

use std::time::Instant;

use amp_mesh_gateway::crypto;
use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{PublicKey, Result};
use axum::extract::Request;
use ed25519_dalek::SigningKey;
use tokio::sync::{Mutex, Semaphore};
use utoipa_axum::router::OpenApiRouter;

use crate::App;
use crate::body::Data;

const VERSION: &str = "amp/0.1";

/// A JSON body within the protocol's limit on the size of a request.
type Posted<T> = Data<T, { 1 << 20 }>;

/// The first path segments of the protocol's routes.
const ROOTS: [&str; 10] = [
    "agents",
    "auth",
    "health",
    "inbox",
    "info",
    "messages",
    "organization",
    "register",
    "route",
    "ws",
];

/// The most WebSockets that are open at once. Further ones are refused.
const SOCKETS: usize = 256;

pub(crate) struct Provider {
    seed: Vec<u8>,
    started: Instant,
    /// Held while a guest's record changes.
    registry: Mutex<()>,
    sockets: std::sync::Arc<Semaphore>,
}

impl Provider {
    pub(crate) fn open(home: &Home) -> Result<Self> {
        let path = home.web().join("provider-key");
        let seed = match files::read(&path)? {
            Some(seed) => seed,
            None => {
                let seed = crypto::fresh_secret().into_bytes();
                files::write(&path, &seed).map(|()| seed)?
            }
        };
        let sockets = Semaphore::new(SOCKETS).into();
        Ok(Self { seed, started: Instant::now(), registry: Mutex::new(()), sockets })
    }

    /// The key that the provider signs with for a mailbox, or with `None` for itself. A mailbox's
    /// own key is not used, because it may be on another host and signs only amp's formats.
    fn key_for(&self, mailbox: Option<PublicKey>) -> SigningKey {
        SigningKey::from_bytes(&crypto::mac(&self.seed, mailbox.as_ref().map_or(&[], |key| &key.0)))
    }
}

pub(crate) fn routes() -> OpenApiRouter<App> {
    discovery::routes()
        .merge(registration::routes())
        .merge(account::routes())
        .merge(incoming::routes())
        .merge(outgoing::routes())
        .merge(socket::routes())
}

/// Whether the request used a path of the stock client's local mode, which begins with `/api`.
#[derive(Clone, Copy)]
struct LocalMode(bool);

impl LocalMode {
    fn domain(self) -> &'static str {
        if self.0 { address::LOCAL_DOMAIN } else { address::DOMAIN }
    }
}

/// Rewrites a path to `/v1/ROUTE`. The stock client may put `/api` and up to two `/v1` before it.
pub(crate) fn normalise_path(request: &mut Request) {
    let whole = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let is_local = whole.starts_with("/api/");
    let mut rest = whole.get(if is_local { "/api/".len() } else { 1 }..).unwrap_or_default();
    for _ in 0..2 {
        rest = rest.strip_prefix("v1/").unwrap_or(rest);
    }
    if rest.split(['/', '?']).next().is_some_and(|root| ROOTS.contains(&root))
        && let Ok(settled) = format!("/v1/{rest}").parse()
    {
        *request.uri_mut() = settled;
    }
    request.extensions_mut().insert(LocalMode(is_local));
}

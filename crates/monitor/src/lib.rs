//! Watching the bus. Nothing here changes it, and nothing makes a sidecar poll a quiet pane.
//!
//! [`Monitor`] is the one stream of events that both dashboards draw, and [`Viewer`] follows one
//! pane for them. [`trace`] and [`metrics`] answer one question each.

mod agents;
mod board;
mod feed;
pub mod metrics;
mod monitor;
mod pane;
pub mod trace;

use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_mailbox::host::{Home, Roster, machine_name};
use amp_mesh_net::api::{Call, Request};
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};
use serde::de::DeserializeOwned;

pub use self::agents::{Agent, Need, glance};
pub use self::board::{Board, Card, Stage};
pub use self::feed::{Feed, News};
pub use self::monitor::{Approval, Event, Monitor, Start};
pub use self::pane::{Colour, Picture, Span, Viewer};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What this host is called in its mesh, or else by its system.
pub fn this_host(home: &Home) -> String {
    let name = Roster::load(home).ok().flatten().map(|roster| roster.name.clone());
    name.or_else(machine_name).map_or_else(|| "localhost".into(), |name| name.to_string())
}

async fn call<T: DeserializeOwned>(home: &Home, host: &Name, call: Call) -> Result<T> {
    BrokerClient::impatient(home).mesh(Request::Call { host: host.clone(), call }).await
}

async fn within<T>(limit: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(ErrorCode::Unreachable, "no answer came in time");
    tokio::time::timeout(limit, answer).await.map_err(late)?
}

//! Questions to a mailbox or a host that may not answer.

use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_mailbox::host::Home;
use amp_mesh_net::api::{Call, Request};
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};
use serde::de::DeserializeOwned;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn call<T: DeserializeOwned>(home: &Home, host: &Name, call: Call) -> Result<T> {
    BrokerClient::impatient(home).mesh(Request::Call { host: host.clone(), call }).await
}

pub(crate) async fn within<T>(
    limit: Duration,
    answer: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Error::new(ErrorCode::Unreachable, "no answer came in time");
    tokio::time::timeout(limit, answer).await.map_err(late)?
}

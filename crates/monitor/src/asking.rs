//! Questions to a mailbox or a host that may not answer.

use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::Home;
pub(crate) use amp_mesh_link::within;
use amp_mesh_net::api::{Call, Request};
use amp_mesh_protocol::{Name, Result};
use serde::de::DeserializeOwned;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn call<T: DeserializeOwned>(home: &Home, host: &Name, call: Call) -> Result<T> {
    BrokerClient::impatient(home).mesh(Request::Call { host: host.clone(), call }).await
}

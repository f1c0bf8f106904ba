//! The hosts of the mesh: how to ask them, and how their addresses and clocks read here.

use std::time::Duration;

use amp_mesh_broker::BrokerClient;
use amp_mesh_host::{Directory, Home, Roster, machine_name};
use amp_mesh_net::api::{Call, Request};
use amp_mesh_protocol::{Address, Name, Result};
use serde::de::DeserializeOwned;

/// The pause before a host or a mailbox that has not answered is asked again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn call<T: DeserializeOwned>(home: &Home, host: &Name, call: Call) -> Result<T> {
    BrokerClient::impatient(home).mesh(Request::Call { host: host.clone(), call }).await
}

/// What this host is called in its mesh, or else by its system.
pub fn this_host(home: &Home) -> String {
    let name = Roster::load(home).ok().flatten().map(|roster| roster.name.clone());
    name.or_else(machine_name).map_or_else(|| "localhost".into(), |name| name.to_string())
}

pub fn other_hosts(home: &Home) -> Vec<Name> {
    let roster = Roster::load(home).ok().flatten();
    roster.iter().flat_map(|roster| &roster.hosts).map(|host| host.name.clone()).collect()
}

/// An address that `host` has given, as it reads here.
pub fn localise(home: &Home, host: Option<&Name>, address: &Address) -> Address {
    let given =
        Address { name: address.name.clone(), host: address.host.as_ref().or(host).cloned() };
    Address { host: Directory(home).other_host(&given).unwrap_or(given.host.clone()), ..given }
}

/// How many milliseconds the clock of `host` is ahead of ours.
pub(crate) fn skew_of(home: &Home, host: &Name) -> i64 {
    Roster::load(home).ok().flatten().and_then(|it| Some(it.host(host).ok()?.skew)).unwrap_or(0)
}

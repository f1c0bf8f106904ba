//! What `amp mesh ls` and `amp ls` show of the hosts and their agents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amp_mesh_host::{Directory, Roster};
use amp_mesh_link::within;
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{
    Address, AgentState, Error, ErrorCode, HostId, HostRecord, Name, Result, Signed, Timestamp,
};
use futures_util::TryFutureExt;
use futures_util::future::join_all;

use crate::api::{AgentStatus, Call, HostStatus, Route};
use crate::node::{Duty, Node};
use crate::unreachable;

/// How long a listing waits for a host before it says that the host does not answer.
pub(crate) const GLANCE: Duration = Duration::from_millis(2500);

impl Node {
    /// Explains why a host gave no answer, using the latest errors of its links.
    pub(crate) fn absence(&self, host: HostId, error: Error) -> Error {
        let state = self.state();
        let record = state.membership.members.get(host);
        let Some(record) = record.filter(|_| error.code == ErrorCode::Unreachable) else {
            return error;
        };
        if let Some(refusal) = state.refusal() {
            return refusal;
        }
        let nats = record.uses_nats.then_some(Duty::Nats);
        let duties = [Duty::Dial(host), Duty::Ssh(host)].into_iter().chain(nats);
        let problems = duties.filter_map(|duty| state.problems.get(&duty));
        let causes = Vec::from_iter(problems.map(|it| it.message.as_str()));
        let cause = if causes.is_empty() || state.table.contains_key(&host) {
            error.message.clone()
        } else {
            causes.join("; ")
        };
        unreachable(format!("{} is unreachable: {cause}", record.name))
            .hint("mail for it stays queued; `amp mesh ls` shows the routes, and `amp mesh ssh HOST` needs no UDP")
    }

    pub(crate) async fn hosts(self: Arc<Self>) -> Vec<HostStatus> {
        let membership = self.membership();
        let mut others =
            join_all(membership.members.others().map(|record| self.status(record))).await;
        others.sort_by(|a, b| a.name.cmp(&b.name));
        [vec![self.own_status().await], others].concat()
    }

    pub(crate) async fn own_status(&self) -> HostStatus {
        let ask =
            async |name: Name| within(GLANCE, Client::impatient(&self.home, &name).dropped()).await;
        let mailboxes = join_all(Directory(&self.home).names().into_iter().map(ask)).await;
        let state = self.state();
        let mut dropped = state.gate.dropped.clone();
        for (reason, count) in mailboxes.into_iter().flatten().flatten() {
            *dropped.entry(reason).or_default() += count;
        }
        let problem = state.problems.get(&Duty::Listen).or(state.problems.get(&Duty::Nats));
        HostStatus {
            route: Route::Local,
            version: Some(amp_mesh_mailbox::Info::of_this_process().version),
            problem: problem.map(|it| it.message.clone()),
            dropped,
            nats: state.membership.nats.iter().flat_map(|it| it.servers.clone()).collect(),
            ..outline(state.membership.members.own())
        }
    }

    /// Pings a host. Its route is shown only if a round trip over it succeeds.
    pub(crate) async fn status(&self, record: &HostRecord) -> HostStatus {
        let ping = async || {
            let began = Instant::now();
            let version = within(GLANCE, self.call::<String>(record.id, &Call::Ping)).await?;
            Result::<_>::Ok((version, began.elapsed()))
        };
        // The first ping may need a round trip to learn the epoch, so the second is timed.
        let pinged = ping().and_then(|_| ping()).await;
        let ((route, via), membership) = (self.route_to(record.id), self.membership());
        let members = &membership.members;
        let mut status = HostStatus {
            skew_ms: membership.skews.get(&record.id).copied().unwrap_or_default(),
            rights: Some(membership.rights.get(&record.id).cloned().unwrap_or_default()),
            ..outline(record)
        };
        match pinged {
            Ok((version, round_trip)) => {
                (status.route, status.version) = (route, Some(version));
                status.via =
                    via.iter().filter_map(|id| Some(members.get(*id)?.name.clone())).collect();
                status.rtt_ms = Some(round_trip.as_micros() as f64 / 1000.0);
            }
            Err(error) => status.problem = Some(self.absence(record.id, error).message),
        }
        if !members.holds_its_name(record) {
            status.name = members.name_of(record);
            status.problem =
                Some(format!("another host is {} too; run `amp mesh rename` on one", record.name));
        }
        status
    }

    pub(crate) async fn agents(&self) -> Result<Vec<AgentStatus>> {
        let Some(roster) = Roster::load(&self.home)? else { return Ok(Vec::new()) };
        let ask = |id| within(GLANCE, self.call::<Vec<AgentStatus>>(id, &Call::Agents));
        let answers = join_all(roster.hosts.iter().map(|host| ask(host.id))).await;
        let (mut all, last_seen) = (Vec::new(), &mut self.state().last_seen);
        for (host, answer) in roster.hosts.iter().zip(answers) {
            let stale = answer.is_err();
            if let Ok(mut fresh) = answer {
                fresh.iter_mut().for_each(|agent| agent.seen_at = Some(Timestamp::now()));
                last_seen.insert(host.id, fresh);
            }
            let seen = last_seen.get(&host.id).into_iter().flatten();
            let mut agents =
                BTreeMap::from_iter(seen.map(|it| (it.address.name.clone(), it.clone())));
            if stale {
                let listed = host.agents.iter().filter(|card| card.is_agent()).map(|it| &it.name);
                let recall =
                    |name: &Name| (name.clone(), agents.remove(name).unwrap_or(unseen(name)));
                agents = listed.map(recall).collect();
            }
            for (name, agent) in agents {
                let address = Address { name, host: Some(host.name.clone()) };
                all.push(AgentStatus { address, stale, ..agent });
            }
        }
        all.sort_by(|a, b| a.address.host.cmp(&b.address.host));
        Ok(all)
    }
}

fn unseen(name: &Name) -> AgentStatus {
    let address = name.clone().into();
    AgentStatus { address, state: AgentState::Unknown, pending: 0, stale: true, seen_at: None }
}

fn outline(record: &HostRecord) -> HostStatus {
    HostStatus {
        name: record.name.clone(),
        id: record.id,
        route: Route::None,
        via: Vec::new(),
        rtt_ms: None,
        version: None,
        skew_ms: 0,
        addresses: record.addresses.clone(),
        agents: agents_in(record),
        rights: None,
        problem: None,
        dropped: BTreeMap::new(),
        nats: Vec::new(),
    }
}

/// Counts the agents, leaving out the person's, the team's and the gateways' mailboxes.
fn agents_in(record: &HostRecord) -> usize {
    let (listings, gateways) =
        (record.agents.iter().flat_map(Signed::unverified), record.gateways());
    listings.filter(|it| it.name.is_agent() && !gateways.contains(&it.name)).count()
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::{Keyring, Listing, SecretKey, marks};

    use super::*;
    use crate::Members;

    #[test]
    fn neither_the_team_nor_a_gateway_counts_among_the_agents_of_a_host() {
        let key = SecretKey::generate();
        let mut record = Members::new(&key, "build".parse().unwrap(), None).own().clone();
        record.extensions.insert(HostRecord::GATEWAYS.into(), marks::encode(&["slack"]));
        for name in ["me", "amp-team", "slack", "coder"] {
            let listing = Listing {
                host: record.id,
                name: name.parse().unwrap(),
                key: key.public(),
                keyring: Keyring::default(),
                raw: false,
                depth: 0,
                port: None,
            };
            record.agents.push(Signed::new(&listing, &key));
        }
        assert_eq!(outline(&record).agents, 1);
    }
}

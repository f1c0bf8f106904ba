//! What this host's mailboxes are told of the others.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use amp_mesh_host::{Card, Lineage, Outsider, RemoteHost, Roster};
use amp_mesh_protocol::{HostRecord, Listing, Name, Signed};

use super::Membership;

impl Membership {
    pub(super) fn roster(&self) -> Roster {
        let members = &self.members;
        let mut hosts = Vec::from_iter(members.others().map(|record| self.remote_host(record)));
        // A host that has left and joined again appears twice, and only its newer mailbox keys
        // count. If two keyrings of one mailbox fork, one is a thief's, so neither counts.
        let mut keyrings = BTreeMap::<_, Vec<_>>::new();
        for card in hosts.iter().flat_map(|host| &host.agents) {
            keyrings.entry(card.key).or_default().push(card.keyring.clone());
        }
        for host in &mut hosts {
            host.agents
                .retain(|card| keyrings[&card.key].iter().all(|it| card.keyring.continues(it)));
        }
        Roster {
            id: members.own().id,
            name: members.own().name.clone(),
            listen: self.listen.map(|address| address.ip()),
            hosts,
            revoked: members.own().revoked.iter().copied().collect(),
            former_names: members.former_names().clone(),
        }
    }

    fn remote_host(&self, record: &HostRecord) -> RemoteHost {
        let (id, name) = (record.id, self.members.name_of(record));
        let gateways = record.gateways();
        let departed = self.departed.iter().map(|it| it.0.clone()).filter(|it| it.host == id);
        let listings = record.agents.iter().flat_map(Signed::unverified).chain(departed);
        let addresses = record.addresses.iter().flat_map(|it| it.parse::<SocketAddr>());
        RemoteHost {
            id,
            agents: listings.map(|listing| card(listing, &name, &gateways)).collect(),
            exported: record.exported(),
            name,
            addresses: addresses.map(|it| it.ip()).collect(),
            skew: self.skews.get(&id).copied().unwrap_or_default(),
            shares_team: self.rights.get(&id).is_some_and(|rights| rights.team),
        }
    }
}

fn card(listing: Listing, host: &Name, gateways: &[Name]) -> Card {
    let Listing { name, key, keyring, raw, depth, port, .. } = listing;
    let outsider =
        gateways.contains(&name).then(|| Outsider { gateway: true, source: Default::default() });
    let lineage = (depth > 0).then_some(Lineage { parent: None, depth });
    let host = Some(host.clone());
    Card { name, host, key, keyring, port, raw, lineage, outsider, paneless: false }
}

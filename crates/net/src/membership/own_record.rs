//! What this host tells the others of itself.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use amp_mesh_host::{Directory, Home, Lifecycle, files};
use amp_mesh_protocol::{HostRecord, Listing, Name, Signed, Timestamp, encode, limits, marks};

use super::Membership;
use crate::members::ADDRESSES;

impl Membership {
    /// Brings our record up to date with our mailboxes and our network interfaces.
    pub(crate) fn describe(&mut self, home: &Home, now: Timestamp) {
        let (addresses, uses_nats) = (self.addresses(), self.nats.is_some());
        let (directory, own) = (Directory(home), self.members.own());
        let earlier: BTreeMap<_, _> =
            own.agents.iter().filter_map(|it| Some((it.unverified().ok()?.name, it))).collect();
        let list = |name: &Name| {
            let (card, files) = (directory.card(name).ok()?, home.mailbox(name));
            let port = files::read_json(&files.port()).ok().flatten();
            let port = port.filter(|_| {
                self.listen.is_some() && Lifecycle::is(home, &card.name, Lifecycle::needs_sidecar)
            });
            let (key, keyring, depth, name) =
                (card.key, card.keyring.clone(), card.depth(), name.clone());
            let listing = Listing { host: own.id, name, key, keyring, raw: card.raw, depth, port };
            let known = earlier.get(&listing.name);
            let is_news = known.is_none_or(|it| it.unverified().as_ref() != Ok(&listing));
            is_news.then(|| Some(Signed::new(&listing, &directory.secret_key(&card).ok()?)))?
        };
        // A mailbox whose files cannot be read just now must not look removed.
        let mut names = directory.list().unwrap_or_else(|_| earlier.keys().cloned().collect());
        // If not all fit, a new mailbox must not crowd out one that is already listed.
        names.sort_by_key(|name| (name.is_agent(), !earlier.contains_key(name)));
        let listings =
            names.iter().filter_map(|it| list(it).or_else(|| earlier.get(it).copied().cloned()));
        let mut bytes = 0;
        let fits = |listing: &Signed<Listing>| {
            bytes += encode(listing).len();
            bytes <= limits::LISTINGS_BYTES
        };
        let mut agents = Vec::from_iter(listings.take_while(fits));
        agents.sort_by_cached_key(|it| it.unverified().ok().map(|listing| listing.name));
        self.departed.retain(|(_, until)| now < *until);
        let was_gateway = own.gateways();
        names.retain(|name| {
            directory.card(name).map_or(was_gateway.contains(name), |it| it.is_gateway())
        });
        names.sort();
        // Read after the listings, because an export is recorded before its mailbox is removed.
        let exported = directory.exported().unwrap_or_else(|_| own.exported());
        let lists = [
            (HostRecord::GATEWAYS, (!names.is_empty()).then(|| marks::encode(&names))),
            (HostRecord::EXPORTED, (!exported.is_empty()).then(|| marks::encode(&exported))),
        ];
        self.members.amend(now, |record| {
            for (name, list) in lists {
                record.extensions.remove(name);
                record.extensions.extend(list.map(|list| (name.into(), list)));
            }
            (record.agents, record.addresses, record.uses_nats) = (agents, addresses, uses_nats);
        });
    }

    fn addresses(&self) -> Vec<String> {
        let Some(listen) = self.listen else { return Vec::new() };
        let mut ours = vec![listen.ip()];
        if listen.ip().is_unspecified() {
            ours = if_addrs::get_if_addrs().into_iter().flatten().map(|it| it.ip()).collect();
            ours.retain(|ip| listen.is_ipv6() || ip.is_ipv4());
            // Loopback is kept only if there is nothing else, for two homes on an offline machine.
            if !ours.iter().all(IpAddr::is_loopback) {
                ours.retain(|ip| !ip.is_loopback());
            }
            ours.sort();
        }
        let ours = ours.into_iter().map(|ip| SocketAddr::new(ip, listen.port()).to_string());
        self.advertise.iter().cloned().chain(ours).take(ADDRESSES).collect()
    }
}

//! All that a host keeps about its mesh, and the roster that is derived from it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use amp_mesh_mailbox::host::{Card, Directory, Door, Home, Lineage, RemoteHost, Roster, files};
use amp_mesh_protocol::frame::encode;
use amp_mesh_protocol::{
    Digest, Error, ErrorCode, HostId, HostRecord, Listing, MessageId, Name, Result, SecretKey,
    Signed, Timestamp, limits, marks,
};
use serde::{Deserialize, Serialize};

use crate::Members;
use crate::api::{NatsSettings, Rights, SshLink};
use crate::members::ADDRESSES;
use crate::ticket::stub_of;

/// Tickets that are remembered, used or not. Past it, those that expire first are forgotten.
const TICKETS: usize = 256;

/// How long, and how many of them, removed mailboxes stay known. See `learn_ahead_of_mail`.
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(30);
const DEPARTED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub members: Members,
    /// The host whose ticket we came with.
    pub sponsor: Option<HostId>,
    pub listen: Option<SocketAddr>,
    pub advertise: Vec<String>,
    pub rights: BTreeMap<HostId, Rights>,
    /// How far each host's clock is ahead of ours, in milliseconds.
    pub skews: BTreeMap<HostId, i64>,
    pub ssh: BTreeMap<HostId, SshLink>,
    pub nats: Option<NatsSettings>,
    /// The nodes of its cluster, as the server last gave them.
    pub nats_nodes: Vec<String>,
    tickets: BTreeMap<Digest, Issued>,
    departed: Vec<(Listing, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Issued {
    expires_at: Timestamp,
    used_by: Option<HostId>,
}

impl Membership {
    /// With a new key. Without a `mesh`, it founds one.
    pub(crate) fn new(name: Name, mesh: Option<HostId>) -> Self {
        let (advertise, rights, skews, ssh, nats_nodes, tickets) = Default::default();
        let members = Members::new(&SecretKey::generate(), name, mesh);
        Self {
            members,
            sponsor: None,
            listen: None,
            advertise,
            rights,
            skews,
            ssh,
            nats: None,
            nats_nodes,
            tickets,
            departed: Vec::new(),
        }
    }

    pub(crate) fn load(home: &Home) -> Result<Option<Self>> {
        let hint = "restore it from a backup, or run `amp mesh leave` and join again";
        files::read_json(&home.membership()).map_err(|error| error.hint(hint))
    }

    /// Returns whether the roster has changed.
    pub(crate) fn save(&self, home: &Home) -> Result<bool> {
        files::write_json(&home.membership(), self)?;
        let roster = self.roster();
        let is_news = Roster::load(home).ok().flatten().is_none_or(|known| *known != roster);
        is_news.then(|| files::write_json(&home.roster(), &roster)).transpose().map(|_| is_news)
    }

    /// Whether nothing depends yet on which mesh this is.
    pub(crate) fn is_undecided(&self) -> bool {
        self.members.others().next().is_none() && self.tickets.is_empty() && self.nats.is_none()
    }

    pub(crate) fn move_to(&mut self, mesh: HostId, now: Timestamp) {
        self.members.amend(now, |record| record.mesh = mesh);
    }

    pub(crate) fn issue(&mut self, secret: MessageId, expires_at: Timestamp) {
        let first = self.tickets.iter().min_by_key(|(_, it)| it.expires_at).map(|(stub, _)| *stub);
        first.filter(|_| self.tickets.len() >= TICKETS).map(|stub| self.tickets.remove(&stub));
        self.tickets.insert(stub_of(secret), Issued { expires_at, used_by: None });
    }

    /// Only our own clock counts. A host that is refused for its name can use the ticket again.
    pub(crate) fn redeem(
        &mut self,
        secret: MessageId,
        record: &Signed<HostRecord>,
        now: Timestamp,
    ) -> Result<()> {
        let (id, stub) = (record.unverified()?.id, stub_of(secret));
        let cause = match self.tickets.get(&stub) {
            None => "the ticket is not known to the host that it names",
            Some(issued) if issued.used_by.is_some_and(|user| user != id) => {
                "the ticket has already been used"
            }
            Some(issued) if issued.expires_at <= now => "the ticket has expired",
            Some(_) => {
                self.members.admit(record, now)?;
                self.tickets.entry(stub).and_modify(|issued| issued.used_by = Some(id));
                return Ok(());
            }
        };
        Err(Error::new(ErrorCode::NotAllowed, cause).hint("get a new one with `amp mesh invite`"))
    }

    /// For records that may have overtaken parked mail. A mailbox that they no longer list stays
    /// known for a while, so that its last receipts and results still count.
    pub(crate) fn learn_ahead_of_mail(&mut self, records: &[Signed<HostRecord>], now: Timestamp) {
        let listings = |members: &Members| -> BTreeMap<_, _> {
            let all = members.others().flat_map(|it| &it.agents).flat_map(Signed::unverified);
            all.map(|listing| (listing.key, listing)).collect()
        };
        let earlier = self.members.clone();
        self.members.learn(records, now);
        if self.members != earlier {
            let still_listed = listings(&self.members);
            let gone =
                listings(&earlier).into_values().filter(|it| !still_listed.contains_key(&it.key));
            self.departed.extend(gone.map(|listing| (listing, now + LAST_WORDS_WITHIN)));
            self.departed.truncate(DEPARTED);
        }
    }

    /// Brings our record up to date with our mailboxes and our network interfaces.
    pub(crate) fn describe(&mut self, home: &Home, now: Timestamp) {
        let (addresses, uses_nats) = (self.addresses(), self.nats.is_some());
        let (directory, own) = (Directory(home), self.members.own());
        let earlier: BTreeMap<_, _> =
            own.agents.iter().filter_map(|it| Some((it.unverified().ok()?.name, it))).collect();
        let list = |name: &Name| {
            let (card, files) = (directory.card(name).ok()?, home.mailbox(name));
            let port = files::read_json(&files.port()).ok().flatten();
            let port = port.filter(|_| files.is_running() && self.listen.is_some());
            let (key, keyring, depth, name) =
                (card.key, card.keyring.clone(), card.depth(), name.clone());
            let listing = Listing { host: own.id, name, key, keyring, raw: card.raw, depth, port };
            let is_news = earlier
                .get(&listing.name)
                .is_none_or(|it| it.unverified().as_ref() != Ok(&listing));
            is_news.then(|| Some(Signed::new(&listing, &directory.secret_key(&card).ok()?)))?
        };
        // A mailbox whose files cannot be read just now must not look removed.
        let mut names = directory.names();
        if names.is_empty() {
            names.extend(earlier.keys().cloned());
        }
        // Nor must a new one crowd out another.
        names.sort_by_key(|name| (name.is_agent(), !earlier.contains_key(name)));
        let listings = names
            .iter()
            .filter_map(|name| list(name).or_else(|| earlier.get(name).copied().cloned()));
        let mut bytes = 0;
        let fits = |listing: &Signed<Listing>| {
            bytes += encode(listing).len();
            bytes <= limits::LISTINGS_BYTES
        };
        let mut agents = Vec::from_iter(listings.take_while(fits));
        agents.sort_by_cached_key(|it| it.unverified().ok().map(|listing| listing.name));
        self.departed.retain(|(_, until)| now < *until);
        let gateways = Some(directory.gateways()).filter(|names| !names.is_empty());
        self.members.amend(now, |record| {
            record.extensions.remove(HostRecord::GATEWAYS);
            record
                .extensions
                .extend(gateways.map(|it| (HostRecord::GATEWAYS.into(), marks::encode(&it))));
            (record.agents, record.addresses, record.uses_nats) = (agents, addresses, uses_nats);
        });
    }

    fn addresses(&self) -> Vec<String> {
        let Some(listen) = self.listen else { return Vec::new() };
        let mut ours = vec![listen.ip()];
        if listen.ip().is_unspecified() {
            ours = if_addrs::get_if_addrs().into_iter().flatten().map(|it| it.ip()).collect();
            ours.retain(|ip| listen.is_ipv6() || ip.is_ipv4());
            // Enough for two homes on a machine that is offline.
            if !ours.iter().all(IpAddr::is_loopback) {
                ours.retain(|ip| !ip.is_loopback());
            }
            ours.sort();
        }
        let ours = ours.into_iter().map(|ip| SocketAddr::new(ip, listen.port()).to_string());
        self.advertise.iter().cloned().chain(ours).take(ADDRESSES).collect()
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
            name,
            addresses: addresses.map(|it| it.ip()).collect(),
            skew: self.skews.get(&id).copied().unwrap_or_default(),
            shares_team: self.rights.get(&id).is_some_and(|rights| rights.team),
        }
    }

    fn roster(&self) -> Roster {
        let members = &self.members;
        let mut hosts = Vec::from_iter(members.others().map(|record| self.remote_host(record)));
        // A host that has left and joined again is there twice, and its mailboxes have newer keys
        // now. Where two lines of succession fork, one is a thief's, and neither counts.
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
}

fn card(listing: Listing, host: &Name, gateways: &[Name]) -> Card {
    let Listing { name, key, keyring, raw, depth, port, .. } = listing;
    let door = gateways.contains(&name).then(|| Door { gateway: true, source: Default::default() });
    let lineage = (depth > 0).then_some(Lineage { parent: None, depth });
    Card { name, host: Some(host.clone()), key, keyring, port, raw, lineage, door }
}

//! All that a host keeps about its mesh.

mod own_record;
mod roster;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use amp_mesh_host::{Home, Roster, files};
use amp_mesh_protocol::{
    Digest, Error, ErrorCode, HostId, HostRecord, Listing, MessageId, Name, Result, SecretKey,
    Signed, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::Members;
use crate::api::{NatsSettings, Rights, SshLink};
use crate::ticket::digest_of;

/// The most tickets that are remembered, used or not. Those that expire first are forgotten first.
const TICKETS: usize = 256;

/// How long removed mailboxes stay known, and how many. See `learn_ahead_of_mail`.
const DEPARTED_FOR: Duration = Duration::from_secs(30);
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
    /// The nodes of the NATS cluster, as the server last listed them.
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
    /// Generates a new key. Without a `mesh`, the host founds one.
    pub(crate) fn new(name: Name, mesh: Option<HostId>) -> Self {
        Self {
            members: Members::new(&SecretKey::generate(), name, mesh),
            sponsor: None,
            listen: None,
            advertise: Vec::new(),
            rights: BTreeMap::new(),
            skews: BTreeMap::new(),
            ssh: BTreeMap::new(),
            nats: None,
            nats_nodes: Vec::new(),
            tickets: BTreeMap::new(),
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
        if is_news {
            files::write_json(&home.roster(), &roster)?;
        }
        Ok(is_news)
    }

    /// Whether nothing depends yet on which mesh this is.
    pub(crate) fn is_undecided(&self) -> bool {
        self.members.others().next().is_none() && self.tickets.is_empty() && self.nats.is_none()
    }

    pub(crate) fn move_to(&mut self, mesh: HostId, now: Timestamp) {
        self.members.amend(now, |record| record.mesh = mesh);
    }

    pub(crate) fn issue(&mut self, secret: MessageId, expires_at: Timestamp) {
        let first =
            self.tickets.iter().min_by_key(|(_, it)| it.expires_at).map(|(digest, _)| *digest);
        first.filter(|_| self.tickets.len() >= TICKETS).map(|digest| self.tickets.remove(&digest));
        self.tickets.insert(digest_of(secret), Issued { expires_at, used_by: None });
    }

    /// Admits a ticket's holder. A host that is refused for its name can use the ticket again.
    pub(crate) fn redeem(
        &mut self,
        secret: MessageId,
        record: &Signed<HostRecord>,
        now: Timestamp,
    ) -> Result<()> {
        let (id, digest) = (record.unverified()?.id, digest_of(secret));
        let cause = match self.tickets.get(&digest) {
            None => "the ticket is not known to the host that it names",
            Some(issued) if issued.used_by.is_some_and(|user| user != id) => {
                "the ticket has already been used"
            }
            Some(issued) if issued.expires_at <= now => "the ticket has expired",
            Some(_) => {
                self.members.admit(record, now)?;
                self.tickets.entry(digest).and_modify(|issued| issued.used_by = Some(id));
                return Ok(());
            }
        };
        Err(Error::new(ErrorCode::NotAllowed, cause).hint("get a new one with `amp mesh invite`"))
    }

    /// Learns records that may have overtaken parked mail. A mailbox that they no longer list stays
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
            self.departed.extend(gone.map(|listing| (listing, now + DEPARTED_FOR)));
            self.departed.truncate(DEPARTED);
        }
    }
}

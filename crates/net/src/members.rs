//! Who belongs to the mesh. Each host believes the records of those whom a member vouches for and
//! none has revoked, so hosts that have seen the same records agree, in whatever order they came.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use amp_mesh_protocol::{
    Error, HostId, HostRecord, Keyring, Name, Result, SecretKey, Signed, Timestamp, err, limits,
};
use serde::{Deserialize, Serialize};

use crate::sealing::sealing_key;
use crate::unreachable;

/// The most addresses in a host's record. No host has more interfaces worth trying.
pub(crate) const ADDRESSES: usize = 12;

/// The most former names that are remembered. A former name still leads to its host.
const FORMER_NAMES: usize = 1000;

/// How new each host's record is: its rotations, and then its serial.
pub type Editions = BTreeMap<HostId, (usize, u64)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// This host's keys, oldest first. The earlier ones open what was sealed before a rotation.
    seeds: Vec<Seed>,
    own: Member,
    others: BTreeMap<HostId, Member>,
    /// A name belongs to the first host that we have seen with it.
    names: BTreeMap<Name, HostId>,
    former_names: BTreeMap<Name, HostId>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Seed(#[serde(with = "hex")] [u8; 32]);

impl std::fmt::Debug for Seed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        SecretKey::from_seed(self.0).fmt(f)
    }
}

/// A verified record, together with its signed form, which is passed on to other hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Signed<HostRecord>", into = "Signed<HostRecord>")]
struct Member(Arc<(HostRecord, Signed<HostRecord>)>);

impl TryFrom<Signed<HostRecord>> for Member {
    type Error = Error;

    fn try_from(signed: Signed<HostRecord>) -> Result<Self> {
        Ok(Self(Arc::new((signed.unverified()?, signed))))
    }
}

impl From<Member> for Signed<HostRecord> {
    fn from(member: Member) -> Self {
        member.0.1.clone()
    }
}

impl Member {
    fn new(record: HostRecord, key: &SecretKey) -> Self {
        let signed = Signed::new(&record, key);
        Self(Arc::new((record, signed)))
    }

    fn record(&self) -> &HostRecord {
        &self.0.0
    }

    fn edition(&self) -> (usize, u64) {
        (self.record().keyring.len(), self.record().serial)
    }
}

impl Members {
    /// A host that knows no other yet. Without a `mesh`, it founds one.
    pub fn new(key: &SecretKey, name: Name, mesh: Option<HostId>) -> Self {
        let id = key.public();
        let record = HostRecord {
            mesh: mesh.unwrap_or(id),
            id,
            keyring: Keyring::default(),
            sealing_key: sealing_key(key),
            serial: 0,
            name: name.clone(),
            addresses: Vec::new(),
            uses_nats: false,
            vouches: BTreeSet::new(),
            revoked: BTreeSet::new(),
            agents: Vec::new(),
            extensions: BTreeMap::new(),
        };
        Self {
            seeds: vec![Seed(key.seed())],
            own: Member::new(record, key),
            others: BTreeMap::new(),
            names: [(name, id)].into(),
            former_names: BTreeMap::new(),
        }
    }

    pub fn own(&self) -> &HostRecord {
        self.own.record()
    }

    pub(crate) fn key(&self) -> SecretKey {
        self.keys().next().expect("a host is made with a key, and keeps its newest")
    }

    /// This host's keys, newest first.
    pub(crate) fn keys(&self) -> impl Iterator<Item = SecretKey> {
        self.seeds.iter().rev().map(|seed| SecretKey::from_seed(seed.0))
    }

    pub fn others(&self) -> impl Iterator<Item = &HostRecord> {
        self.others.values().map(Member::record)
    }

    pub fn get(&self, id: HostId) -> Option<&HostRecord> {
        self.others.get(&id).map(Member::record)
    }

    pub(crate) fn require(&self, id: HostId) -> Result<&HostRecord> {
        self.get(id).ok_or_else(|| unreachable("the host is not a member of this mesh"))
    }

    pub(crate) fn holder_of(&self, name: &Name) -> Option<HostId> {
        self.names.get(name).copied()
    }

    /// Two hosts may have joined under one name at the same time, through different members.
    pub(crate) fn holds_its_name(&self, record: &HostRecord) -> bool {
        self.holder_of(&record.name) == Some(record.id)
    }

    /// What a host is called here. While another host holds its name, part of its id is appended.
    pub(crate) fn name_of(&self, record: &HostRecord) -> Name {
        let stand_in = || format!("{:.50}-{:.6}", record.name.as_str(), record.id).parse().ok();
        (!self.holds_its_name(record)).then(stand_in).flatten().unwrap_or(record.name.clone())
    }

    pub(crate) fn former_names(&self) -> &BTreeMap<Name, HostId> {
        &self.former_names
    }

    pub fn editions(&self) -> Editions {
        self.all().map(|member| (member.record().id, member.edition())).collect()
    }

    /// The records that somebody with these `editions` lacks, ours first.
    pub fn news_for(&self, editions: &Editions) -> impl Iterator<Item = Signed<HostRecord>> {
        let is_news = |it: &&Member| editions.get(&it.record().id) < Some(&it.edition());
        self.all().filter(is_news).cloned().map(Signed::from)
    }

    pub(crate) fn signed(&self) -> Signed<HostRecord> {
        self.own.clone().into()
    }

    /// Our record and its sponsor's, for a host that may not have heard of us.
    pub(crate) fn credentials(&self) -> Vec<Signed<HostRecord>> {
        let sponsor = self.others.values().find(|it| it.record().vouches.contains(&self.own().id));
        [&self.own].into_iter().chain(sponsor).cloned().map(Signed::from).collect()
    }

    fn all(&self) -> impl Iterator<Item = &Member> {
        [&self.own].into_iter().chain(self.others.values())
    }

    /// Changes our record. The serial is at least the time, so it rises even after a restore.
    pub(crate) fn amend(&mut self, now: Timestamp, change: impl FnOnce(&mut HostRecord)) {
        let mut record = self.own().clone();
        change(&mut record);
        if record != *self.own() {
            record.serial = record.serial.saturating_add(1).max(now.0);
            self.own = Member::new(record, &self.key());
            self.settle_names();
        }
    }

    pub(crate) fn rename(&mut self, name: Name, now: Timestamp) -> Result<()> {
        self.require_free(&name, self.own().id)?;
        self.amend(now, |record| record.name = name);
        Ok(())
    }

    /// Replaces our key. Other hosts accept the old one up to `until`.
    pub(crate) fn rotate(&mut self, new: &SecretKey, now: Timestamp, until: Timestamp) {
        let old = self.key();
        self.seeds.push(Seed(new.seed()));
        self.amend(now, |record| {
            record.keyring.rotate(record.id, &old, new.public(), until);
            (record.sealing_key, record.serial) = (sealing_key(new), 0);
        });
    }

    /// Takes a host in on our own authority.
    pub fn admit(&mut self, signed: &Signed<HostRecord>, now: Timestamp) -> Result<HostId> {
        let record = signed.unverified()?;
        if !self.others.contains_key(&record.id) {
            self.require_free(&record.name, record.id)?;
        }
        self.take(signed, true, now)?;
        self.amend(now, |ours| ours.vouches.extend([record.id]));
        Ok(record.id)
    }

    /// Revokes hosts. We then vouch for all the rest, since a revoked host's vouching is void.
    pub fn revoke(&mut self, ids: impl IntoIterator<Item = HostId>, now: Timestamp) {
        let ours = self.own();
        let news = ids.into_iter().filter(|id| *id != ours.id && !ours.revoked.contains(id));
        // Made-up ids must not use up the room that a member's revocation needs.
        let (mut ids, unknown): (Vec<_>, Vec<_>) =
            news.partition(|id| self.others.contains_key(id));
        ids.extend(unknown.into_iter().take(limits::HOSTS.saturating_sub(ours.revoked.len())));
        if ids.is_empty() {
            return;
        }
        self.others.retain(|id, _| !ids.contains(id));
        let rest = self.others.keys().copied().collect();
        self.amend(now, |record| {
            record.revoked.extend(ids);
            record.vouches = rest;
        });
    }

    /// Takes in the records that are new and valid. Returns why each refused one was refused.
    pub fn learn(&mut self, records: &[Signed<HostRecord>], now: Timestamp) -> Vec<Error> {
        let mut left = Vec::from_iter(records);
        loop {
            let (before, mut refusals) = (left.len(), Vec::new());
            left.retain(|signed| {
                self.take(signed, false, now).map_err(|it| refusals.push(it)).is_err()
            });
            // A record that was taken may vouch for one that was refused, so try those again.
            if left.len() == before {
                return refusals;
            }
        }
    }

    fn take(
        &mut self,
        signed: &Signed<HostRecord>,
        on_our_word: bool,
        now: Timestamp,
    ) -> Result<()> {
        let record = signed.unverified()?;
        let refuse = |why: &str| Err(err!(NotAllowed, "\"{}\" {why}", record.name));
        let is_ours = record.id == self.own().id;
        let known = if is_ours { Some(self.own()) } else { self.get(record.id) };
        let is_vouched_for = || self.all().any(|it| it.record().vouches.contains(&record.id));
        if record.mesh != self.own().mesh {
            return refuse("is in another mesh");
        } else if self.own().revoked.contains(&record.id) {
            return refuse("was revoked");
        } else if known.is_none() && !(on_our_word || is_vouched_for()) {
            return refuse("is not known as a member");
        } else if known.is_none() && self.others.len() >= limits::HOSTS {
            return refuse("is one host more than a mesh may have");
        }
        // A rotation outranks any serial that a thief of the old key may have used up.
        let is_old = |known: &HostRecord| {
            known.keyring.continues(&record.keyring)
                && (known.keyring != record.keyring || known.serial >= record.serial)
        };
        if known.is_some_and(is_old) {
            return Ok(());
        }
        verify(signed, &record, known)?;
        if is_ours {
            // Our home was restored from a backup.
            self.amend(now, |ours| ours.serial = record.serial);
            return Ok(());
        }
        let revoked = record.revoked.clone();
        self.others.insert(record.id, Member(Arc::new((record, signed.clone()))));
        self.revoke(revoked, now);
        self.settle_names();
        Ok(())
    }

    fn require_free(&self, name: &Name, wanted_by: HostId) -> Result<()> {
        if self.holder_of(name).is_none_or(|holder| holder == wanted_by) {
            return Ok(());
        }
        Err(err!(Conflict, "the mesh already has a host named \"{name}\"").hint(format!(
            "choose another name; if that host is gone, `amp mesh revoke {name}` frees it"
        )))
    }

    fn settle_names(&mut self) {
        let wishes =
            Vec::from_iter(self.all().map(|it| (it.record().name.clone(), it.record().id)));
        let given_up = self.names.extract_if(.., |name, id| !wishes.contains(&(name.clone(), *id)));
        for (name, id) in given_up {
            if self.former_names.len() < FORMER_NAMES {
                self.former_names.insert(name, id);
            }
        }
        for (name, id) in wishes {
            self.former_names.remove(&name);
            self.names.entry(name).or_insert(id);
        }
    }
}

fn verify(
    signed: &Signed<HostRecord>,
    record: &HostRecord,
    known: Option<&HostRecord>,
) -> Result<()> {
    let forged = |why: &str| Err(err!(BadSignature, "the record of \"{}\" {why}", record.name));
    if signed.size() > limits::RECORD_BYTES || record.addresses.len() > ADDRESSES {
        return Err(err!(TooLarge, "a host's record lists too much"));
    }
    if known.is_some_and(|known| !record.keyring.continues(&known.keyring)) {
        return forged("forks from the keys that we know");
    }
    // Verifying as of the latest possible time rules out every key but the current one.
    let current = |keyring: &Keyring, id| {
        keyring.check(id).and_then(|()| keyring.verifier(id, Timestamp(u64::MAX)))
    };
    signed.verify(&current(&record.keyring, record.id)?)?;
    let is_new = |it: &&Signed<_>| known.is_none_or(|known| !known.agents.contains(it));
    for listed in record.agents.iter().filter(is_new) {
        let listing = listed.unverified()?;
        if listed.verify(&current(&listing.keyring, listing.key)?)?.host != record.id {
            return forged("lists another host's mailbox");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::Listing;

    use amp_mesh_protocol::ErrorCode;

    use super::*;

    const NOW: Timestamp = Timestamp(1000);

    fn found(name: &str) -> Members {
        Members::new(&SecretKey::generate(), name.parse().unwrap(), None)
    }

    fn join(sponsor: &mut Members, name: &str) -> Result<Members> {
        let mut new = Members::new(&SecretKey::generate(), name.parse()?, Some(sponsor.own().mesh));
        sponsor.admit(&new.signed(), NOW)?;
        new.admit(&sponsor.signed(), NOW)?;
        tell(sponsor, &mut new);
        Ok(new)
    }

    fn tell(from: &Members, to: &mut Members) -> Vec<ErrorCode> {
        let news = Vec::from_iter(from.news_for(&to.editions()));
        to.learn(&news, NOW).into_iter().map(|refusal| refusal.code).collect()
    }

    fn names(members: &Members) -> Vec<&str> {
        members.names.keys().map(Name::as_str).collect()
    }

    #[test]
    fn a_third_host_is_believed_on_a_members_word_and_a_stranger_is_not() {
        let mut a = found("a");
        let mut b = join(&mut a, "b").unwrap();
        let c = join(&mut b, "c").unwrap();
        let stranger =
            Members::new(&SecretKey::generate(), "d".parse().unwrap(), Some(a.own().mesh));
        assert_eq!(tell(&stranger, &mut a), [ErrorCode::NotAllowed]);
        assert_eq!(a.learn(&c.credentials(), NOW), []);
        assert_eq!([names(&a), names(&c)], [["a", "b", "c"]; 2]);
        assert_eq!(join(&mut a, "c").unwrap_err().code, ErrorCode::Conflict);
    }

    #[test]
    fn m2_a_revoked_host_neither_returns_nor_admits_nor_revokes_and_its_earlier_guests_stay() {
        let mut a = found("a");
        let (mut away, mut thief) = (join(&mut a, "away").unwrap(), join(&mut a, "thief").unwrap());
        join(&mut thief, "guest").unwrap();
        tell(&thief, &mut a);
        a.revoke([thief.own().id], NOW);
        join(&mut thief, "crony").unwrap();
        thief.revoke([away.own().id], NOW);

        tell(&a, &mut away);
        for honest in [&mut a, &mut away] {
            assert_eq!(tell(&thief, honest), [ErrorCode::NotAllowed; 2]);
            assert_eq!(names(honest), ["a", "away", "guest"]);
        }
    }

    #[test]
    fn m2_a_host_keeps_its_identity_through_a_new_name_and_key_and_cannot_take_anothers_name() {
        let mut a = found("a");
        let (mut b, mut c) = (join(&mut a, "b").unwrap(), join(&mut a, "c").unwrap());
        let (id, mut stolen) = (b.own().id, b.clone());
        stolen.amend(NOW, |record| record.serial = u64::MAX - 1);
        tell(&stolen, &mut a);
        b.rename("build".parse().unwrap(), NOW).unwrap();
        b.rotate(&SecretKey::generate(), NOW, NOW);
        assert_eq!(tell(&b, &mut a), []);
        assert_eq!(a.former_names().get(&"b".parse().unwrap()), Some(&id));
        stolen.rotate(&SecretKey::generate(), NOW, NOW);
        assert_eq!(a.learn(&[stolen.signed()], NOW)[0].code, ErrorCode::BadSignature);

        c.amend(NOW, |record| record.name = "build".parse().unwrap());
        tell(&c, &mut a);
        assert_eq!(a.holder_of(&b.own().name), Some(id));
        assert_eq!(a.name_of(c.own()).as_str(), format!("build-{:.6}", c.own().id));
    }

    #[test]
    fn a_record_or_a_host_past_the_limits_is_refused() {
        let mut a = found("a");
        let mut b = join(&mut a, "b").unwrap();
        b.amend(NOW, |record| record.addresses = vec!["x".repeat(limits::RECORD_BYTES)]);
        assert_eq!(tell(&b, &mut a), [ErrorCode::TooLarge]);

        let known = a.others[&b.own().id].clone();
        let more = (2..limits::HOSTS).map(|_| (SecretKey::generate().public(), known.clone()));
        a.others.extend(more);
        let mut admit = |name: &str| {
            let new = Members::new(&SecretKey::generate(), name.parse()?, Some(a.own().mesh));
            a.admit(&new.signed(), NOW)
        };
        admit("last").unwrap();
        assert!(admit("late").unwrap_err().message.contains("one host more"));
    }

    #[test]
    fn m2_made_up_revocations_keep_no_member_from_being_revoked() {
        let mut a = found("a");
        let mut b = join(&mut a, "b").unwrap();
        b.revoke((0..limits::HOSTS).map(|_| SecretKey::generate().public()), NOW);
        tell(&b, &mut a);
        a.revoke([b.own().id], NOW);
        assert_eq!(names(&a), ["a"]);
    }

    #[test]
    fn m2_no_host_can_list_a_mailbox_of_anothers() {
        let mut a = found("a");
        let (mut b, key) = (join(&mut a, "b").unwrap(), SecretKey::generate());
        let (name, keyring) = (Name::me(), Keyring::default());
        let theirs = Listing {
            host: a.own().id,
            name,
            key: key.public(),
            keyring,
            raw: false,
            depth: 0,
            port: None,
        };
        let claimed = Listing { host: b.own().id, ..theirs.clone() };
        for listing in [Signed::new(&theirs, &key), Signed::new(&claimed, &b.key())] {
            b.amend(NOW, |record| record.agents = vec![listing]);
            assert_eq!(tell(&b, &mut a), [ErrorCode::BadSignature]);
        }
    }
}

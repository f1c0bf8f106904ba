//! The mailboxes of this host and of its mesh, and their keys.
//!
//! The broker alone writes here. Everybody reads the files themselves, which is why mail keeps
//! flowing while the broker is dead.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use amp_mesh_protocol::{
    Address, Error, ErrorCode, IoContext, Keyring, Name, Party, PublicKey, Result, SecretKey,
    Source, Timestamp, Verifier, did_you_mean, err, limits,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Home, MailboxDir, Roster, files, record};

/// What others need to know to write to a mailbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub name: Name,
    /// `None` on this host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// Its first key, which names it for good.
    pub key: PublicKey,
    #[serde(default, skip_serializing_if = "Keyring::is_empty")]
    pub keyring: Keyring,
    /// Where the sidecar of another host's agent listens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Its agent executes what it is sent, so a body must be typed whole or not at all.
    pub raw: bool,
    /// `None` unless an agent spawned it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
    #[serde(default, rename = "door", skip_serializing_if = "Option::is_none")]
    pub outsider: Option<Outsider>,
    /// Its agent has no pane, and fetches its mail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paneless: bool,
}

/// A mailbox that is yet to be created.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewMailbox {
    pub name: Name,
    pub raw: bool,
    #[serde(default)]
    pub outsider: Option<Outsider>,
    #[serde(default)]
    pub paneless: bool,
    /// JSON files that it has from its first moment, by name.
    #[serde(default)]
    pub files: BTreeMap<String, Value>,
}

impl NewMailbox {
    pub fn named(name: &Name) -> Self {
        let (raw, outsider, paneless, files) = Default::default();
        Self { name: name.clone(), raw, outsider, paneless, files }
    }
}

/// A mailbox that speaks for somebody outside. All that it sends is external.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outsider {
    /// A gateway's process owns the mailbox. Otherwise it belongs to an agent that has no pane.
    pub gateway: bool,
    /// The source of a message that names none.
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// `None` for another host's agent.
    pub parent: Option<Party>,
    /// One for the child of an agent that the person started.
    pub depth: u32,
}

impl Card {
    pub fn party(&self) -> Party {
        let address = Address { name: self.name.clone(), host: self.host.clone() };
        Party { address, key: self.key }
    }

    pub fn is_gateway(&self) -> bool {
        self.outsider.as_ref().is_some_and(|outsider| outsider.gateway)
    }

    pub fn is_agent(&self) -> bool {
        self.name.is_agent() && !self.is_gateway()
    }

    pub fn current_key(&self) -> PublicKey {
        self.keyring.current(self.key)
    }

    /// On this host old keys stay good, since whoever could use one here can read the new one too.
    pub fn verifier(&self) -> Result<Verifier> {
        let now = if self.host.is_some() { Timestamp::now() } else { Timestamp(0) };
        self.keyring.verifier(self.key, now)
    }

    pub fn depth(&self) -> u32 {
        self.lineage.as_ref().map_or(0, |lineage| lineage.depth)
    }
}

#[derive(Clone, Copy)]
pub struct Directory<'a>(pub &'a Home);

impl Directory<'_> {
    /// Every mailbox, `me` included, in order.
    pub fn list(self) -> Result<Vec<Name>> {
        let folder = self.0.mailboxes();
        let mut names = Vec::new();
        for entry in fs::read_dir(&folder).cannot("list", &folder)? {
            let entry = entry.cannot("list", &folder)?;
            let is_no_folder = entry.path().metadata().is_ok_and(|it| !it.is_dir());
            let name = entry.file_name().to_str().and_then(|name| name.parse::<Name>().ok());
            names.extend(name.filter(|_| !is_no_folder));
        }
        names.sort();
        // There is always `me`, so something else is in the folder's place.
        if names.is_empty() { Err(self.out_of_reach()) } else { Ok(names) }
    }

    /// As [`list`](Self::list), but empty if that fails. Nothing may be ended or deleted by this.
    pub fn names(self) -> Vec<Name> {
        self.list().unwrap_or_default()
    }

    /// Whether it is certain that no mailbox has this name.
    pub fn lacks(self, name: &Name) -> bool {
        self.0.mailbox(name).path().try_exists().is_ok_and(|exists| !exists)
            && self.0.mailbox(&Name::me()).path().exists()
    }

    fn out_of_reach(self) -> Error {
        err!(Other, "the mailboxes in {} are not there", self.0.mailboxes().display())
            .hint("check that the folder is in its place, and can be read")
    }

    /// Every mailbox but `me`, the team's and the gateways'.
    pub fn agents(self) -> Vec<Name> {
        self.names().into_iter().filter(|name| name.is_agent() && !self.is_gateway(name)).collect()
    }

    pub fn gateways(self) -> Vec<Name> {
        self.names().into_iter().filter(|name| self.is_gateway(name)).collect()
    }

    pub fn is_gateway(self, name: &Name) -> bool {
        matches!(files::read_json::<Card>(&self.0.mailbox(name).card()), Ok(Some(it)) if it.is_gateway())
    }

    pub fn require_agent(self, name: &Name) -> Result<()> {
        if !self.is_gateway(name) {
            return name.require_agent();
        }
        Err(err!(Conflict, "\"{name}\" is a gateway, not an agent")
            .hint(format!("`amp gateway ls` shows it, and `amp gateway rm {name}` removes it")))
    }

    pub fn card(self, name: &Name) -> Result<Card> {
        let files = self.0.mailbox(name);
        let damaged = |error| record::with_hint(error, name);
        match files::read_json(&files.card()).map_err(damaged)? {
            Some(card) => Ok(card),
            None if !files.path().is_dir() => Err(self.unknown(name)),
            // A mailbox appears and goes whole, so this one is either brand new or damaged.
            None => files::read_json(&files.card())?.ok_or_else(|| {
                if !files.path().is_dir() {
                    return self.unknown(name);
                }
                damaged(err!(Damaged, "{} is missing", files.card().display()))
            }),
        }
    }

    /// The cards of this host's mailboxes, leaving out any that cannot be read.
    pub fn cards(self) -> impl Iterator<Item = Card> {
        self.names().into_iter().flat_map(move |name| self.card(&name))
    }

    /// The host of an address, unless that is this one.
    pub fn other_host(self, address: &Address) -> Result<Option<Name>> {
        let Some(host) = &address.host else { return Ok(None) };
        let known = |it: Arc<Roster>| (it.is_us(host), it.host(host).map(|it| it.name.clone()));
        match Roster::load(self.0)?.map(known) {
            Some((true, _)) => Ok(None),
            Some((_, Ok(current))) => Ok(Some(current)),
            _ if is_this_machine(host) => Ok(None),
            Some((_, Err(unknown))) => Err(unknown),
            None => Err(err!(UnknownAddress, "no host named \"{host}\"")
                .hint(format!("an agent on this machine is plain \"{}\"", address.name))),
        }
    }

    /// The name that an address has on this host.
    pub fn local_name(self, address: &Address) -> Result<Name> {
        let Some(host) = self.other_host(address)? else { return Ok(address.name.clone()) };
        Err(err!(NotAllowed, "\"{address}\" is on another host")
            .hint(format!("only a command on {host} can do that")))
    }

    pub fn resolve(self, address: &Address) -> Result<Card> {
        self.card(&self.local_name(address)?)
    }

    /// The mailbox at `address`, on whichever host.
    pub fn find(self, address: &Address) -> Result<Card> {
        match (self.other_host(address)?, Roster::load(self.0)) {
            (Some(host), Ok(Some(roster))) => roster.host(&host)?.card(&address.name).cloned(),
            _ => self.resolve(address),
        }
    }

    /// As [`find`](Self::find), with `None` if there is none. One that cannot be read is an error.
    pub fn find_if_any(self, address: &Address) -> Result<Option<Card>> {
        match self.find(address) {
            Err(error) if error.code == ErrorCode::UnknownAddress => Ok(None),
            other => other.map(Some),
        }
    }

    /// The mailbox of `party`, on whichever host and whatever that is called by now.
    ///
    /// It fails with `UnknownAddress` only if that mailbox is certainly gone, and with `HostAbsent`
    /// while it is exported.
    pub fn recognise(self, party: &Party) -> Result<Card> {
        let here = Party { address: party.address.name.clone().into(), key: party.key };
        let error = match self.confirm(&here) {
            Ok(card) => return Ok(card),
            Err(error) => error,
        };
        let roster = Roster::load(self.0)?;
        let held = roster.as_ref().and_then(|roster| roster.holder_of(party.key));
        if let Some((_, card)) = held.filter(|(_, card)| card.name == here.address.name) {
            return Ok(card.clone());
        }
        if error.code != ErrorCode::UnknownAddress {
            return Err(error);
        }
        // The whole folder may have been away, and be back by now.
        if self.list()?.contains(&here.address.name)
            && self.card(&here.address.name)?.key == party.key
        {
            return self.confirm(&here);
        }
        if self.all_exported()?.contains(&party.key) {
            return Err(err!(HostAbsent, "\"{}\" was exported", party.address)
                .hint("its mail waits for `amp import`, on any host of the mesh"));
        }
        let message = format!("\"{}\" was removed, or its host revoked", party.address);
        Err(if party.address.host.is_none() { error } else { Error::new(error.code, message) })
    }

    /// The latest agents that have left this host in a file, by key.
    pub fn exported(self) -> Result<Vec<PublicKey>> {
        let hint = "restore it from a backup, or delete it";
        Ok(files::read_json(&self.0.exported()).map_err(|it| it.hint(hint))?.unwrap_or_default())
    }

    /// As [`exported`](Self::exported), for every host of the mesh.
    pub fn all_exported(self) -> Result<Vec<PublicKey>> {
        let (mut keys, roster) = (self.exported()?, Roster::load(self.0)?);
        keys.extend(roster.iter().flat_map(|it| &it.hosts).flat_map(|host| &host.exported));
        Ok(keys)
    }

    /// Notes that an agent has left in a file, or is back.
    pub fn set_exported(self, key: PublicKey, is_exported: bool) -> Result<()> {
        let earlier = self.exported()?;
        let mut keys = Vec::from_iter(is_exported.then_some(key));
        keys.extend(earlier.iter().filter(|it| **it != key));
        keys.truncate(limits::EXPORTED_AGENTS);
        if keys == earlier { Ok(()) } else { files::write_json(&self.0.exported(), &keys) }
    }

    /// Succeeds if `party` still holds its address, on this host.
    pub fn confirm(self, party: &Party) -> Result<Card> {
        Some(self.resolve(&party.address)?)
            .filter(|card| card.key == party.key)
            .ok_or_else(|| err!(UnknownAddress, "\"{}\" is another agent now", party.address))
    }

    pub fn unknown(self, name: &Name) -> Error {
        const LISTED: usize = 12;
        let names = self.names();
        let names = || names.iter().filter(|name| !name.is_team()).map(Name::as_str);
        let hint = did_you_mean(name.as_str(), names()).unwrap_or_else(|| {
            match names().filter(|name| *name != "me").take(LISTED).collect::<Vec<_>>() {
                none if none.is_empty() => "there are none yet; start one with `amp spawn`".into(),
                some => format!("`amp ls` lists the agents: {}", some.join(", ")),
            }
        });
        err!(UnknownAddress, "no agent named \"{name}\"").hint(hint)
    }

    /// Fails if a mailbox has this name.
    pub fn require_free(self, name: &Name) -> Result<()> {
        if !self.0.mailbox(name).path().exists() {
            return Ok(());
        }
        self.require_agent(name)?;
        Err(err!(Conflict, "there is already an agent named \"{name}\"").hint(format!(
            "choose another name; if it has stopped, `amp resume {name}` starts it again and \
             `amp rm {name}` frees the name"
        )))
    }

    /// Creates a mailbox with a new key. It appears whole or not at all.
    pub fn create(self, new: NewMailbox, lineage: Option<Lineage>) -> Result<Card> {
        let NewMailbox { name, raw, outsider, paneless, files: contents } = new;
        self.require_free(&name)?;
        let path = self.0.mailbox(&name).0;
        let parent = self.0.mailboxes();
        // The leading dot keeps the directory from being taken for a mailbox.
        let scratch = TempDir::with_prefix_in(".new-", &parent).cannot("write to", &parent)?;
        let draft = MailboxDir(scratch.path().join("new"));
        files::make_private_dir(draft.path())?;
        let key = SecretKey::generate();
        let card = Card {
            name: name.clone(),
            host: None,
            key: key.public(),
            keyring: Keyring::default(),
            port: None,
            raw,
            lineage,
            paneless: paneless || outsider.as_ref().is_some_and(|it| !it.gateway),
            outsider,
        };
        for (file, content) in &contents {
            files::write_json(&draft.path().join(file), content)?;
        }
        files::write(&draft.key(), hex::encode(key.seed()).as_bytes())?;
        files::write_json(&draft.card(), &card)?;
        fs::rename(draft.path(), &path).cannot("create", &path)?;
        files::sync_parent(&path)?;
        Ok(card)
    }

    /// Moves a mailbox here from among the [arrivals](Home::arrivals).
    pub fn admit(self, name: &Name) -> Result<()> {
        let (from, to) = (self.0.arrivals().mailbox(name).0, self.0.mailbox(name).0);
        // This fails where there is a mailbox, since that is no empty directory.
        fs::rename(from, &to).cannot("create", &to)?;
        files::sync_parent(&to)
    }

    /// Deletes a mailbox that nobody has open.
    pub fn remove(self, name: &Name) -> Result<()> {
        let path = self.0.mailbox(name).0;
        // The name goes in one step. A rename needs no room, so this works on a full disk.
        let doomed = self.0.mailboxes().join(format!(".removed-{name}"));
        let _ = fs::remove_dir_all(&doomed);
        fs::rename(&path, &doomed).cannot("remove", &path)?;
        fs::remove_dir_all(&doomed).cannot("remove", &doomed)
    }

    /// Deletes the mailboxes that a dead broker has left half made or half removed, with their secrets.
    pub fn sweep(self) {
        for entry in fs::read_dir(self.0.mailboxes()).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if [".new-", ".removed-"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    pub fn secret_key(self, card: &Card) -> Result<SecretKey> {
        let path = self.0.mailbox(&card.name).key();
        let text = files::read(&path)?.unwrap_or_default();
        let seeds = text
            .split(|&byte| byte == b'\n')
            .flat_map(|it| hex::FromHex::from_hex(it.trim_ascii()));
        let key = seeds.map(SecretKey::from_seed).find(|key| key.public() == card.current_key());
        key.ok_or_else(|| {
            err!(Damaged, "the key {} is damaged", path.display())
                .hint("restore it from a backup, or remove the agent with `amp rm --force`")
        })
    }

    /// Gives a mailbox a new key, which its next owner signs with. The old one is believed `until`.
    pub fn rotate(self, name: &Name, until: Timestamp) -> Result<()> {
        let (mut card, files) = (self.card(name)?, self.0.mailbox(name));
        let (old, new) = (self.secret_key(&card)?, SecretKey::generate());
        card.keyring.rotate(card.key, &old, new.public(), until);
        let [old, new] = [old, new].map(|key| hex::encode(key.seed()));
        // Both are on file for the moment in which the card may name either.
        files::write(&files.key(), format!("{old}\n{new}").as_bytes())?;
        files::write_json(&files.card(), &card)?;
        files::write(&files.key(), new.as_bytes())
    }
}

/// What this machine calls itself, if that will do as a name.
pub fn machine_name() -> Option<Name> {
    rustix::system::uname().nodename().to_string_lossy().split('.').next()?.parse().ok()
}

fn is_this_machine(host: &Name) -> bool {
    ["local", "localhost"].contains(&host.as_str()) || machine_name().as_ref() == Some(host)
}

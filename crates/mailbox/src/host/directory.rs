//! The mailboxes of this host and their keys.
//!
//! The broker alone writes here. Everybody reads the files themselves, which is why mail keeps
//! flowing while the broker is dead.

use std::fs;

use amp_mesh_protocol::{
    Address, Error, ErrorCode, IoContext, Name, Party, PublicKey, Result, SecretKey, did_you_mean,
};
use serde::{Deserialize, Serialize};

use super::{Home, MailboxDir, files};

/// What others need to know to write to a mailbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub name: Name,
    pub key: PublicKey,
    /// Its agent executes what it is sent, so a body must be typed whole or not at all.
    pub raw: bool,
    /// `None` unless an agent spawned it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub parent: Party,
    /// One for the child of an agent that the person started.
    pub depth: u32,
}

impl Card {
    pub fn party(&self) -> Party {
        Party { address: self.name.clone().into(), key: self.key }
    }
}

#[derive(Clone, Copy)]
pub struct Directory<'a>(pub &'a Home);

impl Directory<'_> {
    /// Every mailbox, `me` included, in order.
    pub fn names(self) -> Vec<Name> {
        let entries = fs::read_dir(self.0.mailboxes()).into_iter().flatten().flatten();
        let mut names: Vec<Name> = entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        names.sort();
        names
    }

    /// Every mailbox but `me`.
    pub fn agents(self) -> Vec<Name> {
        self.names().into_iter().filter(|name| !name.is_me()).collect()
    }

    pub fn card(self, name: &Name) -> Result<Card> {
        files::read_json(&self.0.mailbox(name).card())?.ok_or_else(|| self.unknown(name))
    }

    /// The name that an address has on this host.
    pub fn local_name(self, address: &Address) -> Result<Name> {
        match &address.host {
            Some(host) if !is_this_host(host) => {
                Err(Error::new(ErrorCode::UnknownAddress, format!("no host named \"{host}\""))
                    .hint(format!("an agent on this machine is plain \"{}\"", address.name)))
            }
            _ => Ok(address.name.clone()),
        }
    }

    pub fn resolve(self, address: &Address) -> Result<Card> {
        self.card(&self.local_name(address)?)
    }

    /// Succeeds if `party` still holds its address.
    pub fn confirm(self, party: &Party) -> Result<Card> {
        Some(self.resolve(&party.address)?).filter(|card| card.key == party.key).ok_or_else(|| {
            let message = format!("\"{}\" is another agent now", party.address);
            Error::new(ErrorCode::UnknownAddress, message)
        })
    }

    pub fn unknown(self, name: &Name) -> Error {
        const LISTED: usize = 12;
        let names = self.names();
        let names = || names.iter().map(Name::as_str);
        let hint = did_you_mean(name.as_str(), names()).unwrap_or_else(|| {
            match names().filter(|name| *name != "me").take(LISTED).collect::<Vec<_>>() {
                none if none.is_empty() => "there are none yet; start one with `amp spawn`".into(),
                some => format!("`amp ls` lists the agents: {}", some.join(", ")),
            }
        });
        Error::new(ErrorCode::UnknownAddress, format!("no agent named \"{name}\"")).hint(hint)
    }

    /// Creates a mailbox with a new key. It appears whole or not at all.
    pub fn create(self, name: &Name, raw: bool, lineage: Option<Lineage>) -> Result<Card> {
        let path = self.0.mailbox(name).0;
        if path.exists() {
            let message = format!("there is already an agent named \"{name}\"");
            return Err(Error::new(ErrorCode::Conflict, message).hint(format!(
                "choose another name; if it has stopped, `amp resume {name}` starts it again and \
                 `amp rm {name}` frees the name"
            )));
        }
        let scratch = self.scratch()?;
        let draft = MailboxDir(scratch.path().join("new"));
        files::make_private_dir(draft.path())?;
        let key = SecretKey::generate();
        let card = Card { name: name.clone(), key: key.public(), raw, lineage };
        files::write(&draft.key(), hex::encode(key.seed()).as_bytes())?;
        files::write_json(&draft.card(), &card)?;
        fs::rename(draft.path(), &path).cannot("create", &path)?;
        files::sync_parent(&path)?;
        Ok(card)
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

    pub fn secret_key(self, card: &Card) -> Result<SecretKey> {
        let path = self.0.mailbox(&card.name).key();
        let text = files::read(&path)?.unwrap_or_default();
        let key = hex::FromHex::from_hex(text.trim_ascii()).ok().map(SecretKey::from_seed);
        key.filter(|key| key.public() == card.key).ok_or_else(|| {
            Error::new(ErrorCode::Damaged, format!("the key {} is damaged", path.display()))
                .hint("restore it from a backup, or remove the agent with `amp rm --force`")
        })
    }

    /// A directory whose leading dot keeps it from being taken for a mailbox.
    fn scratch(self) -> Result<tempfile::TempDir> {
        let parent = self.0.mailboxes();
        tempfile::Builder::new().prefix(".new-").tempdir_in(&parent).cannot("write to", &parent)
    }
}

fn is_this_host(host: &Name) -> bool {
    let system = rustix::system::uname();
    let node = system.nodename().to_string_lossy();
    let short = node.split('.').next().unwrap_or_default();
    ["local", "localhost", short].iter().any(|ours| ours.eq_ignore_ascii_case(host.as_str()))
}

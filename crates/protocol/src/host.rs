//! The directory of a mesh: one record for each host, which that host alone signs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::id::hex_bytes;
use crate::{Keyring, Name, PublicKey, Signable, Signed};

/// A host's first key. It outlasts the host's name and every later key.
pub type HostId = PublicKey;

hex_bytes! {
    /// The X25519 key with which other hosts encrypt what they send to this host.
    SealingKey, 32, "a sealing key"
}

/// The fields are positional on the wire. Anything new goes into `extensions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The id of the host that founded the mesh.
    pub mesh: HostId,
    pub id: HostId,
    pub keyring: Keyring,
    pub sealing_key: SealingKey,
    /// Of two records, the one with the higher number counts.
    pub serial: u64,
    pub name: Name,
    /// Where the host's broker listens, each as `HOST:PORT`.
    pub addresses: Vec<String>,
    /// The host fetches what others leave for it on the mesh's NATS server.
    pub uses_nats: bool,
    /// The hosts that this host knows to be members.
    pub vouches: BTreeSet<HostId>,
    pub revoked: BTreeSet<HostId>,
    pub agents: Vec<Signed<Listing>>,
    pub extensions: BTreeMap<String, Vec<u8>>,
}

impl HostRecord {
    /// The extension that lists the names of the host's gateway mailboxes, as JSON.
    pub const GATEWAYS: &str = "gateways";

    /// The extension that lists the keys of the agents that the host has exported, as JSON.
    pub const EXPORTED: &str = "exported";

    pub fn gateways(&self) -> Vec<Name> {
        self.listed(Self::GATEWAYS)
    }

    pub fn exported(&self) -> Vec<PublicKey> {
        self.listed(Self::EXPORTED)
    }

    fn listed<T: serde::de::DeserializeOwned>(&self, extension: &str) -> Vec<T> {
        let listed = self.extensions.get(extension);
        listed.and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
    }
}

impl Signable for HostRecord {
    const TAG: &'static [u8] = b"amp-mesh/1/host\0";

    fn signer(&self) -> PublicKey {
        self.id
    }
}

/// A mailbox in its host's record. It is signed by the mailbox too, so that no host can list
/// another's key as its own and be given that one's mail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub host: HostId,
    pub name: Name,
    pub key: PublicKey,
    pub keyring: Keyring,
    /// The agent executes what it is sent, and so takes no mail from another host.
    pub raw: bool,
    /// How many generations of agents spawned this one.
    pub depth: u32,
    /// The UDP port of the agent's sidecar, at the addresses of its host.
    pub port: Option<u16>,
}

impl Signable for Listing {
    const TAG: &'static [u8] = b"amp-mesh/1/listing\0";

    fn signer(&self) -> PublicKey {
        self.key
    }
}

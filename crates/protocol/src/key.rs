//! Ed25519 keys. This is the only module that touches the signature library.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use crate::id::{hex_bytes, random};
use crate::{Result, err};

hex_bytes! {
    /// The identity of a mailbox. A name can be given to another mailbox; a key cannot.
    PublicKey, 32, "a public key"
}

/// The key that a mailbox signs with.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    pub fn generate() -> Self {
        Self::from_seed(random())
    }

    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn seed(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(of {})", self.public())
    }
}

/// The keys that sign for one identity, unpacked once to check many signatures.
#[derive(Clone, Debug)]
pub struct Verifier {
    identity: PublicKey,
    keys: Vec<VerifyingKey>,
}

impl Verifier {
    /// For an identity whose key was never rotated.
    pub fn new(key: PublicKey) -> Result<Self> {
        Self::for_keys(key, [key])
    }

    /// Refuses weak keys, for which anybody can make a signature.
    pub fn for_keys(
        identity: PublicKey,
        keys: impl IntoIterator<Item = PublicKey>,
    ) -> Result<Self> {
        let unpack = |key: PublicKey| {
            let usable = VerifyingKey::from_bytes(&key.0).ok().filter(|key| !key.is_weak());
            usable.ok_or_else(|| err!(BadSignature, "{key} is not a usable key"))
        };
        Ok(Self { identity, keys: keys.into_iter().map(unpack).collect::<Result<_>>()? })
    }

    pub fn identity(&self) -> PublicKey {
        self.identity
    }

    pub(crate) fn signer_of(&self, message: &[u8], signature: &[u8; 64]) -> Option<PublicKey> {
        let signature = Signature::from_bytes(signature);
        let key = self.keys.iter().find(|key| key.verify_strict(message, &signature).is_ok())?;
        Some(PublicKey(key.to_bytes()))
    }
}

//! Ed25519 keys. This is the only module that touches the signature library.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use crate::id::{hex_bytes, random};
use crate::{Error, ErrorCode, Result};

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

/// A public key, unpacked once to check many signatures.
#[derive(Clone, Debug)]
pub struct Verifier(VerifyingKey);

impl Verifier {
    /// Refuses weak keys, for which anybody can make a signature.
    pub fn new(key: PublicKey) -> Result<Self> {
        let usable = VerifyingKey::from_bytes(&key.0).ok().filter(|key| !key.is_weak());
        usable
            .map(Self)
            .ok_or_else(|| Error::new(ErrorCode::BadSignature, format!("{key} is no usable key")))
    }

    pub fn key(&self) -> PublicKey {
        PublicKey(self.0.to_bytes())
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        self.0.verify_strict(message, &Signature::from_bytes(signature)).is_ok()
    }
}

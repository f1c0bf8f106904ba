//! Signed values. The bytes that were signed are kept, never encoded a second time.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frame::{decode, encode};
use crate::{Error, ErrorCode, PublicKey, Result, SecretKey, Verifier};

/// A value that names its signer.
pub trait Signable: Serialize + DeserializeOwned {
    /// Signed in front of the bytes, so that no value can pass for one of another type.
    const TAG: &'static [u8];

    fn signer(&self) -> PublicKey;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    #[serde(with = "serde_bytes")]
    signature: [u8; 64],
    #[serde(skip)]
    of: PhantomData<T>,
}

impl<T: Signable> Signed<T> {
    pub fn new(value: &T, key: &SecretKey) -> Self {
        let bytes = encode(value);
        let signature = key.sign(&[T::TAG, &bytes].concat());
        Self { bytes, signature, of: PhantomData }
    }

    /// The value, if `signer` signed it and it names that signer.
    pub fn verify(&self, signer: &Verifier) -> Result<T> {
        if signer.verifies(&[T::TAG, &self.bytes].concat(), &self.signature) {
            let value = self.unverified()?;
            if value.signer() == signer.key() {
                return Ok(value);
            }
        }
        Err(Error::new(ErrorCode::BadSignature, "the signature is not the sender's"))
    }

    /// The value, which proves nothing yet.
    pub fn unverified(&self) -> Result<T> {
        decode(&self.bytes)
    }

    /// The length of the signed bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

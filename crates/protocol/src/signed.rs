//! Signed values. The bytes that were signed are kept, never encoded a second time.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frame::{decode, encode};
use crate::{PublicKey, Result, SecretKey, Verifier, err};

/// A value that names its signer.
pub trait Signable: Serialize + DeserializeOwned {
    /// Signed in front of the bytes, so that no value can pass for one of another type.
    const TAG: &'static [u8];

    fn signer(&self) -> PublicKey;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    #[serde(with = "bytes_or_hex")]
    bytes: Vec<u8>,
    #[serde(with = "bytes_or_hex")]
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
        self.verify_and_name_key(signer).map(|(value, _)| value)
    }

    /// Also returns which of the signer's keys was used.
    pub(crate) fn verify_and_name_key(&self, signer: &Verifier) -> Result<(T, PublicKey)> {
        if let Some(key) = signer.signer_of(&[T::TAG, &self.bytes].concat(), &self.signature) {
            let value = self.unverified()?;
            if value.signer() == signer.identity() {
                return Ok((value, key));
            }
        }
        Err(err!(BadSignature, "the signature is not the sender's"))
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

/// Raw bytes in postcard, and hex in JSON.
mod bytes_or_hex {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => to.serialize_str(&hex::encode(bytes)),
            false => to.serialize_bytes(bytes),
        }
    }

    pub(super) fn deserialize<'de, D, T>(from: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: TryFrom<Vec<u8>>,
    {
        let bytes: Vec<u8> = match from.is_human_readable() {
            true => hex::decode(String::deserialize(from)?).map_err(D::Error::custom)?,
            false => serde_bytes::deserialize(from)?,
        };
        bytes.try_into().map_err(|_| D::Error::custom("a signature has 64 bytes"))
    }
}

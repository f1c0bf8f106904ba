//! Encryption to a host, with HPKE. This is the only module that touches that library.

use amp_mesh_protocol::{HostId, HostRecord, SealingKey, SecretKey};
use hpke::aead::ChaCha20Poly1305 as Aead;
use hpke::kdf::HkdfSha256 as Kdf;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};

const INFO: &[u8] = b"amp-mesh/1/parcel";

fn sealing_pair(key: &SecretKey) -> (<X25519 as Kem>::PrivateKey, <X25519 as Kem>::PublicKey) {
    X25519::derive_keypair(&[INFO, &key.seed()].concat())
}

pub(crate) fn sealing_key(key: &SecretKey) -> SealingKey {
    SealingKey(sealing_pair(key).1.to_bytes().into())
}

/// Returns the encapsulated key and the ciphertext, unless the host's sealing key is unusable.
pub(crate) fn seal(plain: &[u8], to: &HostRecord) -> Option<([u8; 32], Vec<u8>)> {
    let theirs = Deserializable::from_bytes(&to.sealing_key.0).ok()?;
    let sealed =
        hpke::single_shot_seal::<Aead, Kdf, X25519>(&OpModeS::Base, &theirs, INFO, plain, &to.id.0);
    let (encapsulated, sealed) = sealed.ok()?;
    Some((encapsulated.to_bytes().into(), sealed))
}

/// `None` unless the parcel was sealed to `key` for the host `us`, and is unaltered.
pub(crate) fn unseal(
    encapsulated: &[u8; 32],
    sealed: &[u8],
    us: HostId,
    key: &SecretKey,
) -> Option<Vec<u8>> {
    hpke::single_shot_open::<Aead, Kdf, X25519>(
        &OpModeR::Base,
        &sealing_pair(key).0,
        &Deserializable::from_bytes(encapsulated).ok()?,
        INFO,
        sealed,
        &us.0,
    )
    .ok()
}

//! The protocol's spellings of an Ed25519 key.

use amp_mesh_gateway::crypto::sha256;
use data_encoding::BASE64;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};
use ed25519_dalek::{Signature, VerifyingKey};

use crate::problem::{Answer, Refusal};

/// SPKI in PEM, or the raw key in hex. A weak one, for which anybody can sign, is refused.
pub(super) fn parse(text: &str) -> Option<VerifyingKey> {
    let raw = || VerifyingKey::from_bytes(&hex::FromHex::from_hex(text.trim()).ok()?).ok();
    VerifyingKey::from_public_key_pem(text.trim()).ok().or_else(raw).filter(|key| !key.is_weak())
}

pub(super) fn pem(key: &VerifyingKey) -> String {
    key.to_public_key_pem(LineEnding::LF).unwrap_or_default()
}

/// Hashes the raw key, as the reference provider does. The stock client hashes the DER instead.
pub(super) fn fingerprint(key: &VerifyingKey) -> String {
    format!("SHA256:{}", BASE64.encode(&sha256(key).0))
}

pub(super) fn has_signed(key: &VerifyingKey, message: &str, signature: &[u8]) -> bool {
    Signature::from_slice(signature)
        .is_ok_and(|it| key.verify_strict(message.as_bytes(), &it).is_ok())
}

/// Returns no bytes for bad base64. Whitespace is ignored, since `openssl base64` wraps lines.
pub(super) fn decode(signature: &str) -> Vec<u8> {
    BASE64.decode(signature.split_whitespace().collect::<String>().as_bytes()).unwrap_or_default()
}

/// The key that a request gives in `field`.
pub(super) fn given(field: &str, text: &str, algorithm: Option<String>) -> Answer<VerifyingKey> {
    if algorithm.is_some_and(|algorithm| !algorithm.eq_ignore_ascii_case("Ed25519")) {
        return Err(Refusal::invalid("key_algorithm", "only Ed25519 is supported"));
    }
    parse(text).ok_or_else(|| Refusal::invalid(field, "it is not a usable Ed25519 key in PEM"))
}

//! Making secrets, comparing them, and signing with them.

use std::sync::Arc;

use amp_mesh_protocol::{Digest, SecretKey};
use data_encoding::BASE64;
use ring::{digest, hmac};
use rustls::crypto::CryptoProvider;
use subtle::ConstantTimeEq;

/// Returns the TLS provider, and makes it the default for libraries that set up their own TLS.
#[allow(deprecated, reason = "the post-quantum provider would add a second crypto library")]
pub fn provider() -> Arc<CryptoProvider> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    Arc::new(rustls::crypto::ring::default_provider())
}

/// 256 random bits, in hex.
pub fn fresh_secret() -> String {
    hex::encode(SecretKey::generate().seed())
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    let digest = digest::digest(&digest::SHA256, bytes.as_ref());
    Digest(std::array::from_fn(|index| digest.as_ref()[index]))
}

pub fn mac(key: &[u8], message: &[u8]) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message);
    std::array::from_fn(|index| tag.as_ref()[index])
}

/// Compares in constant time, which reveals neither the lengths nor where the values differ.
pub fn is_same(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> bool {
    sha256(a).0.ct_eq(&sha256(b).0).into()
}

pub(crate) fn is_hex_mac(claimed: &str, secret: &str, body: &[u8]) -> bool {
    hex::decode(claimed).is_ok_and(|claimed| is_same(claimed, mac(secret.as_bytes(), body)))
}

/// A symmetric key of Standard Webhooks.
pub(crate) struct WebhookKey(Vec<u8>);

impl WebhookKey {
    pub(crate) fn parse(secret: &str) -> Option<Self> {
        let key = BASE64.decode(secret.strip_prefix("whsec_")?.as_bytes()).ok()?;
        (24..=64).contains(&key.len()).then_some(Self(key))
    }

    /// The value of `webhook-signature`.
    pub(crate) fn sign(&self, id: &str, seconds: &str, body: &[u8]) -> String {
        let signed = [id.as_bytes(), b".", seconds.as_bytes(), b".", body].concat();
        format!("v1,{}", BASE64.encode(&mac(&self.0, &signed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_key_has_its_prefix_and_enough_bytes() {
        let key = |bytes: usize| format!("whsec_{}", BASE64.encode(&vec![7; bytes]));
        assert!(WebhookKey::parse(&key(24)).is_some());
        for bad in [key(23), key(65), key(32).replace("whsec_", ""), "whsec_!".into()] {
            assert!(WebhookKey::parse(&bad).is_none(), "{bad}");
        }
    }
}

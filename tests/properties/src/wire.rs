//! Frames, addresses and tickets.

use amp_mesh_net::reprint_ticket;
use amp_mesh_protocol::frame::Header;
use amp_mesh_protocol::{
    Address, Envelope, HostRecord, IdPrefix, Kind, Manifest, MessageId, Name, Post, Priority,
    Receipt, SecretKey, Signed, Source, Trust, Verifier, decode, encode, limits, neutralise,
};
use data_encoding::BASE32_NOPAD;
use sha2::{Digest, Sha256};

use crate::assert_inert;

/// The key that has signed the examples.
pub(crate) fn signer() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

/// What decodes encodes to the same value, and nothing verifies under a key that has signed nothing.
pub fn frames(bytes: &[u8]) {
    if let Some(Ok(header)) = bytes.first_chunk().map(|it| Header::from_bytes(*it)) {
        assert!(
            header.length <= limits::FRAME_BYTES && bytes.starts_with(&header.to_bytes().unwrap())
        );
    }
    macro_rules! survives_a_round_trip {
        ($($kind:ty),+) => {$(
            if let Ok(value) = decode::<$kind>(bytes) {
                assert_eq!(encode(&decode::<$kind>(&encode(&value)).unwrap()), encode(&value));
            }
        )+};
    }
    survives_a_round_trip!(Envelope, Manifest, Receipt, HostRecord, Post, Signed<Envelope>);
    if let Ok(envelope) = decode::<Envelope>(bytes) {
        // Its sender chooses all of these.
        let _ = (
            envelope.author(),
            envelope.due(),
            envelope.depth(),
            envelope.source(),
            envelope.content.validate(),
        );
    }
    if let Ok(post) = decode::<Post>(bytes) {
        let to = post.manifest.unverified().map_or(signer().public(), |it| it.to);
        let stranger = SecretKey::from_seed([9; 32]).public();
        assert!(post.clone().verify(to, |_| Verifier::new(stranger)).is_err());
        let _ = post.verify(to, |sender| Verifier::new(sender.key));
    }
    let _ = serde_json::from_slice::<amp_mesh_net::api::Call>(bytes);
}

/// A name is safe in a path, a header and a command line; and so is any text, once it is wrapped.
pub fn addresses(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(address) = text.parse::<Address>() {
        assert_eq!(address.to_string().parse(), Ok(address.clone()));
        for name in [&address.name].into_iter().chain(&address.host).map(Name::as_str) {
            assert!(
                (1..=limits::NAME_BYTES).contains(&name.len()) && !name.starts_with(['-', '.'])
            );
            assert!(
                name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)),
                "{name}"
            );
        }
    }
    if let Ok(id) = text.parse::<MessageId>() {
        assert_eq!(id.to_string().parse::<IdPrefix>().unwrap().whole(), Some(id));
    }
    let _ = (text.parse::<IdPrefix>(), text.parse::<Priority>());
    text.parse::<Kind>().iter().for_each(|kind| assert_inert(&kind.to_string()));

    let wrapped = neutralise(&Source::new("chat", &text, Trust::External).wrap(&text, '\n'));
    assert_inert(&wrapped);
    assert_eq!(wrapped.to_lowercase().matches("</external-content").count(), 1, "{wrapped}");
}

/// The bytes are tried as a ticket, and as the content of one whose checksum is right.
pub fn tickets(bytes: &[u8]) {
    let checked = BASE32_NOPAD.encode(&[bytes, &Sha256::digest(bytes)[..4]].concat());
    for text in [String::from_utf8_lossy(bytes).into_owned(), format!("ampmesh1{checked}")] {
        match reprint_ticket(&text) {
            Ok(printed) => assert_eq!(reprint_ticket(&printed), Ok(printed)),
            Err(error) => assert!(error.hint.is_some()),
        }
    }
}

//! Checks `spec/vectors.json` against the code, in both directions.

#![allow(clippy::unwrap_used)]

use amp_mesh_protocol::frame::Header;
use amp_mesh_protocol::{
    Envelope, ErrorCode, FrameKind, HostRecord, Keyring, Listing, Manifest, Post, Receipt,
    SecretKey, Signable, Signed, Succession, Timestamp, Verifier, decode, encode,
};
use serde_json::Value;

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../../spec/vectors.json")).unwrap()
}

fn bytes(hex: &Value) -> Vec<u8> {
    hex::decode(hex.as_str().unwrap()).unwrap()
}

fn key(name: &Value) -> SecretKey {
    let entry = &vectors()["keys"][name.as_str().unwrap()];
    let key = SecretKey::from_seed(bytes(&entry["seed"]).try_into().unwrap());
    assert_eq!(key.public().to_string(), entry["public"]);
    key
}

fn check<T: Signable + PartialEq + std::fmt::Debug>(kind: &str) {
    let vectors = vectors();
    assert!(!vectors[kind].as_array().unwrap().is_empty());
    for vector in vectors[kind].as_array().unwrap() {
        let value: T = serde_json::from_value(vector["value"].clone()).unwrap();
        let key = key(&vector["signer"]);
        let wire = bytes(&vector["signed"]);
        assert_eq!(hex::encode(encode(&value)), vector["bytes"]);
        assert_eq!(hex::encode(encode(&Signed::new(&value, &key))), vector["signed"]);

        let identity = value.signer();
        let mut keyring = Keyring::default();
        if identity != key.public() {
            keyring = serde_json::from_value(vector["value"]["keyring"].clone()).unwrap();
        }
        let verifier = keyring.verifier(identity, Timestamp(u64::MAX)).unwrap();
        let open = |wire: &[u8]| decode::<Signed<T>>(wire)?.verify(&verifier);
        assert_eq!(open(&wire).unwrap(), value);
        for position in 0..wire.len() {
            let mut altered = wire.clone();
            altered[position] ^= 1;
            assert!(open(&altered).is_err(), "byte {position} is not covered");
            assert!(open(&wire[..position]).is_err());
        }
        assert!(open(&[&wire[..], &[0]].concat()).is_err());
    }
}

#[test]
fn envelopes() {
    check::<Envelope>("envelopes");
}

#[test]
fn receipts() {
    check::<Receipt>("receipts");
}

#[test]
fn manifests() {
    check::<Manifest>("manifests");
}

#[test]
fn the_records_of_a_mesh() {
    check::<Succession>("successions");
    check::<Listing>("listings");
    check::<HostRecord>("hosts");
}

fn post() -> Post {
    let frame = bytes(&vectors()["post_frame"]);
    let (header, payload) = frame.split_first_chunk().unwrap();
    let expected = Header { version: 1, kind: FrameKind::POST, length: payload.len() };
    assert_eq!(Header::from_bytes(*header).unwrap(), expected);
    decode(payload).unwrap()
}

#[test]
fn a_post_verifies_for_its_recipient_alone() {
    let (lead, coder) = (key(&"lead".into()).public(), key(&"coder".into()).public());
    let verified = post().verify(coder, |from| Verifier::new(from.key)).unwrap();
    assert_eq!(
        verified.envelopes[0].envelope.content.body,
        vectors()["envelopes"][0]["value"]["content"]["body"]
    );
    assert_eq!(
        post().verify(lead, |from| Verifier::new(from.key)).unwrap_err().code,
        ErrorCode::UnknownAddress
    );
}

#[test]
fn m1_nobody_can_post_an_envelope_in_anothers_name_or_to_another_mailbox() {
    let (lead, coder) = (key(&"lead".into()), key(&"coder".into()));
    let genuine = post().envelopes[0].unverified().unwrap();
    let (mut renamed, mut redirected) = (genuine.clone(), genuine.clone());
    renamed.from.address = "me".parse().unwrap();
    redirected.to.key = SecretKey::generate().public();
    for forged in [
        Signed::new(&genuine, &coder),
        Signed::new(&renamed, &lead),
        Signed::new(&redirected, &lead),
    ] {
        let post = Post { envelopes: vec![forged], ..post() };
        assert_eq!(
            post.verify(coder.public(), |from| Verifier::new(from.key)).unwrap_err().code,
            ErrorCode::BadSignature
        );
    }
}

#[test]
fn a_weak_key_is_refused() {
    let identity_point = amp_mesh_protocol::PublicKey(std::array::from_fn(|at| u8::from(at == 0)));
    assert!(Verifier::new(identity_point).is_err());
}

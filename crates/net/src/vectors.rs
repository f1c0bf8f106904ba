//! Checks the ticket and the parcel of `spec/vectors.json`.

use amp_mesh_link::Frame;
use amp_mesh_protocol::{FrameKind, SecretKey, Timestamp, decode};
use serde_json::Value;

use crate::Members;
use crate::parcel::Parcel;
use crate::ticket::Ticket;

fn vector(pointer: &str) -> Value {
    let all: Value = serde_json::from_str(include_str!("../../../spec/vectors.json")).unwrap();
    all.pointer(pointer).unwrap().clone()
}

fn bytes(pointer: &str) -> Vec<u8> {
    hex::decode(vector(pointer).as_str().unwrap()).unwrap()
}

#[test]
fn a_ticket_has_its_spelling() {
    let ticket: Ticket = serde_json::from_value(vector("/ticket/value")).unwrap();
    assert_eq!(ticket.to_string(), vector("/ticket/text"));
}

#[test]
fn a_record_is_believed_and_a_parcel_from_its_host_opens() {
    let key = SecretKey::from_seed(bytes("/keys/build/seed").try_into().unwrap());
    let mesh = serde_json::from_value(vector("/keys/laptop/public")).unwrap();
    let mut build = Members::new(&key, "build".parse().unwrap(), Some(mesh));
    build.admit(&decode(&bytes("/hosts/0/signed")).unwrap(), Timestamp(0)).unwrap();
    assert_eq!(build.own().sealing_key.to_string(), vector("/parcel/sealing_key"));

    let frame = Frame { kind: FrameKind::PARCEL, payload: bytes("/parcel/bytes") };
    let note = Parcel::of(&frame).unwrap().open(&build, Timestamp(0)).unwrap();
    assert_eq!(serde_json::to_value(note).unwrap(), vector("/parcel/note"));
}

//! What one broker says to another, signed by it and sealed to the other. So it makes no
//! difference which hosts and servers it passes.

use std::collections::HashSet;

use amp_mesh_link::Frame;
use amp_mesh_protocol::{
    FrameKind, HostId, HostRecord, MessageId, PublicKey, Result, SecretKey, Signable, Signed,
    Timestamp, decode, encode, err,
};
use serde::{Deserialize, Serialize};

use crate::routes::HOPS;
use crate::{Members, sealing};

/// The requests that one epoch remembers.
const REMEMBERED: usize = 4096;

/// All that a host on the way can see.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub to: HostId,
    pub hops_left: u8,
    encapsulated: [u8; 32],
    #[serde(with = "serde_bytes")]
    sealed: Vec<u8>,
}

/// The content of a [`Parcel`], which only its recipient can read.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    pub from: HostId,
    to: HostId,
    /// Random in a request, and repeated in its answer.
    pub call: MessageId,
    pub is_answer: bool,
    /// The [`Epoch`] of the host that answers.
    pub epoch: MessageId,
    /// When the note was made, by its sender's clock.
    pub at: Timestamp,
    kind: u8,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
}

impl Signable for Note {
    const TAG: &'static [u8] = b"amp-mesh/1/note\0";

    fn signer(&self) -> PublicKey {
        self.from
    }
}

impl Note {
    pub(crate) fn request(from: HostId, to: HostId, epoch: MessageId, frame: &Frame) -> Self {
        let (call, at) = (MessageId::random(), Timestamp::now());
        let (kind, payload) = (frame.kind.0, frame.payload.clone());
        Self { from, to, call, is_answer: false, epoch, at, kind, payload }
    }

    pub(crate) fn answer(&self, epoch: MessageId, frame: &Frame) -> Self {
        Self { call: self.call, is_answer: true, ..Self::request(self.to, self.from, epoch, frame) }
    }

    pub(crate) fn take_frame(&mut self) -> Frame {
        Frame { kind: FrameKind(self.kind), payload: std::mem::take(&mut self.payload) }
    }

    pub(crate) fn seal(&self, key: &SecretKey, to: &HostRecord) -> Result<Frame> {
        let signed = encode(&Signed::new(self, key));
        let (encapsulated, sealed) = sealing::seal(&signed, to)
            .ok_or_else(|| err!(BadSignature, "\"{}\" has no usable sealing key", to.name))?;
        let parcel = Parcel { to: to.id, hops_left: HOPS, encapsulated, sealed };
        Ok(Frame::postcard(FrameKind::PARCEL, &parcel))
    }
}

impl Parcel {
    pub(crate) fn of(frame: &Frame) -> Result<Self> {
        if frame.kind != FrameKind::PARCEL {
            return Err(frame.unexpected());
        }
        decode(&frame.payload)
    }

    /// The note, if it is for us and a member has signed it.
    pub(crate) fn open(&self, members: &Members, now: Timestamp) -> Result<Note> {
        let us = members.own().id;
        let unseal = |key| sealing::unseal(&self.encapsulated, &self.sealed, us, &key);
        let forged = || err!(BadSignature, "a parcel is altered, or for another host");
        let signed: Signed<Note> = decode(&members.keys().find_map(unseal).ok_or_else(forged)?)?;
        let sender = members
            .get(signed.unverified()?.from)
            .ok_or_else(|| err!(NotAllowed, "a parcel is from a host that is not a member"))?;
        let note = signed.verify(&sender.keyring.verifier(sender.id, now)?)?;
        if note.to == us { Ok(note) } else { Err(forged()) }
    }
}

/// Keeps a request from being played again, with no need for clocks that agree. A request counts
/// once, and only in the epoch that it names.
pub(crate) struct Epoch {
    pub id: MessageId,
    seen: HashSet<MessageId>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    Replayed,
    /// The request names another epoch. Its sender is told the current one, and asks again.
    Outdated,
}

impl Epoch {
    pub(crate) fn new() -> Self {
        Self { id: MessageId::random(), seen: HashSet::new() }
    }

    pub(crate) fn judge(&mut self, request: &Note) -> Freshness {
        if self.seen.len() >= REMEMBERED {
            *self = Self::new();
        }
        match request.epoch == self.id {
            true if self.seen.insert(request.call) => Freshness::Fresh,
            true => Freshness::Replayed,
            false => Freshness::Outdated,
        }
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::ErrorCode;

    use super::*;

    const NOW: Timestamp = Timestamp(1000);
    const SECRET: &[u8] = b"the body of a message";

    fn mesh() -> [Members; 3] {
        let keys = [(); 3].map(|()| SecretKey::generate());
        let host = |index: usize| {
            Members::new(&keys[index], format!("h{index}").parse().unwrap(), Some(keys[0].public()))
        };
        [0, 1, 2].map(|index| {
            let mut members = host(index);
            (0..3)
                .filter(|other| *other != index)
                .for_each(|other| drop(members.admit(&host(other).signed(), NOW)));
            members
        })
    }

    fn note(from: &Members, to: &Members, epoch: MessageId) -> Note {
        Note::request(
            from.own().id,
            to.own().id,
            epoch,
            &Frame { kind: FrameKind::REQUEST, payload: SECRET.into() },
        )
    }

    fn open(frame: &Frame, by: &Members) -> Result<Note> {
        Parcel::of(frame)?.open(by, NOW)
    }

    #[test]
    fn m2_only_its_recipient_opens_a_parcel_and_only_as_a_member_signed_it() {
        let [mut a, mut b, relay] = mesh();
        let note = note(&a, &b, MessageId::random());
        let frame = note.seal(&a.key(), b.own()).unwrap();
        assert!(!frame.payload.windows(SECRET.len()).any(|window| window == SECRET));
        assert!(open(&frame, &relay).is_err());
        assert!(open(&note.seal(&relay.key(), b.own()).unwrap(), &b).is_err());
        assert!(open(&note.seal(&a.key(), relay.own()).unwrap(), &relay).is_err());
        // The address and the count of hops are for the hosts on the way.
        for index in 33..frame.payload.len() {
            let mut altered = frame.clone();
            altered.payload[index] ^= 1;
            assert!(open(&altered, &b).is_err(), "byte {index}");
        }

        [&mut a, &mut b]
            .into_iter()
            .for_each(|it| it.rotate(&SecretKey::generate(), NOW, Timestamp(2000)));
        b.learn(&[a.signed()], NOW);
        assert_eq!(open(&frame, &b).unwrap().take_frame().payload, SECRET);
        b.revoke([a.own().id], NOW);
        assert_eq!(open(&frame, &b).unwrap_err().code, ErrorCode::NotAllowed);
    }

    #[test]
    fn m2_a_request_counts_once_however_many_follow_it() {
        let ([a, b, _], mut epoch) = (mesh(), Epoch::new());
        let first = note(&a, &b, epoch.id);
        assert_eq!(
            [epoch.judge(&first), epoch.judge(&first)],
            [Freshness::Fresh, Freshness::Replayed]
        );
        for _ in 0..REMEMBERED {
            epoch.judge(&note(&a, &b, first.epoch));
        }
        assert_eq!(epoch.judge(&first), Freshness::Outdated);
    }
}

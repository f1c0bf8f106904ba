//! The unit of a link: version, kind and length, then a payload.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Result, err, limits};

/// The versions that this build speaks.
pub const VERSIONS: Hello = Hello { oldest: 1, newest: 1 };

/// What a payload is. An open set: a kind from a later version is answered with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameKind(pub u8);

impl FrameKind {
    /// A [`Hello`], as JSON.
    pub const HELLO: Self = Self(0);
    /// A [`Post`](crate::Post), as postcard.
    pub const POST: Self = Self(1);
    /// A signed [`Receipt`](crate::Receipt), as postcard.
    pub const RECEIPT: Self = Self(2);
    /// A request from a local client, as JSON.
    pub const REQUEST: Self = Self(3);
    /// The answer to a request, as JSON.
    pub const RESPONSE: Self = Self(4);
    /// An [`Error`](crate::Error) in place of any answer, as JSON.
    pub const ERROR: Self = Self(5);
    /// A frame for a mailbox on another host, or from one, as postcard.
    pub const FORWARD: Self = Self(6);
    /// A frame that one host has signed and sealed for another, as postcard.
    pub const PARCEL: Self = Self(7);
    /// Part of an attached file, as postcard.
    pub const CHUNK: Self = Self(8);
    /// In place of an answer: the frame was left with a server until its host fetches it. Empty.
    pub const PARKED: Self = Self(9);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u8,
    pub kind: FrameKind,
    pub length: usize,
}

impl Header {
    pub const BYTES: usize = 6;

    pub fn to_bytes(self) -> Result<[u8; Self::BYTES]> {
        let [a, b, c, d] = (self.within(limits::FRAME_BYTES)?.length as u32).to_be_bytes();
        Ok([self.version, self.kind.0, a, b, c, d])
    }

    pub fn from_bytes([version, kind, length @ ..]: [u8; Self::BYTES]) -> Result<Self> {
        let length = u32::from_be_bytes(length) as usize;
        Self { version, kind: FrameKind(kind), length }.within(limits::FRAME_BYTES)
    }

    pub fn within(self, most: usize) -> Result<Self> {
        if self.length > most {
            return Err(err!(TooLarge, "a frame of {} bytes is over the limit", self.length));
        }
        Ok(self)
    }
}

/// The first frame in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub oldest: u8,
    pub newest: u8,
}

impl Hello {
    /// The newest version that both sides speak.
    pub fn agree(self, peer: Self) -> Result<u8> {
        let version = self.newest.min(peer.newest);
        if version >= self.oldest.max(peer.oldest) {
            return Ok(version);
        }
        let range = |it: Self| format!("{} to {}", it.oldest, it.newest);
        let (theirs, ours) = (range(peer), range(self));
        Err(err!(
            Unsupported,
            "the other amp process speaks protocol {theirs}, and this one {ours}"
        )
        .hint("upgrade the older of the two"))
    }
}

/// The postcard encoding of a value.
pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our types use only what postcard can encode")
}

/// Decodes postcard and, unlike postcard itself, refuses trailing bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(err!(Malformed, "a value is followed by stray bytes")),
        Err(cause) => Err(err!(Malformed, "undecodable bytes: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorCode;

    #[test]
    fn the_newest_common_version_wins() {
        let speaks = |oldest, newest| Hello { oldest, newest };
        assert_eq!(speaks(1, 3).agree(speaks(2, 9)), Ok(3));
        assert_eq!(speaks(1, 1).agree(speaks(2, 2)).unwrap_err().code, ErrorCode::Unsupported);
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let error = Header::from_bytes([1, 1, 0xff, 0xff, 0xff, 0xff]).unwrap_err();
        assert_eq!(error.code, ErrorCode::TooLarge);
    }
}

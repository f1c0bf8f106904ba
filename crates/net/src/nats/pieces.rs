//! Cuts a parcel into pieces that the server takes, and puts them together again.

use std::collections::{BTreeMap, VecDeque};

use amp_mesh_protocol::{MessageId, Result, err, limits};
use serde::{Deserialize, Serialize};

/// Well under a server's usual limit of 1 MiB for a message.
const LARGEST: usize = 600 << 10;

/// Bounds how many pieces a parcel has.
const SMALLEST: usize = 256;

/// Room for the other fields of a piece.
const OVERHEAD: usize = 32;

/// The most parcels that may be incomplete at once. Beyond that the oldest is forgotten: its sender
/// probably died halfway, and will post it again.
const INCOMPLETE: usize = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    pub parcel: MessageId,
    index: usize,
    count: usize,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// Each piece has at most `limit` bytes once it is encoded.
pub(crate) fn cut(parcel: &[u8], limit: usize) -> impl Iterator<Item = Piece> {
    let chunks = parcel.chunks(limit.saturating_sub(OVERHEAD).clamp(SMALLEST, LARGEST));
    let (parcel, count) = (MessageId::random(), chunks.len());
    let piece =
        move |(index, bytes): (_, &[u8])| Piece { parcel, index, count, bytes: bytes.into() };
    chunks.enumerate().map(piece)
}

#[derive(Default)]
pub(crate) struct Assembler {
    incomplete: VecDeque<Incomplete>,
}

struct Incomplete {
    parcel: MessageId,
    pieces: BTreeMap<usize, Vec<u8>>,
    bytes: usize,
}

impl Assembler {
    /// Returns the parcel that this piece completes.
    pub(crate) fn add(&mut self, piece: Piece) -> Result<Option<Vec<u8>>> {
        let Piece { parcel, index, count, bytes } = piece;
        if index >= count || count > limits::REMOTE_FRAME_BYTES / SMALLEST {
            return Err(err!(Malformed, "the stream holds something that is not a parcel"));
        }
        let known = self.incomplete.iter().position(|it| it.parcel == parcel);
        let known = known.and_then(|position| self.incomplete.remove(position));
        let mut partial = known.unwrap_or(Incomplete { parcel, pieces: BTreeMap::new(), bytes: 0 });
        partial.bytes += bytes.len();
        partial.bytes -= partial.pieces.insert(index, bytes).map_or(0, |earlier| earlier.len());
        if partial.bytes > limits::REMOTE_FRAME_BYTES {
            return Err(err!(TooLarge, "a parcel in the stream is too large"));
        }
        if partial.pieces.len() >= count {
            return Ok(Some(partial.pieces.into_values().flatten().collect()));
        }
        if self.incomplete.len() >= INCOMPLETE {
            self.incomplete.pop_front();
        }
        self.incomplete.push_back(partial);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::encode;

    use amp_mesh_protocol::ErrorCode;

    use super::*;

    #[test]
    fn pieces_fit_the_limit_and_come_together_among_abandoned_and_repeated_ones() {
        let parcel = Vec::from_iter((0..700_000_u32).map(|it| (it % 251) as u8));
        for limit in [1 << 10, 512 << 10, 1 << 20] {
            let (mut assembler, mut whole) = (Assembler::default(), Vec::new());
            for piece in cut(&parcel, limit) {
                assert!(encode(&piece).len() <= limit);
                let abandoned = cut(&[0; 1000], 0).next().unwrap();
                assert_eq!(assembler.add(abandoned).unwrap(), None);
                if piece.index == 0 {
                    assembler.add(Piece { bytes: piece.bytes.clone(), ..piece }).unwrap();
                }
                whole.extend(assembler.add(piece).unwrap());
            }
            assert!(whole == [parcel.clone()] && assembler.incomplete.len() <= INCOMPLETE);
        }
    }

    #[test]
    fn a_parcel_cannot_grow_past_the_limit_of_a_frame() {
        let (mut assembler, parcel) =
            (Assembler::default(), vec![0; limits::REMOTE_FRAME_BYTES + 1]);
        let last = cut(&parcel, LARGEST).map(|piece| assembler.add(piece)).last().unwrap();
        assert_eq!(last.unwrap_err().code, ErrorCode::TooLarge);
    }
}

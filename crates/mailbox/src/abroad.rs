//! What a mailbox needs in order to reach other hosts, and to be reached by them.

use std::collections::BTreeMap;
use std::pin::Pin;

use amp_mesh_link::Frame;
use amp_mesh_protocol::{Attachment, FrameKind, HostId, PublicKey, Result, Timestamp, decode};
use serde::{Deserialize, Serialize};

pub type Answer<'a> = Pin<Box<dyn Future<Output = Result<Frame>> + Send + 'a>>;

/// Takes frames to mailboxes on other hosts, by whatever route there is.
pub trait Carrier: Send + Sync + 'static {
    /// Returns the mailbox's answer, or a frame of the kind `PARKED` if the frame was left for it.
    fn carry<'a>(&'a self, to: PublicKey, frame: &'a Frame) -> Answer<'a>;

    /// Called when the roster has changed.
    fn refresh(&self) {}

    /// How many frames from other hosts this carrier has dropped, by reason.
    fn dropped(&self) -> BTreeMap<String, u64> {
        BTreeMap::new()
    }
}

/// A frame on its way between a mailbox and its broker.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forward {
    /// The key of the destination mailbox.
    pub to: PublicKey,
    /// The host that sent the frame, if the frame is incoming.
    pub from: Option<HostId>,
    kind: u8,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
}

impl Forward {
    pub fn wrap(to: PublicKey, from: Option<HostId>, Frame { kind, payload }: Frame) -> Frame {
        Frame::postcard(FrameKind::FORWARD, &Self { to, from, kind: kind.0, payload })
    }

    pub fn of(frame: &Frame) -> Result<Self> {
        decode(&frame.payload)
    }

    pub fn into_frame(self) -> Frame {
        Frame { kind: FrameKind(self.kind), payload: self.payload }
    }
}

/// Part of an attached file. It is answered with how much of the file the host now has.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub of: Attachment,
    /// When the message that the file is attached to expires.
    pub until: Timestamp,
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// How far a queued message for another host has got.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transit {
    pub attached_bytes: u64,
    /// A server keeps the message until the recipient's host fetches it.
    pub parked: bool,
}

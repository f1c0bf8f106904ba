//! What amp's processes say to each other, as plain data. `spec/` describes the same in prose.

mod address;
mod envelope;
mod error;
pub mod frame;
mod host;
mod id;
mod key;
mod keyring;
pub mod limits;
pub mod marks;
mod neutralise;
mod one_line;
mod post;
mod receipt;
mod signed;
mod source;
mod state;
mod time;
mod words;

pub use address::{Address, Name, Party};
pub use envelope::{Attachment, Content, Envelope, Kind, Origin, Priority};
pub use error::{Error, ErrorCode, IoContext, Result};
pub use host::{HostId, HostRecord, Listing, SealingKey};
pub use id::{Digest, IdPrefix, MessageId, Nonce};
pub use key::{PublicKey, SecretKey, Verifier};
pub use keyring::{Keyring, Succession};
pub use neutralise::neutralise;
pub use one_line::{excerpt, one_line};
pub use post::{Manifest, Opened, Post, VerifiedPost};
pub use receipt::{Evidence, Failure, Receipt, Status};
pub use signed::{Signable, Signed};
pub use source::{Source, Trust};
pub use state::AgentState;
pub use time::Timestamp;
pub use words::did_you_mean;

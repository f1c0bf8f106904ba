//! The mesh: which hosts belong to it, and how a frame gets to one of their mailboxes.
//!
//! [`Members`] and [`Routes`] decide, with no I/O and no clock. A broker's [`Mesh`] drives them over
//! QUIC, SSH and NATS. A sidecar's [`Direct`] goes straight to another sidecar where it can.

mod admin;
pub mod api;
mod calls;
mod direct;
mod gate;
mod links;
mod members;
mod membership;
mod mesh;
mod nats;
mod node;
mod parcel;
mod routes;
pub mod ssh;
mod status;
mod ticket;
#[cfg(test)]
mod vectors;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result};

pub use self::direct::Direct;
pub use self::members::{Editions, Members};
pub use self::mesh::Mesh;
pub use self::routes::{Path, Routes};
#[cfg(feature = "fuzzing")]
pub use self::ticket::reprint_ticket;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unreachable(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unreachable, cause)
}

async fn within<T>(limit: Duration, answer: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, answer).await.map_err(|_| unreachable("no answer came in time"))?
}

//! The mesh: which hosts belong to it, and how a frame gets to one of their mailboxes.
//!
//! [`Members`] and [`Routes`] decide, with no I/O and no clock. A broker's [`Mesh`] drives them over
//! QUIC, SSH and NATS. A sidecar's [`Direct`] goes straight to another sidecar where it can.
//!
//! In a broker, `node` has the state and `duties` keeps `links`, `ssh` and `nats` connected.
//! Mail and requests travel by `calls`, and `answers` has what another host may ask. `admin` takes
//! the person's commands, among them `joining` with a ticket and `enrolment` over SSH.

mod admin;
mod answers;
pub mod api;
mod calls;
mod direct;
mod duties;
mod enrolment;
mod gate;
mod joining;
mod links;
mod members;
mod membership;
mod mesh;
mod nats;
mod node;
mod parcel;
mod routes;
mod sealing;
pub mod ssh;
mod status;
mod ticket;
#[cfg(test)]
mod vectors;

use amp_mesh_protocol::{Error, ErrorCode};

pub use self::direct::{Direct, serve_during};
pub use self::members::{Editions, Members};
pub use self::mesh::Mesh;
pub use self::routes::{Path, Routes};

#[cfg(feature = "fuzzing")]
pub use self::ticket::reprint_ticket;

fn unreachable(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unreachable, cause)
}

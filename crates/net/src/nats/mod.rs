//! A session with a NATS server: its streams, and how a parcel is sent over it.

pub(crate) mod pieces;
pub(crate) mod session;
pub(crate) mod streams;

pub(crate) use self::session::Session;

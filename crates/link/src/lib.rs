//! An authenticated stream of frames. What the frames mean is for others to say.
//!
//! A [`Link`] carries one call at a time, as between the processes of a host. A [`Channel`] carries
//! many in both directions, as between hosts.

mod channel;
mod failure;
mod frame;
mod link;
mod mux;
mod quic;
mod server;
mod tls;
mod unix;

pub use channel::Channel;
pub use failure::within;
pub use frame::Frame;
pub use link::Link;
pub use quic::{Endpoint, Incoming};
pub use server::{response, serve};
pub use unix::{Listener, connect, connect_raw};

//! An authenticated stream of frames. What the frames mean is for others to say.

mod channel;
mod link;
mod mux;
mod quic;
mod server;
mod tls;
mod unix;

pub use channel::Channel;
pub use link::{Frame, Link};
pub use quic::{Endpoint, Incoming};
pub use server::{response, serve};
pub use unix::{Listener, connect, connect_raw};

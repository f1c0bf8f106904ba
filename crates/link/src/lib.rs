//! An authenticated stream of frames. What the frames mean is for others to say.

mod link;
mod server;
mod unix;

pub use link::{Frame, Link};
pub use server::{response, serve};
pub use unix::{Listener, connect};

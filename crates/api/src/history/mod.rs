//! What agents have spent and said, on any host.

pub mod transcript;
pub mod usage;

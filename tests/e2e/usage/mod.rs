//! What agents have spent and said.

mod hosts;
mod real_clis;
mod report;

//! Parsers for the flags that several commands share.

use std::str::FromStr;

pub use amp_mesh_host::parse_duration as duration;
use amp_mesh_protocol::Error;

/// Parses one of our own types for clap, keeping the hint.
pub fn parsed<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Error| error.with_hint())
}

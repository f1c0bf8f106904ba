//! The text of a file that a person wrote, however it was saved.

use std::io::{self, Read};
use std::path::Path;

use amp_mesh_host::input;
pub(crate) use amp_mesh_host::written::{
    NO_BREAK_SPACE, TYPOGRAPHIC, decode, hint_at_lookalikes, line_at, with_home,
};
use amp_mesh_protocol::{IoContext, Result, err};

/// The size limit of a profile, flow or team file. A prompt becomes one argument of a command, and
/// Linux allows 128 KiB for an argument.
pub(crate) const FILE_BYTES: usize = 100 << 10;

/// Reads a file that was named on the command line, which may be a pipe.
pub fn read(file: &Path, limit: usize) -> Result<String> {
    decode(&file.display().to_string(), &bytes_of(file, input::open_stream(file), limit)?)
}

pub(crate) fn bytes_of(
    file: &Path,
    opened: io::Result<impl Read>,
    limit: usize,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    opened.and_then(|it| it.take(limit as u64 + 1).read_to_end(&mut bytes)).cannot("read", file)?;
    if bytes.len() > limit {
        return Err(err!(TooLarge, "{} is over the limit of {} KiB", file.display(), limit >> 10)
            .hint("move most of the text into a file that it tells the agent to read"));
    }
    Ok(bytes)
}

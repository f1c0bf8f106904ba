//! The text of a file that a person wrote, however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use amp_mesh_protocol::{Error, ErrorCode, IoContext, Result};

/// For a profile, a flow or a team. A prompt becomes one argument of a command, and Linux allows
/// 128 KiB for that.
pub(crate) const FILE_BYTES: usize = 100 << 10;

pub fn read(file: &Path, limit: usize) -> Result<String> {
    decode(&file.display().to_string(), &bytes_of(file, limit)?)
}

pub(crate) fn bytes_of(file: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let opened = File::open(file).cannot("read", file)?;
    opened.take(limit as u64 + 1).read_to_end(&mut bytes).cannot("read", file)?;
    if bytes.len() > limit {
        let message = format!("{} is over the limit of {} KiB", file.display(), limit >> 10);
        return Err(Error::new(ErrorCode::TooLarge, message)
            .hint("move most of the text into a file that it tells the agent to read"));
    }
    Ok(bytes)
}

/// Without a byte order mark, and with plain line ends.
pub(crate) fn decode(file: &str, bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.into()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            Error::new(ErrorCode::BadConfig, format!("{file}, line {line}: the text is not UTF-8"))
                .hint("save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

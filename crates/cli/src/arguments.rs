//! Values that several commands take.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

pub(crate) use amp_mesh_api::parse::{until, word};
use amp_mesh_api::{Context, here, projects};
pub(crate) use amp_mesh_host::parse_duration as duration;
use amp_mesh_host::written;
use amp_mesh_protocol::{Address, Content, Error, Name, Result, err, limits};

pub(crate) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("use KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// The body that a `TEXT` argument stands for: itself, or stdin for `-`.
pub(crate) fn body(text: OsString) -> Result<String> {
    text_within(text, limits::BODY_BYTES, body_too_large)
}

/// The error for a body that is too large, with a hint that only applies to the command line.
pub(crate) fn body_too_large() -> Error {
    Content::body_too_large()
        .hint("put it in a file, and name its path or send it with `amp send --attach`")
}

/// As [`body`], for a text with a limit of its own.
pub(crate) fn text_within(
    text: OsString,
    limit: usize,
    too_large: fn() -> Error,
) -> Result<String> {
    let mut bytes = text.into_vec();
    if bytes == b"-" {
        bytes.clear();
        let mut stdin = written::as_utf8(std::io::stdin()).take(limit as u64 + 1);
        stdin.read_to_end(&mut bytes).map_err(|cause| Error::io("read stdin", &cause))?;
    }
    if bytes.len() > limit {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|cause| {
        let at = cause.utf8_error().valid_up_to();
        err!(InvalidInput, "the body is not UTF-8 text (from byte {at})")
            .hint("convert it, for example with iconv, or send it as a file with --attach")
    })
}

/// The agent that the caller means by a name, which depends on the caller's project.
pub(crate) fn agent(context: &Context, written: &Address) -> Result<Address> {
    // Some commands work for a caller that cannot be told, or whose directory is gone.
    let caller = context.caller().unwrap_or_else(|_| Name::me());
    projects::resolve(context, &caller, &here().unwrap_or_default(), written)
}

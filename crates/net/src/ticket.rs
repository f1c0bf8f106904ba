//! An invitation as one word that can be pasted.

use std::fmt;
use std::str::FromStr;

use amp_mesh_protocol::{
    Digest, Error, ErrorCode, HostId, MessageId, PublicKey, Result, decode, encode,
};
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The digit is the version of what follows.
const PREFIX: &str = "ampmesh1";
const CHECK_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub mesh: HostId,
    /// The key that the inviting host must prove before it is shown the secret.
    pub key: PublicKey,
    pub addresses: Vec<String>,
    pub secret: MessageId,
}

/// The inviting host stores only this digest of a ticket's secret.
pub(crate) fn digest_of(secret: MessageId) -> Digest {
    Digest(Sha256::digest(secret.0).into())
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = encode(self);
        let checked = [&bytes, &Sha256::digest(&bytes)[..CHECK_BYTES]].concat();
        write!(f, "{PREFIX}{}", BASE32_NOPAD.encode(&checked).to_lowercase())
    }
}

impl FromStr for Ticket {
    type Err = Error;

    /// Mail and chat programs wrap a long word, and put quotes round it.
    fn from_str(text: &str) -> Result<Self> {
        let text = text
            .to_lowercase()
            .replace(|ch: char| !ch.is_ascii_graphic() || "\"'`".contains(ch), "");
        let parse = || {
            let checked =
                BASE32_NOPAD.decode(text.strip_prefix(PREFIX)?.to_uppercase().as_bytes()).ok()?;
            let (bytes, check) = checked.split_last_chunk::<CHECK_BYTES>()?;
            Sha256::digest(bytes).starts_with(check).then(|| decode(bytes).ok())?
        };
        parse().ok_or_else(|| {
            let (family, _) = PREFIX.split_at(PREFIX.len() - 1);
            let (cause, hint) = match (text.starts_with(PREFIX), text.starts_with(family)) {
                (true, _) => ("the ticket is mangled or cut short", "copy all of it again"),
                (_, true) => {
                    ("the ticket is from another version of amp", "upgrade the older of the two")
                }
                _ => (
                    "that is not a ticket, or its start is mangled",
                    "`amp mesh invite` on a member prints one",
                ),
            };
            Error::new(ErrorCode::InvalidInput, cause).hint(hint)
        })
    }
}

/// A ticket as it would be printed, if `text` is one.
#[cfg(feature = "fuzzing")]
pub fn reprint_ticket(text: &str) -> Result<String> {
    text.parse::<Ticket>().map(|ticket| ticket.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_survives_wrapping_and_any_changed_letter_is_noticed() {
        let (key, addresses) = (PublicKey([1; 32]), vec!["192.0.2.1:7420".into()]);
        let ticket = Ticket { mesh: key, key, addresses, secret: MessageId([2; 16]) };
        let text = ticket.to_string();
        assert_eq!(
            format!("'{}\r\n {}'", &text[..70], &text[70..]).to_uppercase().parse(),
            Ok(ticket)
        );
        for index in 0..text.len() {
            let letter = if text[index..].starts_with('a') { "b" } else { "a" };
            assert!(
                format!("{}{letter}{}", &text[..index], &text[index + 1..])
                    .parse::<Ticket>()
                    .is_err()
            );
            assert!(text[..index].parse::<Ticket>().is_err());
        }
    }
}

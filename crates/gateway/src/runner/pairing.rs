//! Makes one chat account the person's own, by a code that only they have seen.

use std::time::Duration;

use amp_mesh_host::Home;
use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Digest, Name, Result, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ledger::{self, Request};
use crate::adapter::Arrival;
use crate::incoming::{CODE_DIGITS, code_in};
use crate::{Gateway, Secrets, crypto};

pub const CODE_LASTS: Duration = Duration::from_secs(10 * 60);

const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(10);

const MEMO: &str = "pairing";
const PAIRED_MEMO: &str = "paired";

#[derive(Serialize, Deserialize)]
struct Offer {
    code: Digest,
    until: Timestamp,
}

/// Returns a new code, which replaces any earlier one.
pub async fn offer_pairing(home: &Home, gateway: &Name) -> Result<String> {
    let code = crypto::fresh_secret()[..CODE_DIGITS].to_owned();
    ledger::ask::<bool>(home, gateway, &Request::Pair(crypto::sha256(&code))).await?;
    Ok(code)
}

pub(super) fn open(store: &mut Transaction, code: Digest) -> Outcome<()> {
    ledger::remember(store, MEMO, &Offer { code, until: store.now() + CODE_LASTS })
}

/// Uses the code up, if `text` has the right one.
pub(super) fn redeem(store: &mut Transaction, text: &str) -> Outcome<bool> {
    let (offer, code) = (ledger::recall::<Offer>(store, MEMO)?, code_in(text));
    let is_right = offer.zip(code).is_some_and(|(offer, code)| {
        store.now() < offer.until && crypto::sha256(code) == offer.code
    });
    if is_right {
        ledger::forget(store, MEMO)?;
    }
    Ok(is_right)
}

pub(super) fn note_paired(store: &mut Transaction, arrival: &Arrival) -> Outcome<()> {
    let sender = Some(&arrival.sender).filter(|_| arrival.direct && !arrival.is_shared);
    ledger::remember(store, PAIRED_MEMO, &(sender, store.now() + TAKES_EFFECT_WITHIN))
}

/// What follows the code at once comes while the old settings, which may not list its sender, still hold.
pub(super) fn has_just_paired(store: &Transaction, arrival: &Arrival) -> Outcome<bool> {
    let paired = ledger::recall::<(Option<String>, Timestamp)>(store, PAIRED_MEMO)?;
    Ok(arrival.doubt.is_none()
        && paired.is_some_and(|(sender, until)| {
            sender.as_ref() == Some(&arrival.sender) && store.now() < until
        }))
}

/// Writes the sender into the gateway's file, and returns the gateway as it is from now on.
pub(super) fn pair(home: &Home, name: &Name, arrival: &Arrival) -> Result<Gateway> {
    let keys = vec![("person", json!(arrival.sender)), ("person_chat", json!(arrival.place.chat))];
    let (gateway, text) = Gateway::draft(home, name, keys, &Secrets::default())?;
    gateway.save(home, &text).map(|()| gateway)
}

#[cfg(test)]
mod tests {
    use amp_mesh_mailbox::store::{Identity, Store};
    use amp_mesh_protocol::{Origin, Party, SecretKey};

    use super::*;

    #[test]
    fn a_code_works_once_and_not_for_long() {
        let (key, temp) = (SecretKey::generate(), tempfile::tempdir().unwrap());
        let party = Party { address: "chat".parse().unwrap(), key: key.public() };
        let identity =
            Identity { party, key, origin: Origin::External, raw: false, outsider: None };
        let (store, now) =
            (Store::open(&temp.path().join("mail"), identity).unwrap(), Timestamp::now());
        let tries = |text: &str, at| store.transact(at, |it| redeem(it, text)).unwrap().0;
        store.transact(now, |it| open(it, crypto::sha256("0123456789ab"))).unwrap();
        assert!(!tries("pair 0123456789aa", now) && !tries("pair 0123456789ab", now + CODE_LASTS));
        assert!(tries(" /Pair 0123456789AB.", now));
        assert!(!tries("pair 0123456789ab", now));
    }
}

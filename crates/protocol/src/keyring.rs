//! Changing the key that signs, while the identity stays the first key there ever was.

use serde::{Deserialize, Serialize};

use crate::{PublicKey, Result, SecretKey, Signable, Signed, Timestamp, Verifier, err};

/// A statement, signed by the old key, that a new key replaces it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    pub identity: PublicKey,
    pub old: PublicKey,
    pub new: PublicKey,
    /// When the last mail that the old key signed expires.
    pub old_until: Timestamp,
}

impl Signable for Succession {
    const TAG: &'static [u8] = b"amp-mesh/1/succession\0";

    fn signer(&self) -> PublicKey {
        self.old
    }
}

/// The rotations of one identity, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyring(Vec<Signed<Succession>>);

impl Keyring {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn rotate(
        &mut self,
        identity: PublicKey,
        old: &SecretKey,
        new: PublicKey,
        until: Timestamp,
    ) {
        let succession = Succession { identity, old: old.public(), new, old_until: until };
        self.0.push(Signed::new(&succession, old));
    }

    /// Call on a keyring from another host before any other method.
    pub fn check(&self, identity: PublicKey) -> Result<()> {
        let follow = |key, link: &Signed<Succession>| match link.verify(&Verifier::new(key)?)? {
            next if next.identity == identity => Ok(next.new),
            _ => Err(err!(BadSignature, "a key rotation is for another identity")),
        };
        self.0.iter().try_fold(identity, follow).map(drop)
    }

    /// Whether this keyring extends `earlier`. A thief of an old key could start a rival one.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.0.starts_with(&earlier.0)
    }

    pub fn current(&self, identity: PublicKey) -> PublicKey {
        self.links().next_back().map_or(identity, |link| link.new)
    }

    /// Accepts the current key and old ones whose mail may be under way. When an old key lapses, so
    /// do all keys before it.
    pub fn verifier(&self, identity: PublicKey, now: Timestamp) -> Result<Verifier> {
        let retiring =
            self.links().rev().take_while(|link| now < link.old_until).map(|link| link.old);
        Verifier::for_keys(identity, [self.current(identity)].into_iter().chain(retiring))
    }

    fn links(&self) -> impl DoubleEndedIterator<Item = Succession> {
        self.0.iter().flat_map(Signed::unverified)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn m2_an_old_key_signs_until_its_time_and_cannot_name_a_second_heir() {
        let [first, second, thief] = [(); 3].map(|()| SecretKey::generate());
        let (identity, mut ring, mut fork) =
            (first.public(), Keyring::default(), Keyring::default());
        ring.rotate(identity, &first, second.public(), Timestamp(100));
        ring.check(identity).unwrap();
        let accepts = |key: &SecretKey, now| {
            let verifier = ring.verifier(identity, Timestamp(now)).unwrap();
            verifier.signer_of(b"text", &key.sign(b"text")).is_some()
        };
        assert!(accepts(&first, 99) && !accepts(&first, 100) && accepts(&second, 100));

        let mut cut_short = ring.clone();
        cut_short.rotate(identity, &second, SecretKey::generate().public(), Timestamp(1));
        let verifier = cut_short.verifier(identity, Timestamp(50)).unwrap();
        assert_eq!(verifier.signer_of(b"text", &first.sign(b"text")), None);

        fork.rotate(identity, &first, thief.public(), Timestamp(100));
        assert!(!fork.continues(&ring) && ring.continues(&Keyring::default()));
        ring.rotate(identity, &thief, thief.public(), Timestamp(100));
        assert!(ring.check(identity).is_err());
    }
}

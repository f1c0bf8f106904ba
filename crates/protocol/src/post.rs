//! What one mailbox hands to another in one go.

use serde::{Deserialize, Serialize};

use crate::{
    Envelope, Error, ErrorCode, MessageId, Party, PublicKey, Receipt, Result, Signable, Signed,
    Verifier, limits,
};

/// What the sender knows at the time of posting, which its envelopes, signed earlier, cannot say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub from: Party,
    pub to: PublicKey,
    /// Per priority, the lowest sequence number that the sender still wants stored. The recipient
    /// stops waiting for lower ones, so an expired or withdrawn message stalls nothing.
    pub floors: [u64; 4],
    /// The envelopes of this post that the sender takes back.
    pub withdrawn: Vec<MessageId>,
}

impl Signable for Manifest {
    const TAG: &'static [u8] = b"amp-mesh/1/manifest\0";

    fn signer(&self) -> PublicKey {
        self.from.key
    }
}

/// It is answered by a signed [`Receipt`] for its envelopes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    pub manifest: Signed<Manifest>,
    pub envelopes: Vec<Signed<Envelope>>,
    /// News of mail that went the other way.
    pub receipt: Option<Signed<Receipt>>,
}

/// A post whose every part is signed by its sender and meant for us.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifiedPost {
    pub manifest: Manifest,
    pub envelopes: Vec<(Envelope, Signed<Envelope>)>,
    pub receipt: Option<Receipt>,
}

impl Post {
    /// Checks every signature, once `admit` has agreed that the key is the named sender's.
    pub fn verify(
        self,
        recipient: PublicKey,
        admit: impl FnOnce(&Party) -> Result<()>,
    ) -> Result<VerifiedPost> {
        let claimed = self.manifest.unverified()?;
        if claimed.to != recipient {
            return Err(Error::new(ErrorCode::UnknownAddress, "this mailbox has another key"));
        }
        if self.envelopes.len().max(claimed.withdrawn.len()) > limits::BATCH_MESSAGES {
            return Err(Error::new(ErrorCode::TooLarge, "too many envelopes in one post"));
        }
        admit(&claimed.from)?;
        let sender = Verifier::new(claimed.from.key)?;
        let manifest = self.manifest.verify(&sender)?;
        let misdirected = || Error::new(ErrorCode::BadSignature, "signed for other mailboxes");

        let mut envelopes = Vec::with_capacity(self.envelopes.len());
        for signed in self.envelopes {
            let envelope = signed.verify(&sender)?;
            if envelope.from != manifest.from || envelope.to.key != recipient {
                return Err(misdirected());
            }
            envelopes.push((envelope, signed));
        }
        let receipt = self.receipt.map(|receipt| receipt.verify(&sender)).transpose()?;
        if receipt.as_ref().is_some_and(|receipt| receipt.sender != recipient) {
            return Err(misdirected());
        }
        Ok(VerifiedPost { manifest, envelopes, receipt })
    }
}

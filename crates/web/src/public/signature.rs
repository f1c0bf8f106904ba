//! What the protocol signs. It covers no id and no time, so our own envelope goes around it.

use amp_mesh_gateway::crypto::sha256;
use amp_mesh_mailbox::Message;
use amp_mesh_protocol::Priority;
use data_encoding::BASE64;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use super::canonical::{Form, Tree};
use super::keys;

/// The signed fields besides the payload. Only the subject may contain a `|`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Heading {
    pub from: String,
    pub to: String,
    pub subject: String,
    pub priority: Priority,
    pub in_reply_to: Option<String>,
}

/// A message as its author signed it, which anybody can check again.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Proof {
    #[serde(flatten)]
    pub heading: Heading,
    /// Exactly the text whose hash is signed.
    pub payload: String,
    pub form: String,
    /// What stands for the subject in the signed bytes, if that is not the subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_subject: Option<String>,
    pub signature: String,
    pub public_key: String,
    /// The author's own id for the message, which is not signed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

impl Proof {
    pub(super) fn of(message: &Message) -> Option<Self> {
        serde_json::from_str(message.proof.as_deref()?).ok()
    }
}

impl Heading {
    fn signed_bytes(&self, subject: &str, payload_hash: &str) -> String {
        let Self { from, to, priority, in_reply_to, .. } = self;
        let in_reply_to = in_reply_to.as_deref().unwrap_or_default();
        format!("{from}|{to}|{subject}|{priority}|{in_reply_to}|{payload_hash}")
    }

    /// The subject as it is, and as the stock client signs it in its local and its external mode.
    fn subjects(&self) -> Vec<String> {
        let plain = self.subject.as_str();
        let escaped = plain
            .replace('\\', r"\\")
            .replace('\t', r"\t")
            .replace('\n', r"\n")
            .replace('\r', r"\r");
        let spellings = [plain, plain.trim_end_matches('\n'), escaped.trim_matches(' ')];
        let mut all = Vec::from(spellings.map(String::from));
        all.dedup();
        all
    }

    pub(super) fn sign(self, payload: &Tree, key: &SigningKey) -> Proof {
        let payload = payload.serialise(Form::JQ);
        let signature = key.sign(self.signed_bytes(&self.subject, &hash(&payload)).as_bytes());
        Proof {
            heading: self,
            payload,
            form: Form::JQ.name.into(),
            signed_subject: None,
            signature: BASE64.encode(&signature.to_bytes()),
            public_key: keys::pem(&key.verifying_key()),
            id: None,
        }
    }

    /// `senders` are the addresses that the holder of `key` may have signed as.
    pub(super) fn verify(
        self,
        senders: &[String],
        payload: &Tree,
        signature: &str,
        key: &VerifyingKey,
    ) -> Option<Proof> {
        let (signature, mut tried) = (keys::decode(signature), Vec::new());
        for form in Form::ALL {
            let payload = payload.serialise(form);
            let hash = hash(&payload);
            if tried.contains(&hash) {
                continue;
            }
            for from in senders {
                let heading = Self { from: from.clone(), ..self.clone() };
                let is_signed = |it: &String| {
                    keys::has_signed(key, &heading.signed_bytes(it, &hash), &signature)
                };
                if let Some(subject) = self.subjects().into_iter().find(is_signed) {
                    return Some(Proof {
                        signed_subject: Some(subject).filter(|it| *it != heading.subject),
                        heading,
                        payload,
                        form: form.name.into(),
                        signature: BASE64.encode(&signature),
                        public_key: keys::pem(key),
                        id: None,
                    });
                }
            }
            tried.push(hash);
        }
        None
    }
}

fn hash(payload: &str) -> String {
    BASE64.encode(&sha256(payload).0)
}

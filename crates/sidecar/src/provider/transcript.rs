//! Reads what a program writes down after its prompt hook. That hook runs beside the user's own,
//! which may block the prompt, so only this shows what became of it.

use amp_mesh_protocol::Nonce;
use regex::Captures;
use serde::Deserialize;

use super::pattern::Pattern;
use crate::markers::claims_in;

/// The `[transcript]` table. Each pattern is for one line of the file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TranscriptPatterns {
    /// A prompt in the conversation.
    taken: Pattern,
    /// The turn has ended without its prompt, unless that was `taken`.
    refused: Option<Pattern>,
    /// The prompt may be in the conversation, but the model was not asked.
    stopped: Option<Pattern>,
    /// The turn has ended in a way that may fire no hook.
    ended: Option<Pattern>,
}

/// What the lines since one prompt have said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    /// The claims that are in the conversation.
    pub taken: Vec<Nonce>,
    /// Why the prompt went no further. Empty if the program does not say.
    pub refusal: Option<String>,
    pub ended: bool,
    has_prompt: bool,
}

impl TranscriptPatterns {
    pub(crate) fn tells_of_ends(&self) -> bool {
        self.ended.is_some()
    }

    /// `is_later` says that the line came after the next prompt.
    pub(crate) fn read(&self, line: &str, is_later: bool, findings: &mut Findings) {
        if self.taken.is_match(line) {
            findings.has_prompt = true;
            findings.taken.extend(claims_in(line));
        } else if !is_later
            && findings.refusal.is_none()
            && !(findings.ended && findings.has_prompt)
        {
            let refused = self.refused.iter().filter(|_| !findings.has_prompt);
            let refusal = refused.chain(&self.stopped).find_map(|it| it.captures(line));
            findings.refusal = refusal.map(|found| {
                let quoted = format!("\"{}\"", reason_in(&found));
                serde_json::from_str(&quoted).unwrap_or_default()
            });
            findings.ended |=
                findings.refusal.is_some() || self.ended.iter().any(|it| it.is_match(line));
        }
    }
}

/// A screen's word that a prompt was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// `None` if the screen does not show which prompt that was.
    pub claim: Option<Nonce>,
    pub reason: String,
}

impl Refusal {
    /// The last that `pattern` finds.
    pub(super) fn find(pattern: &Pattern, screen: &str) -> Option<Self> {
        let found = pattern.captures_iter(screen).last()?;
        Some(Self { claim: claims_in(&found[0]).pop(), reason: reason_in(&found).into() })
    }
}

fn reason_in<'a>(found: &Captures<'a>) -> &'a str {
    found.name("reason").map_or("", |it| it.as_str())
}

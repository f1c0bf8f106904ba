//! Reads what a program writes to its transcript after our prompt hook. The user's own hooks may
//! still block the prompt, so only the transcript shows what became of it.

use amp_mesh_protocol::Nonce;
use regex::Captures;
use serde::Deserialize;

use super::pattern::Pattern;
use crate::markers::claims_in;

/// The `[transcript]` table. Each pattern is for one line of the file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TranscriptPatterns {
    /// Matches a prompt that has entered the conversation.
    taken: Pattern,
    /// The turn has ended without its mail, unless that was `taken`.
    refused: Option<Pattern>,
    /// The prompt stays in the conversation, but the model was not asked.
    stopped: Option<Pattern>,
    /// The turn has ended in a way that may fire no hook.
    ended: Option<Pattern>,
    /// Whether every turn ends in an `ended` line. That line then outweighs our hook, because a
    /// hook of the user's may make the turn go on after ours.
    #[serde(default)]
    pub ends_every_turn: bool,
    /// Its group `name` captures a subagent's name, which is under the box in the subagent's view.
    subagent: Option<Pattern>,
    /// Matches the screen, not the file: what is under the box only in the main conversation.
    main_view: Option<Pattern>,
}

/// What the lines since one prompt have said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// The claims that are in the conversation.
    pub taken: Vec<Nonce>,
    /// Why the prompt went no further. Empty if the program does not say.
    pub refusal: Option<String>,
    /// The prompt stays in the conversation although it was refused.
    pub is_kept: bool,
    pub ended: bool,
    has_prompt: bool,
}

impl TranscriptPatterns {
    pub fn tells_of_ends(&self) -> bool {
        self.ended.is_some()
    }

    pub fn names_subagents(&self) -> bool {
        self.subagent.is_some()
    }

    pub fn subagents_in<'a>(&'a self, line: &'a str) -> impl Iterator<Item = &'a str> {
        let found = self.subagent.iter().flat_map(move |it| it.captures_iter(line));
        found.filter_map(|it| Some(it.name("name")?.as_str()))
    }

    /// Whether an item of `footer` is one of these names, alone or with a role in brackets.
    pub(super) fn shows_subagent(&self, footer: &str, names: &[String]) -> bool {
        let items = footer.split(['·', '\n']).flat_map(|it| it.split("  "));
        let mut items = items.map(|it| it.split_once(" [").map_or(it, |(name, _)| name).trim());
        items.any(|item| names.iter().any(|name| name == item))
            && !self.main_view.as_ref().is_some_and(|it| it.is_match(footer))
    }

    /// `is_later` says that the line came after the next prompt.
    pub fn read(&self, line: &str, is_later: bool, findings: &mut Findings) {
        if self.taken.is_match(line) {
            findings.has_prompt = true;
            findings.taken.extend(claims_in(line));
        } else if !is_later
            && findings.refusal.is_none()
            && !(findings.ended && findings.has_prompt)
        {
            let refused = self.refused.as_ref().filter(|_| findings.taken.is_empty());
            let stopped = self.stopped.as_ref().and_then(|it| it.captures(line));
            findings.is_kept = stopped.is_some();
            let refusal = stopped.or_else(|| refused?.captures(line));
            findings.refusal = refusal.map(|found| {
                let quoted = format!("\"{}\"", reason_in(&found));
                serde_json::from_str(&quoted).unwrap_or_default()
            });
            findings.ended |=
                findings.refusal.is_some() || self.ended.iter().any(|it| it.is_match(line));
        }
    }
}

/// A notice on the screen that a prompt was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// `None` if the screen does not show which prompt that was.
    pub claim: Option<Nonce>,
    pub reason: String,
}

impl Refusal {
    /// The last refusal that `pattern` finds on the screen.
    pub(super) fn find(pattern: &Pattern, screen: &str) -> Option<Self> {
        let found = pattern.captures_iter(screen).last()?;
        Some(Self { claim: claims_in(&found[0]).pop(), reason: reason_in(&found).into() })
    }
}

/// The group `reason`, or else the first that matched, since two groups cannot share a name.
fn reason_in<'a>(found: &Captures<'a>) -> &'a str {
    let first = || found.iter().skip(1).flatten().next();
    found.name("reason").or_else(first).map_or("", |it| it.as_str())
}

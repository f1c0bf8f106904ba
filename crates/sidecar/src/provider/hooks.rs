//! Translates a program's hook events into the few that amp acts on.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The program took `text` as a prompt.
    Prompt {
        text: String,
    },
    TurnEnded {
        answer: Option<String>,
    },
    /// A dialog opened.
    Blocked,
    Started,
    Ended,
}

/// The `[hooks]` table: two JSON field names, and the program's names for each kind of event.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hooks {
    event_field: String,
    text_field: String,
    answer_field: Option<String>,
    prompt: Vec<String>,
    #[serde(default)]
    turn_ended: Vec<String>,
    #[serde(default)]
    blocked: Vec<String>,
    #[serde(default)]
    started: Vec<String>,
    #[serde(default)]
    ended: Vec<String>,
}

impl Hooks {
    /// The events to subscribe to.
    pub(super) fn events(&self) -> Vec<&str> {
        let kinds = [&self.prompt, &self.turn_ended, &self.blocked, &self.started, &self.ended];
        kinds.into_iter().flatten().map(String::as_str).collect()
    }

    pub(super) fn parse(&self, payload: &Value) -> Option<Hook> {
        let event = payload.get(&self.event_field)?.as_str()?;
        let among = |names: &[String]| names.iter().any(|name| name == event);
        if among(&self.prompt) {
            let text = payload.get(&self.text_field)?.as_str()?;
            return Some(Hook::Prompt { text: text.to_owned() });
        }
        let answer = self.answer_field.as_ref().and_then(|field| payload.get(field)?.as_str());
        let kinds = [
            (&self.turn_ended, Hook::TurnEnded { answer: answer.map(str::to_owned) }),
            (&self.blocked, Hook::Blocked),
            (&self.started, Hook::Started),
            (&self.ended, Hook::Ended),
        ];
        kinds.into_iter().find(|(names, _)| among(names)).map(|(_, hook)| hook)
    }
}

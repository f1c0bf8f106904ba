//! What waits for the person, and how they answer it.

use serde::{Deserialize, Serialize};

use crate::{Address, Error, MessageId, Result, Source, Timestamp, err, word_enum};

word_enum! {
    RequestKind, "a kind of request" {
        Spawn = "spawn",
        Permission = "permission",
        Question = "question",
        Task = "task",
        Dialog = "dialog",
    }
}

/// Its id is never used again, and its text never changes. So an answer is for what was shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: MessageId,
    pub agent: Address,
    pub kind: RequestKind,
    /// The whole command, change or question, after [`reveal`](crate::reveal).
    pub text: String,
    /// The answers to choose from, which are numbered from 1.
    pub options: Vec<String>,
    pub accepts: Accepts,
    pub asked_at: Timestamp,
    /// The other host that has it.
    #[serde(default)]
    pub host: Option<crate::Name>,
    /// A dialog has none.
    pub deadline: Option<Timestamp>,
}

/// The answers that a request takes besides its options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accepts {
    pub approve: bool,
    pub deny: bool,
    pub text: bool,
    /// Several options at once, as in `1,3`.
    pub several: bool,
    /// Keys, which is so for a dialog that is answered on the agent's screen.
    pub keys: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve,
    /// The reason may be empty.
    Deny(String),
    /// An option's number or words, or words of the person's own.
    Text(String),
    /// Keys, by the names that tmux has for them.
    Keys(Vec<String>),
}

/// An answer on its way to the one request that it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub request: MessageId,
    pub answer: Answer,
    /// Who gave it and where, such as `the person at the command line`.
    pub by: String,
    /// Set if its words are not proven to be the person's, and so reach a model as external text.
    pub source: Option<Source>,
}

impl Request {
    /// What the agent wants, as the rest of a sentence about it.
    pub fn wish(&self) -> &'static str {
        match self.kind {
            RequestKind::Spawn => "waits to be started",
            RequestKind::Permission => "asks for permission",
            RequestKind::Question => "asks a question",
            RequestKind::Task => "has a task for you",
            RequestKind::Dialog => "shows a dialog",
        }
    }

    /// Whether it is on an agent's screen, where another may take its place at any moment.
    pub fn is_a_dialog(&self) -> bool {
        self.deadline.is_none()
    }

    /// The id of the alert that tells the person's inbox of it.
    pub fn alert_id(&self) -> MessageId {
        MessageId::derived(&("alert", self.id))
    }

    /// Its text, and then its options with their numbers.
    pub fn in_full(&self) -> String {
        let options =
            self.options.iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
        format!("{}{}", self.text, String::from_iter(options))
    }

    /// The commands that answer it, each without the `amp` in front.
    pub fn commands(&self) -> Vec<String> {
        let (Accepts { approve, deny, text, several, keys }, id) = (self.accepts, self.id.short());
        let has_options = !self.options.is_empty();
        let ways = [
            (approve, format!("approve {id}")),
            (
                has_options && !approve,
                format!("answer {id} {}", if several { "NUMBER,NUMBER" } else { "NUMBER" }),
            ),
            (text && !(approve && has_options), format!("answer {id} TEXT")),
            (keys && !(approve || text || has_options), format!("answer {id} --key KEY")),
            (deny, format!("deny {id}")),
        ];
        ways.into_iter().filter(|it| it.0).map(|it| it.1).collect()
    }

    /// The same as a sentence, for a terminal.
    pub fn how_to_answer(&self) -> String {
        let commands = Vec::from_iter(self.commands().iter().map(|it| format!("`amp {it}`")));
        format!("Answer with {}.", commands.join(" or "))
    }

    /// The indices of the options that `text` names, by their numbers or by the words of one. `None`
    /// if it is words of the person's own.
    pub fn options_in(&self, text: &str) -> Result<Option<Vec<usize>>> {
        let (text, count) = (text.trim(), self.options.len());
        let numbers: Option<Vec<usize>> =
            text.split(',').map(|it| it.trim().parse().ok()).collect();
        let is_option = |number: &usize| (1..=count).contains(number);
        let by_number = numbers
            .filter(|it| it.iter().all(is_option) && (it.len() == 1 || self.accepts.several));
        let by_words =
            || self.options.iter().position(|it| it.to_lowercase() == text.to_lowercase());
        match by_number
            .map(|it| it.iter().map(|number| number - 1).collect())
            .or_else(|| Some(vec![by_words()?]))
        {
            None if text.is_empty() || !self.accepts.text => {
                Err(self.does_not_take(&format!("{text:?}")))
            }
            found => Ok(found),
        }
    }

    /// The error for an answer that does not fit, which leaves the request open.
    pub fn does_not_take(&self, what: &str) -> Error {
        let options = self
            .options
            .iter()
            .zip(1..)
            .map(|(option, number)| format!("{number} is {option:?}. "));
        err!(InvalidInput, "{what} is no answer to request {}", self.id.short()).hint(format!(
            "{}{}",
            String::from_iter(options),
            self.how_to_answer()
        ))
    }
}

impl Decision {
    /// The error for an answer that comes too late.
    pub fn is_stale(&self) -> Error {
        err!(UnknownMessage, "request {} is no longer open", self.request.short())
            .hint("nothing was answered; `amp approvals` lists what waits now")
    }

    /// The person's `words`, as a model may be shown them.
    pub fn for_a_model(&self, words: &str) -> String {
        self.source.as_ref().map_or(words.into(), |source| source.wrap(words, ' '))
    }

    /// For the record, such as `approved by the person at the command line`.
    pub fn summary(&self) -> String {
        format!("{} by {}", self.answer.past_tense(), self.by)
    }
}

impl Answer {
    pub fn past_tense(&self) -> &'static str {
        match self {
            Self::Approve => "approved",
            Self::Deny(_) => "denied",
            Self::Text(_) | Self::Keys(_) => "answered",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_named_by_its_number_or_its_words_and_other_text_only_where_it_is_taken() {
        let mut request = Request {
            id: MessageId::random(),
            agent: "coder".parse().unwrap(),
            kind: RequestKind::Question,
            text: "Which?".into(),
            options: vec!["Red".into(), "Blue".into()],
            accepts: Accepts::default(),
            asked_at: Timestamp(0),
            host: None,
            deadline: None,
        };
        assert_eq!(request.options_in(" 2"), Ok(Some(vec![1])));
        assert_eq!(request.options_in("red"), Ok(Some(vec![0])));
        for text in ["0", "3", "1,2", "Re", ""] {
            assert!(request.options_in(text).is_err(), "{text}");
        }
        request.accepts = Accepts { text: true, several: true, ..Accepts::default() };
        assert_eq!(request.options_in("2, 1"), Ok(Some(vec![1, 0])));
        assert_eq!(request.options_in("8080"), Ok(None));
        assert!(request.options_in(" ").is_err());
    }
}

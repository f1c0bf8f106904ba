//! What an open dialog asks of the person, and what their answer comes to.

use amp_mesh_protocol::{
    Accepts, Answer, Decision, Error, Name, Request, RequestKind, Result, Timestamp, err, limits,
    reveal,
};
use amp_mesh_providers::{AskedQuestion, Choice, Entry, Key, Reply};

use super::Open;

/// A longer text would not fit into a frame once it is escaped, and nobody would read it.
const TEXT_BYTES: usize = limits::BODY_BYTES / 8;

/// A terminal cuts a longer line short.
const TYPED_BYTES: usize = 1000;

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// This is the answer to one question, and the ask has another.
    Part(Vec<String>),
    /// The hook that waits gets this.
    Reply(Reply),
    /// The highlight goes to the choice with this index. Any words are typed there, and Enter follows.
    Select(usize, Option<String>),
    /// This is typed at the cursor, and Enter follows if the program still waits.
    Type(String),
    Press(Vec<Key>),
}

impl Open {
    fn question(&self) -> Option<&AskedQuestion> {
        self.direct()?.ask.questions.get(self.answers.len())
    }

    pub(crate) fn request(&self, agent: &Name, asked_at: Timestamp) -> Request {
        // What a waiting hook asks need not be what is in front on the screen, where keys would go.
        let with_keys = Accepts { keys: self.direct().is_none(), ..Accepts::default() };
        let dialog = &self.dialog;
        let (kind, text, options, mut accepts) = match (self.question(), &self.asked) {
            (Some(AskedQuestion { text, options, several }), _) => {
                let accepts = Accepts { deny: true, text: true, several: *several, ..with_keys };
                (RequestKind::Question, text.clone(), options.clone(), accepts)
            }
            (None, Some(asked)) if asked.is_waiting => {
                let accepts = Accepts { approve: true, deny: true, ..with_keys };
                (
                    RequestKind::Permission,
                    asked.ask.text.clone(),
                    vec!["Yes".into(), "No".into()],
                    accepts,
                )
            }
            (None, asked) => {
                // The keys answer what is on the screen, so that is shown even if the hook has told more.
                let whole =
                    asked.as_ref().map(|it| &it.ask.text).filter(|it| !dialog.text.contains(*it));
                let text = whole.map_or(dialog.text.clone(), |it| {
                    format!("{it}\n\nIts screen shows:\n{}", dialog.text)
                });
                let options =
                    dialog.choices.iter().filter(|it| !it.takes_words).map(|it| it.label.clone());
                let accepts = Accepts {
                    approve: dialog.approval().is_some(),
                    deny: dialog.denial().is_some() || matches!(dialog.entry, Entry::Menu(_)),
                    text: dialog.entry == Entry::Line || dialog.own_words().is_some(),
                    ..with_keys
                };
                (dialog.kind, text, options.collect(), accepts)
            }
        };
        let (mut text, mut options) =
            (reveal(&text), Vec::from_iter(options.iter().map(|it| reveal(it).replace('\n', " "))));
        if text.len() > TEXT_BYTES {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            text += "\n… This is too long to show whole, so it can be approved only at the agent's pane.";
            (options, accepts) = (Vec::new(), Accepts { deny: accepts.deny, ..Accepts::default() });
        }
        Request {
            id: self.id(),
            agent: agent.clone().into(),
            kind,
            text,
            options,
            accepts,
            asked_at,
            host: None,
            deadline: None,
        }
    }

    /// `request` is the one that this dialog makes.
    pub(crate) fn step(&self, request: &Request, decision: &Decision) -> Result<Step> {
        let (accepts, dialog) = (request.accepts, &self.dialog);
        let chosen = match &decision.answer {
            Answer::Approve if !accepts.approve => return Err(request.does_not_take("an approval")),
            Answer::Deny(_) if !accepts.deny => return Err(request.does_not_take("a denial")),
            Answer::Keys(_) if !accepts.keys => return Err(request.does_not_take("a key")),
            Answer::Keys(names) if decision.source.is_some() && spell_words(names) => {
                return Err(not_the_persons());
            }
            Answer::Keys(names) => return keys_called(names).map(Step::Press),
            Answer::Text(text) => request.options_in(text)?,
            Answer::Approve | Answer::Deny(_) => None,
        };
        if self.direct().is_some() {
            return Ok(self.direct_step(decision, chosen));
        }
        let offered =
            Vec::from_iter((0..dialog.choices.len()).filter(|it| !dialog.choices[*it].takes_words));
        let index = match (&decision.answer, chosen.as_deref()) {
            (_, Some(&[chosen, ..])) => offered.get(chosen).copied(),
            // A program may take any text that begins with `y` for a yes.
            (Answer::Text(words), _)
                if dialog.entry == Entry::Line && dialog.approval().is_some() =>
            {
                let is_it = |it: &Choice| it.typed.eq_ignore_ascii_case(words.trim());
                let found = dialog.choices.iter().position(is_it);
                Some(found.ok_or_else(|| request.does_not_take(&format!("{words:?}")))?)
            }
            (Answer::Text(words), _) => {
                let words = typable(words, decision, dialog.kind)?;
                return Ok(dialog
                    .own_words()
                    .map_or(Step::Type(words.clone()), |it| Step::Select(it, Some(words))));
            }
            (Answer::Approve, _) => dialog.approval(),
            _ => dialog.denial(),
        };
        Ok(match (index, dialog.entry) {
            (Some(index), Entry::Menu(_)) => Step::Select(index, None),
            (Some(index), _) => Step::Type(dialog.choices[index].typed.clone()),
            // Esc closes a menu that has no option which says no.
            (None, _) => Step::Press(Vec::from_iter(Key::called("Escape"))),
        })
    }

    fn direct_step(&self, decision: &Decision, chosen: Option<Vec<usize>>) -> Step {
        let denial = |reason: &str| {
            let reason = if reason.trim().is_empty() {
                "Do not try it another way.".into()
            } else {
                decision.for_a_model(reason.trim())
            };
            Step::Reply(Reply {
                reason: format!("The person denied it. {reason}"),
                ..Reply::default()
            })
        };
        let answer = match (&decision.answer, self.question(), chosen.as_deref()) {
            (Answer::Deny(reason), ..) => return denial(reason),
            (_, None, Some([1])) => return denial(""),
            (_, None, _) => return Step::Reply(Reply { allowed: true, ..Reply::default() }),
            (_, Some(question), Some(chosen)) => {
                chosen.iter().map(|it| question.options[*it].clone()).collect()
            }
            (Answer::Text(words), ..) => vec![decision.for_a_model(words.trim())],
            _ => Vec::new(),
        };
        match self.direct().is_some_and(|it| it.ask.questions.len() > self.answers.len() + 1) {
            true => Step::Part(answer),
            false => Step::Reply(Reply {
                allowed: true,
                answers: [&self.answers[..], &[answer]].concat(),
                ..Reply::default()
            }),
        }
    }
}

/// A control character would be a key of its own, which could reach whatever comes next.
fn typable(words: &str, decision: &Decision, kind: RequestKind) -> Result<String> {
    // Outside a model's question, the words go to a program that cannot tell whose they are.
    if decision.source.is_some() && kind != RequestKind::Question {
        return Err(not_the_persons());
    }
    let words = decision.for_a_model(words.trim());
    match words.contains(char::is_control) || words.len() > TYPED_BYTES {
        true => Err(err!(InvalidInput, "this dialog takes one line of up to {TYPED_BYTES} bytes")
            .hint("shorten the answer, and send the rest as a message")),
        false => Ok(words),
    }
}

fn not_the_persons() -> Error {
    err!(NotAllowed, "only the person's own words can be typed into this dialog")
        .hint("choose an option, or use `amp answer`")
}

fn spell_words(keys: &[String]) -> bool {
    keys.iter().filter(|it| it.chars().count() == 1).count() > 1
}

fn keys_called(names: &[String]) -> Result<Vec<Key>> {
    let key = |name: &String| {
        Key::called(name).ok_or_else(|| {
            err!(InvalidInput, "{name:?} is no key").hint(
                "give one character, or a name such as Enter, Escape, Tab, Space, Up, Down or C-c",
            )
        })
    };
    let keys: Vec<Key> = names.iter().map(key).collect::<Result<_>>()?;
    let closes =
        |key: &Key| ["Enter", "Escape"].iter().any(|it| Key::called(it).as_ref() == Some(key));
    match keys.split_last() {
        Some((_, before)) if !before.iter().any(closes) => Ok(keys),
        _ => Err(err!(
            InvalidInput,
            "give some keys, of which only the last may be Enter or Escape"
        )
        .hint("a key after those could reach the next dialog, which gets a request of its own")),
    }
}

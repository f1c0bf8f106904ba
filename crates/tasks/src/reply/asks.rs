//! Which mail is owed an agent's last answer, and how that is sent.

use amp_mesh_mailbox::store::Quota;
use amp_mesh_mailbox::{Draft, Outcome, Transaction};
use amp_mesh_protocol::{
    Content, Envelope, Kind, MessageId, Name, Origin, Party, PublicKey, Timestamp, limits, marks,
};
use serde::{Deserialize, Serialize};

use super::NAME;
use crate::task::{Side, Task, books, has_question, meaning, questions};

/// The extension of a message whose sender is waiting for the reply.
const AWAITED: &str = "awaited";

/// An answer is never refused for a full outbox, though the rate holds it like any other mail.
const NO_QUOTA: Quota = Quota { messages: u64::MAX, bytes: u64::MAX };

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Mark {
    /// The sender's other messages that this reply also answers.
    also: Vec<MessageId>,
    more: bool,
}

/// A message that is owed an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ask {
    pub id: MessageId,
    pub from: Party,
    pub thread: MessageId,
    pub shown_at: Timestamp,
    pub is_reply: bool,
    pub audience: Audience,
    /// Its sender must be told if there is no answer.
    pub insists: bool,
}

/// Who may read an answer to a message. No answer goes to two audiences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Audience {
    ThisHost,
    Host(Name),
    /// One conversation of a gateway.
    Thread(PublicKey, MessageId),
}

impl Audience {
    pub fn of(mail: &Envelope) -> Self {
        match mail.author().host {
            _ if mail.origin == Origin::External => Self::Thread(mail.from.key, mail.thread),
            Some(host) => Self::Host(host),
            None => Self::ThisHost,
        }
    }
}

/// Marks a message whose sender will wait for the reply.
pub fn insist(mut draft: Draft) -> Draft {
    draft.extensions.insert(AWAITED.into(), marks::encode(&true));
    draft
}

/// Whether `mail` is a reply that amp made from an agent's last answer.
pub fn is_automatic(mail: &Envelope) -> bool {
    mail.extensions.contains_key(NAME)
}

/// Whether `mail` is an automatic reply whose author still waits for a colleague or a job.
pub fn has_more(mail: &Envelope) -> bool {
    mail.mark::<Mark>(NAME).is_some_and(|mark| mark.more)
}

/// Whether `mail` says that it answers message `id`.
pub fn answers(mail: &Envelope, id: MessageId) -> bool {
    mail.reply_to == Some(id) || mail.mark::<Mark>(NAME).is_some_and(|mark| mark.also.contains(&id))
}

/// Whether the agent's last answer goes to the sender of `mail`, if the agent does not reply itself.
pub fn expects_answer(store: &Transaction, mail: &Envelope) -> bool {
    let is_published = mail.from.address.name.is_team()
        && mail.content.subject.as_ref().is_some_and(|subject| subject.starts_with('#'));
    if mail.origin == Origin::System
        || mail.from.key == mail.to.key
        || mail.source().is_some_and(|source| source.one_way)
        || meaning(mail).is_some()
        || is_automatic(mail)
        || is_published
    {
        return false;
    }
    if mail.quiet || mail.extensions.contains_key(AWAITED) {
        return mail.extensions.contains_key(AWAITED);
    }
    // A model may copy `reply_to` from a header that has nothing to do with this recipient.
    let is_ours = |id: &MessageId| store.summary(*id).is_ok_and(|it| it.from.key == mail.to.key);
    let Some(answered) = mail.reply_to.filter(is_ours) else { return true };
    // A reply needs no answer, unless it may be asking for something itself.
    let is_from_a_person = mail.depth() == Some(0);
    let is_from_our_worker = books::find(store, answered).is_ok_and(|task| task.is_some());
    let follows_up = store.summary(mail.thread).is_ok_and(|first| first.from.key == mail.from.key);
    is_from_a_person || is_from_our_worker || follows_up || has_question(&mail.content.body)
}

impl Ask {
    pub(super) fn of(mail: &Envelope, shown_at: Timestamp) -> Self {
        Self {
            id: mail.id,
            from: mail.from.clone(),
            thread: mail.thread,
            shown_at,
            is_reply: mail.reply_to.is_some(),
            audience: Audience::of(mail),
            insists: mail.extensions.contains_key(AWAITED) || has_question(&mail.content.body),
        }
    }

    /// Whether the message came through a gateway, where only a reply in its thread finds its
    /// author.
    pub(super) fn is_external(&self) -> bool {
        matches!(self.audience, Audience::Thread(..))
    }

    /// Whether the author is neither the person nor an agent of this host.
    pub(super) fn is_outsider(&self) -> bool {
        self.audience != Audience::ThisHost
    }

    pub(super) fn is_about(&self, task: &Task) -> bool {
        self.from.key == task.caller.key || self.thread == task.id
    }

    /// Whether one reply serves for both.
    fn goes_with(&self, other: &Self) -> bool {
        // A gateway and a team's mailbox each speak for many.
        let speaks_for_many = self.is_external() || self.from.address.name.is_team();
        self.from.key == other.from.key && (!speaks_for_many || self.thread == other.thread)
    }

    fn reply(&self, content: Content) -> Draft {
        let draft = Draft::new(self.from.address.clone(), content);
        Draft { reply_to: Some(self.id), thread: Some(self.thread), ..draft }
    }
}

/// Sends `answer` once to each sender. `has_more` says whether another answer may follow. If the
/// answer `is_question` and goes to the caller of a task, that task waits for the caller's reply.
pub(super) fn answer(
    store: &mut Transaction,
    mut asks: Vec<Ask>,
    answer: &str,
    is_question: bool,
    has_more: impl Fn(&Ask) -> bool,
) -> Outcome<()> {
    let body = &answer[..answer.floor_char_boundary(limits::BODY_BYTES)];
    while let Some(latest) = asks.pop() {
        let also = asks.extract_if(.., |ask| ask.goes_with(&latest)).map(|ask| ask.id).collect();
        let mut draft = latest.reply(Content { kind: Kind::response(), ..Content::text(body) });
        draft.content.validate()?;
        let mark = Mark { also, more: has_more(&latest) };
        draft.extensions.insert(NAME.into(), marks::encode(&mark));
        let (id, _) = store.send(draft, &latest.from, NO_QUOTA)?;
        if is_question && Side::Worker.all_open(store)?.iter().any(|task| latest.is_about(task)) {
            questions::on_wrote(store, id)?;
        }
    }
    Ok(())
}

/// Tells those who would go on waiting that there is no answer. `cause` follows the agent's name.
pub(super) fn decline(store: &mut Transaction, asks: Vec<Ask>, cause: &str) -> Outcome<()> {
    for ask in asks.into_iter().filter(|ask| ask.insists) {
        let (name, id) = (&store.party().address, ask.id.short());
        let text = format!("There is no answer to {id}: {name} {cause}.");
        let draft = ask.reply(Content { kind: Kind::status(), ..Content::text(text) });
        store.post(Draft { from_amp: true, ..draft }, &ask.from)?;
    }
    Ok(())
}

//! Follows an agent's turns, so as to know whom each of its answers is for.

use std::mem::take;

use amp_mesh_mailbox::store::{Outcome, Transaction};
use amp_mesh_protocol::{Envelope, MessageId, Nonce, Origin, PublicKey, Status, Timestamp};
use serde::{Deserialize, Serialize};

use super::asks::{self, Ask, Audience, expects_answer};
use crate::book::Book;
use crate::task::{Meaning, Task, meaning, questions, stall};

const CONVERSATION: Book<Conversation> = Book::named("reply/conversation");
const ONLY: MessageId = MessageId([0; 16]);

/// Of each list. The oldest entries make way.
const KEPT: usize = 256;

/// What the agent's hooks have reported, or its screen has shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEvent {
    Launched,
    /// It has the text of these claims. Without any, the person has typed it.
    Prompt {
        at: Timestamp,
        claims: Vec<Nonce>,
    },
    /// The CLI has begun a turn by itself, as it does when a background job ends.
    Notice {
        at: Timestamp,
    },
    End(TurnEnd),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnEnd {
    pub at: Timestamp,
    pub answer: Option<String>,
    /// Why the model could not be asked.
    pub error: Option<String>,
    /// The ids of the jobs that go on in the background, if the CLI has said.
    pub background: Option<Vec<String>>,
    /// Somebody has cut it short, as with Esc.
    pub interrupted: bool,
}

/// Only a mailbox whose agent has hooks keeps one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    /// The caller's name for the latest event that has been followed.
    pub cursor: String,
    /// What ended the latest turn, until the next begins.
    pub error: Option<String>,
    pub background: Vec<String>,
    /// Mail began the latest turn, or the work that it went on with.
    pub by_mail: bool,
    /// The latest turn ended with an answer, so what the screen shows after that is no API error.
    pub has_answered: bool,
    pub was_interrupted: bool,
    /// The person has typed a prompt in that turn, and perhaps its first.
    by_person: bool,
    began_by_person: bool,
    began_by_notice: bool,
    /// When the running turn began.
    began_at: Option<Timestamp>,
    /// Mail that is not yet known to be part of a turn.
    shown: Vec<Shown>,
    /// What the agent has sent since its last answer.
    wrote: Vec<Wrote>,
    /// What the next answer is for.
    asks: Vec<Ask>,
    /// What the last answer was for, in case a hook of the user's makes the model go on.
    answered: Vec<Ask>,
    /// Whom it concerns if the CLI next tells of a job that is no longer on its list.
    next_notice_for: Vec<Ask>,
    last_answer: Option<MessageId>,
    follow_ups: Vec<FollowUp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Shown {
    id: MessageId,
    at: Timestamp,
    claim: Option<Nonce>,
    /// A hook has named its claim.
    prompted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Wrote {
    id: MessageId,
    at: Timestamp,
    to: PublicKey,
    reply_to: Option<MessageId>,
    kind: Writing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Writing {
    Message,
    Quiet,
    Order,
    Report,
}

/// What the agent says after `trigger` is also for `ask`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FollowUp {
    ask: Ask,
    trigger: Trigger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Trigger {
    /// Each reply to this message or task. Until the last, any message from `colleague` counts.
    Reply { to: MessageId, colleague: Option<PublicKey>, is_awaited: bool },
    /// The end of this background job.
    Job(String),
}

impl Conversation {
    pub fn load(store: &Transaction) -> Outcome<Option<Self>> {
        CONVERSATION.get(store, ONLY)
    }

    pub fn save(mut self, store: &mut Transaction) -> Outcome<()> {
        fn bound<T>(list: &mut Vec<T>) {
            list.drain(..list.len().saturating_sub(KEPT));
        }
        // A long turn may fetch any number of messages, and the one that began it must stay.
        let mut excess = self.shown.len().saturating_sub(KEPT);
        self.shown.retain(|shown| {
            let makes_way = excess > 0 && shown.claim.is_none();
            excess -= usize::from(makes_way);
            !makes_way
        });
        bound(&mut self.shown);
        bound(&mut self.wrote);
        bound(&mut self.asks);
        bound(&mut self.follow_ups);
        CONVERSATION.put(store, ONLY, &self)
    }

    /// Whether a turn has ended and left somebody without an answer.
    pub fn owes_answer(&self) -> bool {
        self.began_at.is_none() && !self.asks.is_empty()
    }

    /// Tells those who asked a question that no answer will come. `cause` follows the agent's name.
    pub fn decline(&mut self, store: &mut Transaction, cause: &str) -> Outcome<()> {
        self.by_mail = false;
        asks::decline(store, take(&mut self.asks), cause)
    }

    /// The model never took their mail in, so all of them are told.
    pub fn fail(&mut self, store: &mut Transaction, cause: &str) -> Outcome<()> {
        self.asks.iter_mut().for_each(|ask| ask.insists = true);
        self.decline(store, cause)
    }

    /// The CLI has refused the prompt that had this mail, so no turn has come of it.
    pub(crate) fn forget(store: &mut Transaction, ids: &[MessageId]) -> Outcome<()> {
        let Some(mut this) = Self::load(store)? else { return Ok(()) };
        this.shown.retain(|shown| !ids.contains(&shown.id));
        this.asks.retain(|ask| !ids.contains(&ask.id));
        this.save(store)
    }

    pub(super) fn on_shown(
        store: &mut Transaction,
        ids: &[MessageId],
        claim: Option<Nonce>,
    ) -> Outcome<()> {
        let Some(mut this) = Self::load(store)? else { return Ok(()) };
        let at = store.now();
        this.shown.retain(|earlier| !ids.contains(&earlier.id));
        this.shown.extend(ids.iter().map(|&id| Shown { id, at, claim, prompted: false }));
        this.save(store)
    }

    pub(super) fn on_wrote(store: &mut Transaction, id: MessageId) -> Outcome<()> {
        let Some(mut this) = Self::load(store)? else { return Ok(()) };
        if this.shown.is_empty() && this.asks.is_empty() && this.follow_ups.is_empty() {
            return Ok(());
        }
        let mail = store.envelope(id)?;
        let kind = match meaning(&mail) {
            Some(Meaning::Order(_)) => Writing::Order,
            Some(_) => Writing::Report,
            None if mail.quiet => Writing::Quiet,
            None => Writing::Message,
        };
        this.wrote.push(Wrote {
            id,
            at: store.now(),
            to: mail.to.key,
            reply_to: mail.reply_to,
            kind,
        });
        this.save(store)
    }

    pub fn follow(&mut self, store: &mut Transaction, event: TurnEvent) -> Outcome<()> {
        match event {
            TurnEvent::Launched => {
                (self.error, self.background, self.began_at) = (None, Vec::new(), None);
                // The jobs have ended with the program that ran them.
                self.follow_ups.retain(|it| !matches!(it.trigger, Trigger::Job(_)));
                self.next_notice_for.clear();
                Ok(())
            }
            TurnEvent::Prompt { at, claims } => self.on_prompt(store, at, &claims),
            TurnEvent::Notice { at } => {
                if self.began_at.is_none() {
                    self.begin_turn(at, false);
                    self.began_by_notice = true;
                }
                Ok(())
            }
            TurnEvent::End(end) => self.on_end(store, end),
        }
    }

    fn begin_turn(&mut self, at: Timestamp, by_person: bool) {
        (self.began_at, self.error, self.has_answered) = (Some(at), None, false);
        (self.by_person, self.began_by_person) = (by_person, by_person);
        (self.began_by_notice, self.was_interrupted) = (false, false);
    }

    fn on_prompt(
        &mut self,
        store: &mut Transaction,
        at: Timestamp,
        claims: &[Nonce],
    ) -> Outcome<()> {
        if self.began_at.is_none() {
            // After an error the work is taken up again. Otherwise this turn is about something else.
            if self.error.is_none() {
                self.decline(store, "ended its turn without one")?;
            }
            self.begin_turn(at, claims.is_empty());
            self.answered.clear();
        }
        for shown in &mut self.shown {
            shown.prompted |= shown.claim.is_some_and(|claim| claims.contains(&claim));
        }
        self.by_mail |= !claims.is_empty();
        self.by_person |= claims.is_empty();
        if claims.is_empty() { questions::on_person_spoke(store) } else { Ok(()) }
    }

    fn on_end(&mut self, store: &mut Transaction, end: TurnEnd) -> Outcome<()> {
        let TurnEnd { at, answer, error, background, interrupted } = end;
        let answer = answer.filter(|answer| error.is_none() && !answer.trim().is_empty());
        let digest = answer.as_ref().map(MessageId::derived);
        // A hook of the user's own has made the model go on after its answer.
        if self.began_at.is_none() && digest.is_some() && digest != self.last_answer {
            take(&mut self.answered).into_iter().for_each(|ask| self.add(ask));
        }
        self.take_shown(store, at);
        let jobs = background.unwrap_or_else(|| self.background.clone());
        let ended_for = self.follow_jobs(&jobs);
        self.keep_the_persons_words_private(store)?;
        let new_jobs = jobs.iter().filter(|job| !self.background.contains(job)).cloned().collect();
        let unanswered = self.follow_writing(at, new_jobs);
        (self.began_at, self.error, self.has_answered) = (None, error, answer.is_some());
        (self.background, self.was_interrupted) = (jobs, interrupted);

        let Some(answer) = answer else {
            (self.asks, self.next_notice_for) = (unanswered, ended_for.unwrap_or_default());
            return Ok(());
        };
        let asks = take(&mut self.asks);
        if !self.began_by_person {
            let is_about = |task: &Task| asks.is_empty() || asks.iter().any(|it| it.is_about(task));
            stall::on_answer(store, &answer, at, is_about)?;
        }
        // A job that was over before the turn's end was never on the list.
        self.next_notice_for = ended_for.unwrap_or_else(|| asks.clone());
        (self.answered, self.last_answer) = (asks, digest);
        let is_awaited = |ask: &Ask| {
            self.follow_ups.iter().any(|it| it.ask.id == ask.id && it.trigger.is_awaited())
        };
        asks::answer(store, unanswered, answer.trim(), is_awaited)
    }

    /// Adds those whom the answer concerns because their job has ended. If a job has ended of which
    /// the CLI has yet to tell, returns whom that job was for.
    fn follow_jobs(&mut self, jobs: &[String]) -> Option<Vec<Ask>> {
        let has_ended =
            |it: &mut FollowUp| matches!(&it.trigger, Trigger::Job(job) if !jobs.contains(job));
        let ended = Vec::from_iter(self.follow_ups.extract_if(.., has_ended).map(|it| it.ask));
        let any_ended = self.background.iter().any(|job| !jobs.contains(job));
        let was_notice = take(&mut self.began_by_notice);
        let asks = match (was_notice, any_ended) {
            (true, true) => ended.clone(),
            (true, false) => take(&mut self.next_notice_for),
            _ if self.by_person => Vec::new(),
            // The CLI may have told of it in the midst of a turn that was for somebody else.
            _ => ended.iter().filter(|ask| !ask.is_outsider).cloned().collect(),
        };
        asks.into_iter().for_each(|ask| self.add(ask));
        (any_ended && !was_notice).then_some(ended)
    }

    /// A turn that the person has begun at the pane is theirs alone. One into which they have only
    /// put a word still answers this host's agents.
    fn keep_the_persons_words_private(&mut self, store: &mut Transaction) -> Outcome<()> {
        let (by_person, began_by_person) = (self.by_person, self.began_by_person);
        let is_left_out = |ask: &mut Ask| {
            (by_person && ask.is_outsider) || (began_by_person && !ask.from.address.name.is_me())
        };
        let mut left_out = Vec::from_iter(self.asks.extract_if(.., is_left_out));
        left_out.retain(|ask| !self.wrote.iter().any(|it| it.replies_to(ask)));
        asks::decline(store, left_out, "was talking with the person at its pane")
    }

    /// Notes what the turn that ends `at` has set going, and returns the asks that it has not
    /// replied to.
    fn follow_writing(&mut self, at: Timestamp, new_jobs: Vec<String>) -> Vec<Ask> {
        let wrote = Vec::from_iter(self.wrote.extract_if(.., |it| it.at <= at));
        for ask in &self.asks {
            let triggers = wrote.iter().filter_map(|it| it.trigger_for(ask));
            let triggers = triggers.chain(new_jobs.iter().cloned().map(Trigger::Job));
            self.follow_ups.extend(triggers.map(|trigger| FollowUp { ask: ask.clone(), trigger }));
        }
        let is_unanswered = |ask: &&Ask| !wrote.iter().any(|it| it.replies_to(ask));
        self.asks.iter().filter(is_unanswered).cloned().collect()
    }

    fn add(&mut self, ask: Ask) {
        if self.asks.iter().all(|known| known.id != ask.id) {
            self.asks.push(ask);
        }
    }

    /// Adds what the mail of the turn that ends `at` asks for.
    fn take_shown(&mut self, store: &Transaction, at: Timestamp) {
        for shown in take(&mut self.shown) {
            let (Ok(summary), Ok(mail)) = (store.summary(shown.id), store.envelope(shown.id))
            else {
                continue;
            };
            let is_fetched = shown.claim.is_none();
            let was_in_turn = match summary.status {
                _ if shown.at > at => None,
                Status::Stored => shown.prompted.then_some(true),
                Status::Uncertain => Some(shown.prompted),
                Status::Delivered(_) => {
                    Some(!is_fetched || self.began_at.is_some_and(|began| began <= shown.at))
                }
                _ => Some(false),
            };
            match was_in_turn {
                None => self.shown.push(shown),
                Some(false) => {}
                Some(true) => {
                    self.follow_up(&mail);
                    // An outsider whose mail the model has only come across is not sent what it
                    // tells others.
                    let is_chance = is_fetched && Audience::of(&mail) != Audience::ThisHost;
                    if expects_answer(store, &mail) && !is_chance {
                        self.add(Ask::of(&mail, shown.at));
                    }
                }
            }
        }
    }

    fn follow_up(&mut self, mail: &Envelope) {
        let is_unnamed = mail.reply_to.is_none() && mail.origin == Origin::Agent && !mail.quiet;
        let mut asks = Vec::new();
        for FollowUp { ask, trigger } in &mut self.follow_ups {
            if let Trigger::Reply { to, colleague, is_awaited } = trigger
                && (mail.reply_to == Some(*to) || (is_unnamed && *colleague == Some(mail.from.key)))
                && !(mail.quiet && mail.origin == Origin::System)
            {
                // A remark on a task, such as that it still waits, is not its result.
                let is_remark = meaning(mail) == Some(Meaning::Remark);
                if !asks::has_more(mail) && !is_remark {
                    (*colleague, *is_awaited) = (None, false);
                }
                asks.push(ask.clone());
            }
        }
        asks.into_iter().for_each(|ask| self.add(ask));
    }
}

impl Trigger {
    fn is_awaited(&self) -> bool {
        !matches!(self, Self::Reply { is_awaited: false, .. })
    }
}

impl Wrote {
    fn replies_to(&self, ask: &Ask) -> bool {
        let is_meant = match (self.kind, self.reply_to) {
            (Writing::Order | Writing::Quiet, _) => false,
            // The answer to a worker's question needs no more than the task's result.
            (Writing::Report, _) => ask.is_reply,
            (Writing::Message, Some(id)) => id == ask.id,
            (Writing::Message, None) => !ask.is_external && ask.shown_at <= self.at,
        };
        is_meant && self.to == ask.from.key
    }

    /// If it has put something to a colleague on the way to answering `ask`.
    fn trigger_for(&self, ask: &Ask) -> Option<Trigger> {
        let colleague = match self.kind {
            // Otherwise three agents who ask each other could pass their answers round for ever.
            _ if self.at < ask.shown_at => return None,
            Writing::Order => None,
            Writing::Message if self.to != ask.from.key => {
                self.reply_to.is_none().then_some(self.to)
            }
            _ => return None,
        };
        Some(Trigger::Reply { to: self.id, colleague, is_awaited: true })
    }
}

//! The signed extension that makes a message a matter for a team, and what every mailbox does about it.

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::{Event, Outcome, Pattern, Transaction};
use amp_mesh_protocol::{
    Error, ErrorCode, IdPrefix, MessageId, Name, Party, PublicKey, Status, marks,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::job::Recipe;
use super::{board, desk, notes, pipeline, reservation, role, schedule, topic, watch};

pub(super) const NAME: &str = "team";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mark {
    /// Text that goes with it is the body.
    Request(Request),
    /// The body is the JSON of a result.
    Answer,
    /// On the order of a task.
    Commission(Commission),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Query(Query),
    /// A task between the asker and the team, once all of the asker's earlier mail has been seen.
    Verdict(MessageId),
    Publish(topic::Publish),
    Subscribe(topic::Subscribe),
    Watch(watch::Wish),
    Claim(board::Claim),
    Depend(board::Depend),
    Enrol(role::Enrol),
    /// Closes the circuit breaker of this name.
    Reset(String),
    Reserve(reservation::Reserve),
    Note(notes::Write),
    Forget(notes::Find),
    Search(notes::Search),
    Schedule(schedule::Change),
    Declare(Declaration),
}

/// Changes nothing, so on the team's own host it needs no mail.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// The id of one of the team's tasks.
    Task(IdPrefix),
    Board,
    Holdups(MessageId),
    Topics,
    Roles,
    Breakers,
    Reservations,
    Note(notes::Find),
    Schedules,
    Progress(MessageId),
    /// What a run was given.
    Invocation(MessageId),
}

/// How a team is to get a task done.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Commission {
    Board(board::Posting),
    Role(Name),
    Profile(Recipe),
    Run(Box<pipeline::Invocation>),
}

/// All that one team file says. It replaces what that file said before.
#[derive(Debug, Serialize, Deserialize)]
pub struct Declaration {
    pub source: String,
    pub members: Vec<(PublicKey, Vec<Name>)>,
    pub subscriptions: Vec<(Name, PublicKey)>,
    pub flows: Vec<schedule::Flow>,
}

impl Commission {
    /// For the order of a task whose worker is a team's mailbox.
    pub fn attach_to(self, order: Draft) -> Draft {
        Mark::Commission(self).put_on(order)
    }
}

impl Mark {
    pub(super) fn put_on(&self, mut draft: Draft) -> Draft {
        draft.extensions.insert(NAME.into(), marks::encode(self));
        draft
    }
}

/// So that the asker needs no entry to find it by.
pub(super) fn answer_to(request: MessageId) -> MessageId {
    MessageId::derived(&("answer", request))
}

/// From a process to a mailbox of its host.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Call {
    /// Waits for the answer to a request that this mailbox has sent.
    Answer(MessageId),
    Query(Party, Query),
}

pub(crate) struct Rules;

impl Pattern for Rules {
    fn name(&self) -> &'static str {
        NAME
    }

    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()> {
        match event {
            Event::Received(mail, _) if matches!(mail.mark(NAME), Some(Mark::Answer)) => {
                store.fetched(mail.id).map(drop)
            }
            &Event::Prune(before) => pipeline::prune(store, before),
            _ => Ok(()),
        }
    }

    fn answer(&self, store: &mut Transaction, call: &Value) -> Outcome<Option<Value>> {
        let call = Call::deserialize(call).map_err(|cause| {
            Error::new(ErrorCode::Unsupported, format!("not a request about a team: {cause}"))
        })?;
        match call {
            Call::Query(asker, query) => desk::look_up(store, &asker, query).map(Some),
            Call::Answer(id) => await_answer(store, id),
        }
    }
}

fn await_answer(store: &Transaction, id: MessageId) -> Outcome<Option<Value>> {
    let request = store.summary(id)?;
    if let Ok(answer) = store.envelope(answer_to(id))
        && answer.from.key == request.to.key
    {
        let result: Result<Value, Error> = serde_json::from_str(&answer.content.body)
            .map_err(|_| Error::new(ErrorCode::Malformed, "the team's answer makes no sense"))?;
        return Ok(Some(json!(result?)));
    }
    match request.status {
        Status::Queued | Status::Stored | Status::Delivered(_) => Ok(None),
        end => {
            let message = format!("the request to {} is {end}", request.to.address);
            Err(Error::new(ErrorCode::HostAbsent, message)
                .hint("`amp doctor` looks for the cause")
                .into())
        }
    }
}

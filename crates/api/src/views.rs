//! The JSON of the HTTP API. The commands print the same keys, and scripts rely on them.

use std::time::{Duration, SystemTime};

use amp_mesh_mailbox::Summary;
use amp_mesh_monitor::Event;
use amp_mesh_monitor::trace::{Reason, Step, Trace};
use amp_mesh_protocol::{
    Accepts, Address, AgentState, Evidence, Failure, Kind, MessageId, Name, Origin, Priority,
    RequestKind, Source, Status, Timestamp,
};
use amp_mesh_sidecar::agent::Workplace;
use amp_mesh_tasks::task::{self, Cause, State, WaitingFor};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

pub fn moment(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or(jiff::Timestamp::MAX)
}

/// Always with milliseconds, so that times sort as text.
pub fn utc(time: Timestamp) -> String {
    format!("{:.3}", moment(time))
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Agent {
    /// `name`, or `name@host`
    #[schema(value_type = String)]
    pub address: Address,
    /// starting, idle, draft, busy, blocked, limited, exited, unknown or stopped
    #[schema(value_type = String)]
    pub state: AgentState,
    /// What decided the state
    pub rule: String,
    /// The messages that wait for it
    pub pending: u64,
    pub provider: Option<String>,
    #[schema(value_type = Option<String>)]
    pub project: Option<Name>,
    pub directory: Option<String>,
    pub branch: Option<String>,
    /// The agent that spawned it
    #[schema(value_type = Option<String>)]
    pub parent: Option<Address>,
    /// Its host does not answer, so this is what was last known
    pub stale: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Message {
    #[schema(value_type = String)]
    id: MessageId,
    #[schema(value_type = String)]
    from: Address,
    #[schema(value_type = String)]
    to: Address,
    /// Not the sender, if a team passes it on
    #[schema(value_type = String)]
    author: Address,
    /// queued, stored, delivered, uncertain, expired, withdrawn or failed
    state: &'static str,
    /// What proves a delivery: hook, screen or fetch
    #[schema(value_type = Option<String>)]
    evidence: Option<Evidence>,
    #[schema(value_type = Option<String>)]
    failure: Option<Failure>,
    /// person, agent, system or external
    #[schema(value_type = String)]
    origin: Origin,
    /// Where external mail comes from: service, sender and trust
    #[schema(value_type = Option<Object>)]
    source: Option<Source>,
    #[schema(value_type = String)]
    priority: Priority,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    kind: Kind,
    subject: Option<String>,
    /// The start of the body
    preview: String,
    bytes: usize,
    #[schema(value_type = String)]
    thread: MessageId,
    #[schema(value_type = Option<String>)]
    reply_to: Option<MessageId>,
    sent_at: String,
    due_at: Option<String>,
    expires_at: String,
    updated_at: String,
}

impl From<Summary> for Message {
    fn from(message: Summary) -> Self {
        let (evidence, failure) = match message.status {
            Status::Delivered(evidence) => (Some(evidence), None),
            Status::Failed(failure) => (None, Some(failure)),
            _ => (None, None),
        };
        Self {
            id: message.id,
            from: message.from.address,
            to: message.to.address,
            author: message.author,
            state: message.status.as_str(),
            evidence,
            failure,
            origin: message.origin,
            source: message.source.map(|source| *source),
            priority: message.priority,
            kind: message.kind,
            subject: message.subject,
            preview: message.preview,
            bytes: message.body_bytes,
            thread: message.thread,
            reply_to: message.reply_to,
            sent_at: utc(message.sent_at),
            due_at: message.due_at.map(utc),
            expires_at: utc(message.expires_at),
            updated_at: utc(message.updated_at),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Task {
    #[schema(value_type = String)]
    task: MessageId,
    /// open, running, done, failed or cancelled
    #[schema(value_type = String)]
    state: State,
    /// How it ended
    #[schema(value_type = Option<String>)]
    cause: Option<Cause>,
    /// What keeps an open task from going on: background, answer, permission, api, brake or resume
    #[schema(value_type = Option<String>)]
    waiting_for: Option<WaitingFor>,
    /// Says that in a sentence
    waiting: Option<String>,
    /// What the worker has asked: the `id` of the message to reply to, and its `text`
    #[schema(value_type = Option<Object>)]
    question: Option<task::Question>,
    #[schema(value_type = String)]
    from: Address,
    #[schema(value_type = String)]
    to: Address,
    branch: Option<String>,
    checkout: Option<String>,
    /// The commit that has its work, once it has ended and if it has changed anything
    commit: Option<String>,
}

impl From<&task::Task> for Task {
    fn from(task: &task::Task) -> Self {
        Self {
            task: task.public_id(),
            state: task.state(),
            cause: task.ending.as_ref().map(|ending| ending.cause),
            waiting_for: task.waiting_for(),
            waiting: task.waiting.as_ref().map(|waiting| waiting.detail.clone()),
            question: task.waiting.as_ref().and_then(|waiting| waiting.question.clone()),
            from: task.from().clone(),
            to: task.addressee(),
            branch: task.terms.work.branch.clone(),
            checkout: task.terms.work.checkout.clone(),
            commit: task
                .terms
                .work
                .commit
                .as_ref()
                .filter(|_| task.terms.work.is_a_change())
                .map(ToString::to_string),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Assignment {
    #[serde(flatten)]
    task: Task,
    /// The start of the order
    text: String,
    opened_at: String,
    deadline: String,
    /// Only where one task is asked for, and has ended
    result: Option<String>,
    /// Only then too: the tokens and the cost, with the keys of `amp usage --json`
    #[schema(value_type = Option<Object>)]
    usage: Option<Value>,
}

impl From<task::Task> for Assignment {
    fn from(task: task::Task) -> Self {
        let (opened_at, deadline) = (utc(task.opened_at), utc(task.deadline));
        Self {
            task: (&task).into(),
            text: task.gist,
            opened_at,
            deadline,
            result: None,
            usage: None,
        }
    }
}

impl Assignment {
    pub fn with_result(self, result: Option<String>, usage: Option<Value>) -> Self {
        Self { result, usage, ..self }
    }
}

/// An event's name and its data. `None` for `Reached`, which only marks a place in the stream.
pub fn event(event: Event) -> Option<(&'static str, Value)> {
    Some(match event {
        Event::Link(is_live) => {
            ("link", json!({"state": if is_live { "live" } else { "reconnecting" }}))
        }
        Event::Agent(agent) => {
            let mut data = json!(agent.overview);
            (data["address"], data["parent"]) = (json!(agent.address), json!(agent.parent));
            (data["needs"], data["stale"]) = (json!(agent.need()), json!(agent.stale));
            let Workplace { project, directory, branch } = &agent.workplace;
            (data["project"], data["branch"]) =
                (json!(project.as_ref().map(|it| &it.name)), json!(branch));
            data["directory"] = json!(directory.as_ref().map(|it| it.to_string_lossy()));
            data["token"] = json!(agent.is_token);
            data["since"] = json!(utc(agent.overview.since));
            ("agent", data)
        }
        Event::Removed(address) => ("agent", json!({"address": address, "state": null})),
        Event::Unread(count) => ("unread", json!({"count": count})),
        Event::Message(message) => ("message", json!(Message::from(*message))),
        Event::Task(task) => ("task", json!(Assignment::from(*task))),
        Event::Approval(approval) => {
            let mut data = json!(Assignment::from(approval.task));
            data["request"] = json!(approval.request);
            ("approval", data)
        }
        Event::Request(request) => ("request", json!(Request::from(*request))),
        Event::Settled(id) => ("settled", json!({"id": id})),
        Event::Board(board) => ("board", json!(board)),
        Event::Reached(_) => return None,
    })
}

/// Something that waits for the person
#[derive(Serialize, ToSchema)]
pub struct Request {
    #[schema(value_type = String)]
    pub id: MessageId,
    /// The agent that asks, or that would be started
    #[schema(value_type = String)]
    pub agent: Address,
    /// The same as `agent`
    #[schema(value_type = String)]
    pub name: Address,
    /// spawn, permission, question, task or dialog
    #[schema(value_type = String)]
    pub kind: RequestKind,
    /// The whole command, change or question, with each invisible character written as its number
    pub text: String,
    /// The answers to choose from, which are numbered from 1
    pub options: Vec<String>,
    /// Which of approve, deny, text, several and keys it takes besides its options
    pub accepts: Vec<String>,
    pub asked_at: String,
    /// A dialog has none
    pub deadline: Option<String>,
}

impl From<amp_mesh_protocol::Request> for Request {
    fn from(request: amp_mesh_protocol::Request) -> Self {
        let amp_mesh_protocol::Request {
            id,
            agent,
            kind,
            text,
            options,
            accepts,
            asked_at,
            deadline,
            ..
        } = request;
        let Accepts { approve, deny, text: words, several, keys } = accepts;
        let ways = [
            ("approve", approve),
            ("deny", deny),
            ("text", words),
            ("several", several),
            ("keys", keys),
        ];
        let accepts = ways.iter().filter(|it| it.1).map(|it| it.0.into()).collect();
        Self {
            id,
            name: agent.clone(),
            agent,
            kind,
            text,
            options,
            accepts,
            asked_at: utc(asked_at),
            deadline: deadline.map(utc),
        }
    }
}

pub fn trace(trace: &Trace) -> Value {
    let (root, millis) = (trace.root(), |duration: Duration| duration.as_millis() as u64);
    let reason = |it: &Reason| json!({"cause": it.cause, "text": it.text, "duration_ms": it.duration.map(millis)});
    let step = |message: &Summary, step: &Step| {
        json!({
            "message": message.id, "from": message.from.address, "to": message.to.address,
            "step": step.name, "host": step.host, "at": utc(step.at),
            "offset_ms": millis(step.at.since(root.sent_at)), "duration_ms": step.duration.map(millis),
            "lasts": step.lasts, "why": Value::from_iter(step.why.iter().map(reason)),
        })
    };
    let steps = trace.hops.iter().flat_map(|hop| hop.steps.iter().map(|it| step(&hop.message, it)));
    json!({
        "id": root.id, "kind": trace.kind, "state": trace.state, "from": root.from.address,
        "to": root.to.address, "started_at": utc(root.sent_at), "duration_ms": millis(trace.duration),
        "ended": trace.has_ended, "silent_hosts": trace.silent, "steps": Value::from_iter(steps),
        "messages": Vec::from_iter(trace.hops.iter().map(|hop| Message::from(hop.message.clone()))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_sort_as_text() {
        let times = [0, 800, 850].map(|millis| utc(Timestamp(millis)));
        assert_eq!(times[1], "1970-01-01T00:00:00.800Z");
        assert!(times.is_sorted(), "{times:?}");
    }
}

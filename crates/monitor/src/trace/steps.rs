//! Makes a timeline of what the mailboxes know. It has no I/O and no clock.

use std::time::Duration;

use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_mailbox::{Holdup, Passage, Summary};
use amp_mesh_protocol::{Address, Status, Timestamp, one_line};

use super::legs::{Leg, Work};
use super::{Hop, Reason, Step, Trace};

/// A shorter wait needs no reason.
const BRIEF: Duration = Duration::from_millis(250);

const ON_THE_BOARD: &str = "it waited for a worker, or for the tasks before it";

pub(super) fn trace(root: Leg, mut rest: Vec<Leg>, here: &str, now: Timestamp) -> Trace {
    rest.sort_by_key(|leg| (leg.message.sent_at, leg.message.sequence));
    // A team passes a task on as a stand-in for it, while a run's steps are tasks of their own.
    let is_step = |Leg { message, work, .. }: &Leg| {
        message.original == Some(root.message.id)
            && work.as_ref().is_some_and(|it| it.stands_for.is_none())
    };
    let hops = std::iter::once(&root).chain(&rest).map(|leg| hop(leg, &rest, here, now));
    let hops = Vec::from_iter(hops);
    let (kind, state, counted) = match &root.work {
        None => ("message", hops[0].message.status.as_str().into(), &hops[..]),
        Some(Work { ending, .. }) => {
            let is_run = rest.iter().any(is_step);
            let is_begun = hops[0].steps.iter().any(|step| step.name == "working");
            let open = if is_begun { "running" } else { "open" };
            let state = ending.as_ref().map_or(open.into(), |it| it.cause.state().to_string());
            (if is_run { "run" } else { "task" }, state, &hops[..1])
        }
    };
    let last_steps = || counted.iter().filter_map(|hop| hop.steps.last());
    let end = last_steps().map(|step| step.at + step.duration.unwrap_or_default()).max();
    let has_ended = !last_steps().any(|step| step.lasts);
    let duration = end.unwrap_or(now).since(root.message.sent_at);
    Trace { kind, state, duration, has_ended, hops, silent: Vec::new() }
}

/// Steps that follow each other without a gap, even where two clocks disagree.
struct Timeline {
    steps: Vec<Step>,
    reached: Timestamp,
    now: Timestamp,
}

impl Timeline {
    /// Adds a step that runs up to `end`. Without an `end`, the step is still going on.
    fn stretch(
        &mut self,
        name: &str,
        host: &str,
        end: Option<Timestamp>,
        why: impl FnOnce(Timestamp, Timestamp) -> Vec<Reason>,
    ) {
        let (at, until) = (self.reached, end.unwrap_or(self.now).max(self.reached));
        let duration = Some(until.since(at));
        let (name, host) = (name.into(), host.into());
        let (lasts, why) = (end.is_none(), why(at, until));
        self.steps.push(Step { name, host, at, duration, lasts, why });
        self.reached = until;
    }

    fn ending(&mut self, name: &str, host: &str, why: Option<(&str, String)>) {
        let why = why.map(|(cause, text)| Reason { cause: cause.into(), text, duration: None });
        let why = Vec::from_iter(why);
        let (name, host) = (name.into(), host.into());
        self.steps.push(Step { name, host, at: self.reached, duration: None, lasts: false, why });
    }
}

fn hop(leg: &Leg, others: &[Leg], here: &str, now: Timestamp) -> Hop {
    let (mut message, sides) = (leg.message.clone(), [&leg.recipient, &leg.sender]);
    // Where both sides have the same status, the recipient's time wins, as it is the earlier.
    for Passage { status, updated_at, .. } in sides.into_iter().rev().flatten() {
        if !message.status.supersedes(*status) {
            (message.status, message.updated_at) = (*status, *updated_at);
        }
    }
    let host = |it: &Address| it.host.as_ref().map_or(here.into(), |host| host.to_string());
    let (origin, destination) = (host(&message.from.address), host(&message.to.address));
    let settled_at = Some(message.updated_at).filter(|_| message.status.is_settled());
    let has_arrived =
        matches!(message.status, Status::Stored | Status::Delivered(_) | Status::Uncertain);
    let stored_at = sides.into_iter().find_map(|side| side.as_ref()?.stored_at);
    let stored_at = stored_at.or(has_arrived.then_some(message.updated_at));
    let claimed_at = leg.recipient.as_ref().and_then(|it| it.claimed_at);

    let mut line = Timeline { steps: Vec::new(), reached: message.sent_at, now };
    line.stretch("queued", &origin, stored_at.or(settled_at), |from, until| {
        reasons(&message, leg.sender.iter().flat_map(|it| &it.holdups), from, until)
    });
    if stored_at.is_some() {
        let why = |from, until| why_stored(&message, leg.recipient.as_ref(), from, until);
        line.stretch("stored", &destination, claimed_at.or(settled_at), why);
    }
    if claimed_at.is_some() {
        let holdups = leg.recipient.iter().flat_map(|it| &it.holdups);
        line.stretch("typing", &destination, settled_at, |from, until| {
            reasons(&message, holdups, from, until)
        });
    }
    if settled_at.is_some() {
        let place = if stored_at.is_some() { &destination } else { &origin };
        line.ending(message.status.as_str(), place, verdict(message.status));
    }
    if let Some(work) = &leg.work {
        work_steps(&mut line, &message, work, others, &destination);
    }
    Hop { message, steps: line.steps }
}

fn work_steps(line: &mut Timeline, order: &Summary, work: &Work, others: &[Leg], host: &str) {
    let report = work.ending.as_ref().and_then(|ending| ending.report);
    let report = others.iter().find(|leg| Some(leg.message.id) == report);
    let end = report.map(|leg| leg.message.sent_at).or(work.ending.as_ref().map(|it| it.at));
    let mut is_begun = matches!(order.status, Status::Delivered(_) | Status::Uncertain);
    if is_begun && order.to.address.name.is_team() {
        let is_lease = |leg: &&Leg| leg.work.is_some() && leg.message.original == Some(order.id);
        let given_at = others.iter().find(is_lease).map(|leg| leg.message.sent_at);
        line.stretch("waiting", host, given_at.or(end), |from, until| {
            throughout("board", ON_THE_BOARD, from, until)
        });
        line.steps.pop_if(|step| !step.lasts && step.duration == Some(Duration::ZERO));
        is_begun = given_at.is_some();
    }
    if is_begun {
        line.stretch("working", host, end, |_, _| Vec::new());
    }
    if let Some(ending) = &work.ending {
        let (state, phrase) = (ending.cause.state().to_string(), ending.cause.phrase());
        // A worker may report before the delivery is proven, and a task may end without one.
        line.reached = end.unwrap_or(ending.at).max(order.sent_at);
        let why = (phrase != state).then(|| ("ending", format!("the task {phrase}")));
        line.ending(&state, host, why);
    }
}

fn why_stored(
    message: &Summary,
    passage: Option<&Passage>,
    from: Timestamp,
    until: Timestamp,
) -> Vec<Reason> {
    let due = message.due_at.map_or(from, |due| due.clamp(from, until));
    let delay = throughout("delay", "it was not due yet", from, due);
    let to = &message.to.address;
    let because = |cause, text: &str| throughout(cause, text, due, until);
    let rest = match passage {
        None => because("unknown", &format!("the mailbox of {to} was not there to ask")),
        Some(it) if it.brake == Some(Brake::Chain) => {
            because("chain", "agents had kept answering each other in a long chain")
        }
        Some(_) if to.name.is_team() => because("board", ON_THE_BOARD),
        Some(it) if it.quiet => {
            because("quiet", "it is quiet, and waited for other mail to start a turn")
        }
        Some(it) => match reasons(message, &it.holdups, due, until) {
            none if none.is_empty() && it.claimed_at.is_none() => {
                because("unread", "it had not been read")
            }
            reasons => reasons,
        },
    };
    delay.into_iter().chain(rest).collect()
}

fn throughout(cause: &str, text: &str, from: Timestamp, until: Timestamp) -> Vec<Reason> {
    let duration = Some(until.since(from)).filter(|duration| *duration >= BRIEF);
    Vec::from_iter(duration.map(|_| Reason { cause: cause.into(), text: text.into(), duration }))
}

/// One reason for each cause, with the total time that it took between `from` and `until`.
fn reasons<'a>(
    message: &Summary,
    holdups: impl IntoIterator<Item = &'a Holdup>,
    from: Timestamp,
    until: Timestamp,
) -> Vec<Reason> {
    let mut reasons: Vec<Reason> = Vec::new();
    for holdup in holdups {
        let overlap = holdup.until.min(until).since(holdup.from.max(from));
        match reasons.iter_mut().find(|reason| reason.cause == holdup.cause) {
            Some(reason) => reason.duration = reason.duration.map(|it| it.saturating_add(overlap)),
            None => {
                let (cause, text) = (holdup.cause.clone(), phrase(message, holdup));
                reasons.push(Reason { cause, text, duration: Some(overlap) });
            }
        }
    }
    // The end of a delivery overlaps the turn that it starts, so very short holdups are dropped.
    reasons
        .retain(|reason| reason.duration >= Some(BRIEF.min(until.since(from) / 2).max(BRIEF / 5)));
    reasons
}

fn phrase(Summary { from, to, .. }: &Summary, Holdup { cause, detail, .. }: &Holdup) -> String {
    let (from, to) = (&from.address, &to.address);
    let fact = match cause.as_str() {
        "rate" => format!("{from} was over its rate"),
        "unreachable" => format!("{to} was out of reach"),
        "full" => format!("the inbox of {to} was full"),
        "parked" => format!("it waited with NATS for the host of {to}"),
        "files" => "its files went first".into(),
        "turns" => format!("{to} had used up its budget of turns"),
        "draft" => format!("{to} had a draft"),
        "exited" => format!("{to} had exited"),
        "unknown" => format!("the state of {to} was unknown"),
        state => format!("{to} was {state}"),
    };
    let detail = one_line(detail);
    if detail.is_empty() { fact } else { format!("{fact}: {detail}") }
}

fn verdict(status: Status) -> Option<(&'static str, String)> {
    match status {
        Status::Delivered(evidence) => Some((evidence.as_str(), format!("proven by {evidence}"))),
        Status::Failed(failure) => {
            Some((failure.as_str(), format!("the failure is \"{failure}\"")))
        }
        Status::Uncertain => {
            Some(("unproven", "it was typed, with no proof that it was taken".into()))
        }
        _ => None,
    }
}

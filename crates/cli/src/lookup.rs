//! Finding a message by its id, in whichever mailboxes hold it.

use std::time::Duration;

use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_mailbox::{Client, Message, Presence, Summary, Transit};
use amp_mesh_protocol::{
    Address, AgentState, Error, ErrorCode, IdPrefix, Name, Priority, Result, Status, Timestamp,
};

use crate::arguments::within;
use crate::context::Context;
use crate::{agents, print, remote};

/// The other side's view is a bonus, so a frozen sidecar is not waited for.
const SECOND_OPINION: Duration = Duration::from_secs(2);

/// A prefix this long that fits one of the caller's own messages means that message.
const UNMISTAKABLE: usize = 8;

/// The message in its latest state. The caller's own mail is found without the broker.
pub(crate) async fn find(context: &Context, caller: &Name, id: &str) -> Result<Summary> {
    let prefix: IdPrefix = id.trim().parse()?;
    let mut own = context.mailbox(caller);
    let owned = own.find(&prefix).await;
    let (mut message, asked) = match owned.as_deref() {
        Ok([only]) if id.len() >= UNMISTAKABLE => (own.summary(*only).await?, Some(caller)),
        // A mailbox that cannot be read says more than "no such message".
        _ => (context.broker().find(&prefix).await.map_err(|it| owned.err().unwrap_or(it))?, None),
    };
    for holder in holders(context, &message).iter().filter(|holder| asked != Some(holder)) {
        let mut other = Client::impatient(&context.home, holder);
        if let Ok(Some(theirs)) = within(SECOND_OPINION, other.summary(message.id)).await
            && theirs.status.supersedes(message.status)
        {
            message = theirs;
        }
    }
    Ok(message)
}

/// The recipient and the sender, as far as they still exist.
fn holders(context: &Context, message: &Summary) -> Vec<Name> {
    let parties = [&message.to, &message.from].into_iter();
    parties.flat_map(|party| context.directory().confirm(party)).map(|card| card.name).collect()
}

pub(crate) async fn read(context: &Context, caller: &Name, summary: Summary) -> Result<Message> {
    let mut holders = holders(context, &summary);
    holders.sort_by_key(|holder| holder != caller);
    let mut failure = None;
    for holder in holders {
        match context.mailbox(&holder).read(summary.id).await {
            Ok(message) => return Ok(Message { summary, ..message }),
            Err(error) if error.code == ErrorCode::UnknownMessage => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| {
        Error::new(ErrorCode::UnknownMessage, format!("the text of {} is gone", summary.id.short()))
            .hint("it was pruned, or its mailboxes were removed")
    }))
}

/// Whether `name` is the very mailbox that the message was written to.
pub(crate) fn is_recipient(context: &Context, name: &Name, message: &Summary) -> bool {
    context.directory().confirm(&message.to).is_ok_and(|card| card.name == *name)
}

/// What keeps a message from being delivered. `None` once it is settled.
pub(crate) async fn obstacle(context: &Context, message: &Summary) -> Option<Presence> {
    if message.status.is_settled() {
        return None;
    }
    let name = &message.to.address.name;
    let ask = async {
        if let Some(due) =
            message.due_at.filter(|due| message.status == Status::Stored && Timestamp::now() < *due)
        {
            let rule = format!("the message is not due until {}", print::local_time(due));
            let advice = format!("nothing; `amp withdraw {}` takes it back", message.id.short());
            return Ok(Presence { rule, advice, ..glance(context, &message.to.address).await });
        }
        let sender = &message.from.address;
        if message.status == Status::Queued
            && sender.host.is_none()
            && is_throttled(context, &sender.name).await
        {
            let (rule, advice) =
                (format!("{sender} {}", Brake::Rate.phrase()), Brake::Rate.remedy(&sender.name));
            return Ok(Presence { rule, advice, ..glance(context, &message.to.address).await });
        }
        if let Some(host) = context.directory().recognise(&message.to)?.host {
            let transit = transit(context, message).await;
            if transit.is_some_and(|it| it.parked) {
                let cause = format!("its mail waits with NATS until {host} fetches it");
                return Err(Error::new(ErrorCode::HostAbsent, cause)
                    .hint("nothing; this host need not stay online for that"));
            }
            let mut presence = remote::presence(context, name, &host, false).await?;
            if let Some(Transit { attached_bytes: sent @ 1.., .. }) = transit {
                presence.advice =
                    format!("nothing; its files go first, and {sent} bytes have gone");
            }
            return Ok(presence);
        }
        let mut recipient = Client::impatient(&context.home, name);
        let counts = recipient.counts().await?;
        let mut presence = recipient.presence(false).await?;
        let limit = &context.config.mail;
        let full =
            counts.pending >= limit.pending_messages || counts.pending_bytes >= limit.pending_bytes;
        if message.status == Status::Queued && full {
            presence.rule = format!("its inbox is full, and {}", presence.rule);
        }
        Ok(presence)
    };
    let answer = within(SECOND_OPINION, ask)
        .await
        .and_then(|it| it.ok_or_else(|| mute(&message.to.address)));
    Some(answer.unwrap_or_else(trouble))
}

/// Whether some of what it has sent waits for its rate.
pub(crate) async fn is_throttled(context: &Context, name: &Name) -> bool {
    name.is_agent()
        && Client::impatient(&context.home, name).counts().await.is_ok_and(|it| it.throttled > 0)
}

/// For a message that is on its way to another host.
pub(crate) async fn transit(context: &Context, message: &Summary) -> Option<Transit> {
    if message.status != Status::Queued || message.to.address.host.is_none() {
        return None;
    }
    context.mailbox(&message.from.address.name).transit(message.id).await.ok()
}

/// For the sender of urgent mail: what it waits for, unless it goes in at once.
pub(crate) async fn delay(context: &Context, to: &Address, priority: Priority) -> Option<String> {
    if priority != Priority::Urgent || to.name.is_me() {
        return None;
    }
    let presence = glance(context, to).await;
    let there = to.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    let sooner = format!("`amp interrupt {}`{there} ends the turn now", to.name);
    match presence.state {
        _ if presence.holds_all() => Some(with_advice(to, &presence)),
        AgentState::Idle => None,
        AgentState::Busy if presence.safe_points => Some(format!(
            "{to} is busy, and gets urgent mail when its next tool call or its turn ends; {sooner}"
        )),
        AgentState::Busy => {
            Some(format!("{to} is busy, and even urgent mail waits for its turn to end; {sooner}"))
        }
        _ => Some(with_advice(to, &presence)),
    }
}

/// What keeps an agent from working, if anything does.
pub(crate) async fn hindrance(context: &Context, who: &Address) -> Option<String> {
    let presence = glance(context, who).await;
    (!works(&presence)).then(|| with_advice(who, &presence))
}

pub(crate) fn works(presence: &Presence) -> bool {
    matches!(presence.state, AgentState::Idle | AgentState::Busy) && !presence.holds_all()
}

pub(crate) async fn glance(context: &Context, who: &Address) -> Presence {
    let ask = async {
        match &who.host {
            Some(host) => remote::presence(context, &who.name, host, false).await,
            None => Client::impatient(&context.home, &who.name).presence(false).await,
        }
    };
    within(SECOND_OPINION, ask)
        .await
        .and_then(|it| it.ok_or_else(|| mute(who)))
        .unwrap_or_else(trouble)
}

/// What an agent on any host is doing now.
pub(crate) async fn presence(
    context: &Context,
    who: &Address,
    with_screen: bool,
) -> Result<Presence> {
    match &who.host {
        Some(host) => remote::presence(context, &who.name, host, with_screen).await,
        None => agents::presence(context, &who.name, with_screen).await,
    }
}

fn mute(who: &Address) -> Error {
    let Some(host) = &who.host else { return silent() };
    Error::new(ErrorCode::HostAbsent, format!("the host {host} does not answer"))
        .hint("mail for it stays queued; `amp mesh ls` shows the routes")
}

pub(crate) fn with_advice(who: &Address, presence: &Presence) -> String {
    format!("{}. Next: {}", describe(who, presence), presence.advice)
}

/// The place of a message in its recipient's order of delivery, from 1.
pub(crate) async fn position(context: &Context, message: &Summary) -> Option<usize> {
    let recipient = context.directory().confirm(&message.to).ok()?.name;
    let mut mailbox = Client::impatient(&context.home, &recipient);
    within(SECOND_OPINION, mailbox.position(message.id)).await.ok()??
}

pub(crate) fn silent() -> Error {
    Error::new(ErrorCode::Unreachable, "its sidecar does not answer")
        .hint("a frozen one is replaced by itself; `amp doctor` checks")
}

/// An error where a presence was expected.
pub(crate) fn trouble(error: Error) -> Presence {
    let advice = error.hint.unwrap_or_else(|| "amp keeps trying; `amp doctor` checks".into());
    Presence::new(AgentState::Unknown, error.message, advice)
}

pub(crate) fn describe(name: &Address, presence: &Presence) -> String {
    match presence.state {
        _ if name.is_local(&Name::me()) => presence.rule.clone(),
        AgentState::Blocked => format!("{name} is blocked on a human: {}", presence.rule),
        AgentState::Draft => format!("{name} has a draft: {}", presence.rule),
        AgentState::Exited => format!("{name} has exited: {}", presence.rule),
        AgentState::Unknown => format!("the state of {name} is unknown: {}", presence.rule),
        AgentState::Stopped => format!("{name} is stopped"),
        state => format!("{name} is {state}: {}", presence.rule),
    }
}

pub(crate) fn tools_not_connected(name: &Name) -> String {
    format!("tools not connected: the CLI of {name} has not started amp's MCP server")
}

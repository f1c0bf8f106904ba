//! Turns waiting mail into the text that is typed.

mod calls;
mod message;
mod reminders;
#[cfg(test)]
mod tests;

use amp_mesh_tasks::task::checkout::Ready;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use amp_mesh_protocol::{Envelope, MessageId, Nonce, Timestamp, limits, neutralise};
use amp_mesh_providers::Provider;
pub use amp_mesh_providers::markers::claims_in;
use amp_mesh_providers::markers::trailer;
use amp_mesh_tasks::reply::Audience;
use amp_mesh_tasks::task::{Meaning, meaning};

use self::message::Message;
pub(crate) use self::reminders::Reminders;

/// The least room in a turn: a preview, and a header to go with it.
pub const MIN_TURN_BYTES: usize = *limits::TURN_BYTES_RANGE.start();

#[derive(Clone, Debug)]
pub(crate) struct Item<'a> {
    pub envelope: &'a Envelope,
    /// For an `uncertain` message: one line says that it may not have arrived, and how to read it.
    pub pointer_only: bool,
    /// The agent's last answer goes to its sender, if amp gets to know that answer.
    pub expects_answer: bool,
    /// Who may get to read the answer of the turn that this message enters.
    pub audience: Option<Audience>,
    /// The task of the agent's that the message is about.
    pub task: Option<MessageId>,
    /// False if the message enters a running turn, whose answer may be for the person alone.
    pub begins_turn: bool,
    pub attachment_paths: Vec<PathBuf>,
    /// For an order, what is said about its code.
    pub checkout: Ready,
}

#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    pub provider: &'a Provider,
    /// Whether the paste is bracketed. If not, a newline or a tab would act as a key.
    pub bracketed: bool,
    pub turn_bytes: usize,
    /// Our executable, for a program without our MCP tools.
    pub exe: &'a Path,
    /// The files of the agent's repository, if its program would act on their names.
    pub files: &'a BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Composed {
    pub text: String,
    /// How many of the leading items `text` has: at least one, if there is one.
    pub count: usize,
}

impl Item<'_> {
    fn is_order(&self) -> bool {
        matches!(meaning(self.envelope), Some(Meaning::Order(_)))
    }
}

impl Style<'_> {
    fn separator(&self) -> char {
        if self.bracketed { '\n' } else { ' ' }
    }

    fn limit(&self) -> usize {
        let turn = self.turn_bytes.max(MIN_TURN_BYTES);
        if self.bracketed { turn } else { turn.min(limits::LINE_BYTES) }
    }
}

/// Puts as many of `items` as fit into one turn, and ends it with the trailer of `claim`.
pub(crate) fn compose(items: &[Item], style: &Style, claim: Nonce, now: Timestamp) -> Composed {
    if style.provider.is_raw() {
        let text = items.first().map(|item| raw(&item.envelope.content.body, style));
        return Composed { count: text.iter().count(), text: text.unwrap_or_default() };
    }
    let trailer = trailer(claim);
    let room = style.limit() - trailer.len();
    let mut composed = Composed { text: String::new(), count: 0 };
    let mut told_how_to_reply = Vec::new();
    let (mut task, mut audience) = (None, None);
    for item in items {
        let message = Message::fit(item, style, now, room);
        // How to reply is said once for each sender and way of answering.
        let way = (&item.envelope.from, item.expects_answer);
        let text = message.text(item.is_order() || !told_how_to_reply.contains(&way));
        // One task a turn, so that a report, or an answer in its place, is about that one.
        let is_second_task = item.task.is_some_and(|it| *task.get_or_insert(it) != it);
        // A turn has one answer, and a chat or another host must not read what was for others.
        let is_for_others = style.provider.reports_answers()
            && item.audience.as_ref().is_some_and(|it| *audience.get_or_insert(it) != it);
        let is_full = composed.count > 0 && composed.text.len() + text.len() > room;
        if is_second_task || is_for_others || is_full {
            break;
        }
        composed.text.push_str(&text);
        composed.count += 1;
        told_how_to_reply.extend((message.tells_how_to_reply() && !item.is_order()).then_some(way));
    }
    composed.text.push_str(&trailer);
    composed
}

/// False if the cleaned body is empty, or has a line that a terminal would cut short and then run.
pub(crate) fn can_type_raw(body: &str, style: &Style) -> bool {
    let text = raw(body, style);
    !text.trim().is_empty() && text.lines().all(|line| line.len() <= limits::LINE_BYTES)
}

fn raw(body: &str, style: &Style) -> String {
    let body = neutralise(body);
    let lines = body.trim_end_matches('\n');
    // A blank line after an indented one closes a block, without which Python would wait for more.
    let indented = lines.lines().last().is_some_and(|line| line.starts_with([' ', '\t']));
    let closes_block = indented && body.ends_with("\n\n");
    let body = &body[..lines.len() + usize::from(closes_block)];
    if style.bracketed { body.to_owned() } else { body.replace('\t', "    ") }
}

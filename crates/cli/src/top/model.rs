//! All that the dashboard shows. It has no I/O and no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use amp_mesh_mailbox::Summary;
use amp_mesh_monitor::{Agent, Board, Card, Event, Picture};
use amp_mesh_protocol::{Address, AgentState, MessageId, Name, Request, Result, Status};
use amp_mesh_tasks::task::State;
use tui_input::Input;

use super::command::{AmpCommand, Outcome, Question};
use super::tree::{self, Row};

/// How many of the latest messages are kept, and how many older ones that are unread.
pub(super) const HISTORY: usize = 200;

const NOTICE_LASTS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Focus {
    #[default]
    Agents,
    Messages,
    Board,
}

pub(super) enum Dialog {
    Prompt(Question, Input),
    /// A question, and what `y` does.
    Confirm(String, AmpCommand),
    Page(Page),
}

#[derive(Default)]
pub(super) struct Page {
    pub title: String,
    pub text: String,
    /// The request that this page shows, if any.
    pub request: Option<Request>,
    /// The first row that is shown. Drawing keeps it within the text.
    pub scroll: usize,
    /// The text as it was last wrapped, and to which width.
    pub wrapped: (u16, Vec<ratatui::text::Line<'static>>),
}

#[derive(Default)]
pub(super) struct Model {
    pub host: String,
    /// Whether the monitor is connected. `None` until it has sent the first list of agents.
    pub is_live: Option<bool>,
    pub agents: BTreeMap<Address, Agent>,
    pub rows: Vec<Row>,
    /// Oldest first.
    pub messages: Vec<Summary>,
    pub requests: Vec<Request>,
    pub board: Board,
    pub unread: u64,
    pub picture: Option<Result<Picture>>,

    pub focus: Focus,
    /// What the person has moved to. Until then it is the first agent who needs them, the latest
    /// message and the first card.
    pub chosen_agent: Option<Address>,
    pub chosen_message: Option<MessageId>,
    pub chosen_card: Option<MessageId>,
    pub dialog: Option<Dialog>,
    /// The text in the footer, and when it expires.
    pub notice: Option<(String, Instant)>,
    /// What the person typed for commands that then failed. It is offered again.
    pub unsent: Vec<(Question, String)>,
    /// Pages that wait for the open dialog to close.
    pub backlog: Vec<Page>,
}

pub(super) fn is_unread(message: &Summary) -> bool {
    message.status == Status::Stored && message.to.address.is_local(&Name::me())
}

impl Model {
    pub(super) fn new(host: String) -> Self {
        Self { host, ..Self::default() }
    }

    pub(super) fn on_events(&mut self, events: Vec<Event>) {
        for event in events {
            match event {
                Event::Link(is_live) => self.is_live = Some(is_live),
                Event::Agent(agent) => drop(self.agents.insert(agent.address.clone(), *agent)),
                Event::Removed(agent) => drop(self.agents.remove(&agent)),
                Event::Unread(count) => self.unread = count,
                Event::Message(message) => self.on_message(*message),
                Event::Request(request) => self.requests.push(*request),
                Event::Settled(id) => {
                    self.requests.retain(|open| open.id != id);
                    // The page stays, so that a key which was meant for it does nothing else.
                    if let Some(Dialog::Page(page)) = &mut self.dialog
                        && page.request.take_if(|it| it.id == id).is_some()
                    {
                        page.title = "This request is no longer open".into();
                    }
                }
                Event::Board(board) => self.board = board,
                Event::Task(_) | Event::Approval(_) | Event::Reached(_) => {}
            }
        }
        let older = self.messages.drain(..self.messages.len().saturating_sub(HISTORY));
        let mut unread = Vec::from_iter(older.filter(is_unread));
        self.messages.splice(..0, unread.drain(unread.len().saturating_sub(HISTORY)..));
        self.rows = tree::rows(&self.agents, |agent| self.is_needy(agent));
    }

    fn on_message(&mut self, message: Summary) {
        let place = |it: &Summary| (it.sent_at, it.sequence, it.id);
        match self.messages.binary_search_by_key(&place(&message), place) {
            Ok(index) => self.messages[index] = message,
            Err(index) => self.messages.insert(index, message),
        }
    }

    pub(super) fn on_outcome(&mut self, Outcome { command, result }: Outcome, now: Instant) {
        let AmpCommand { words, title, answer, .. } = command;
        let (title, text) = match (result, title) {
            (Ok(text), None) => return self.notify(text, now),
            (Ok(text), Some(title)) => (title, text),
            (Err(mut failure), _) => {
                if let Some(answer) = answer {
                    self.unsent.push(answer);
                    failure += "\n\nWhat you typed is kept for your next try.";
                }
                (format!("amp {} has failed", words[0]), failure)
            }
        };
        self.notice = None;
        self.backlog.push(Page { title, text, ..Page::default() });
        self.open_next_page();
    }

    pub(super) fn open_next_page(&mut self) {
        self.dialog = self.dialog.take().or_else(|| self.backlog.pop().map(Dialog::Page));
    }

    pub(super) fn on_tick(&mut self, now: Instant) {
        self.notice.take_if(|(_, until)| *until <= now);
    }

    pub(super) fn notify(&mut self, text: String, now: Instant) {
        self.notice = Some((text, now + NOTICE_LASTS)).filter(|(text, _)| !text.trim().is_empty());
    }

    pub(super) fn request_about(&self, agent: &Address) -> Option<&Request> {
        self.requests.iter().find(|request| request.agent == *agent)
    }

    /// Another host may keep its agents' tasks to itself, but those that we gave are on the board.
    pub(super) fn task_of<'a>(&'a self, agent: &'a Agent) -> Option<&'a str> {
        let is_its =
            |card: &&Card| card.state == State::Running && card.to.as_ref() == Some(&agent.address);
        let given = || Some(&*self.board.cards.iter().find(is_its)?.text);
        agent.overview.task.as_ref().map(|task| &*task.gist).or_else(given)
    }

    pub(super) fn is_needy(&self, agent: &Agent) -> bool {
        agent.need().is_some() || self.request_about(&agent.address).is_some()
    }

    pub(super) fn agent_index(&self) -> usize {
        let is_chosen = |row: &Row| Some(&row.address) == self.chosen_agent.as_ref();
        let is_needy =
            |row: &Row| self.agents.get(&row.address).is_some_and(|it| self.is_needy(it));
        let first = |fits: &dyn Fn(&Row) -> bool| self.rows.iter().position(fits);
        first(&is_chosen).or_else(|| first(&is_needy)).unwrap_or(0)
    }

    pub(super) fn message_index(&self) -> usize {
        let chosen = self.messages.iter().position(|it| Some(it.id) == self.chosen_message);
        chosen.unwrap_or(self.messages.len().saturating_sub(1))
    }

    pub(super) fn card_index(&self) -> usize {
        self.board.cards.iter().position(|it| Some(it.task) == self.chosen_card).unwrap_or(0)
    }

    pub(super) fn agent(&self) -> Option<&Agent> {
        self.agents.get(&self.rows.get(self.agent_index())?.address)
    }

    /// The agent whose pane is on the screen.
    pub(super) fn previewed(&self) -> Option<&Address> {
        let has_pane = |it: &&Agent| {
            it.overview.provider.is_some() && it.overview.state != AgentState::Stopped
        };
        Some(&self.agent().filter(has_pane).filter(|agent| !agent.stale)?.address)
    }
}

//! What each key does.

use std::time::Instant;

use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_protocol::{Address, AgentState, Name, Request};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::command::{AmpCommand, Question};
use super::model::{Dialog, Focus, Model, Page};

const HELP: &str = "\
↑ ↓  k j    move; also PgUp PgDn, and g G for the ends
← →  h l    agents, messages or the board; also Tab
Enter       attach to the agent, read the message, or trace the task

a           attach to the agent's pane
s           send it a message, or answer the selected one
y           show what waits for you, and answer it
p           pause its mail, or let held mail through
i           interrupt its turn
x  r  X     stop it, resume it, or remove it
n           spawn a new agent
d           diff of its worktree or directory
c           its conversation, or the task's
u           tokens and cost of the last 24 hours
w           why its mail waits
t           trace the message or the task

?           this help
q           quit";

const PAGE: isize = 10;

pub(super) enum Action {
    Quit,
    Attach(Address),
    Run(AmpCommand),
}

/// How far a key moves, if it does.
fn motion(key: KeyCode) -> Option<isize> {
    match key {
        KeyCode::Up | KeyCode::Char('k') => Some(-1),
        KeyCode::Down | KeyCode::Char('j') => Some(1),
        KeyCode::PageUp => Some(-PAGE),
        KeyCode::PageDown | KeyCode::Char(' ') => Some(PAGE),
        KeyCode::Home | KeyCode::Char('g') => Some(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => Some(isize::MAX),
        _ => None,
    }
}

pub(super) fn takes_an_answer(request: &Request) -> bool {
    request.accepts.text || !request.options.is_empty()
}

fn moved<T>(items: &[T], index: usize, by: isize) -> Option<&T> {
    items.get(index.saturating_add_signed(by)).or(items.last())
}

impl Model {
    pub(super) fn on_input(&mut self, event: &Event, now: Instant) -> Option<Action> {
        let action = match (event, self.dialog.take()) {
            (Event::Paste(text), Some(Dialog::Prompt(question, input))) => {
                self.dialog = Some(Dialog::Prompt(question, pasted(&input, text)));
                None
            }
            (Event::Key(key), dialog) if key.kind != KeyEventKind::Release => {
                self.on_key(*key, dialog, now)
            }
            (_, dialog) => {
                self.dialog = dialog;
                None
            }
        };
        self.open_next_page();
        if let Some(Action::Run(command)) = &action {
            self.notify(format!("amp {} …", command.words.join(" ")), now);
        }
        action
    }

    /// The dialog closes unless it is put back.
    fn on_key(&mut self, key: KeyEvent, dialog: Option<Dialog>, now: Instant) -> Option<Action> {
        self.notice = None;
        let is_chord = key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        match (dialog, key.code) {
            (dialog, KeyCode::Char('c')) if is_chord => dialog.is_none().then_some(Action::Quit),
            (Some(_), KeyCode::Esc) => None,
            (Some(Dialog::Prompt(question, input)), KeyCode::Enter) => {
                answer(question, input.value())
            }
            (Some(Dialog::Prompt(question, mut input)), _) => {
                input.handle_event(&Event::Key(key));
                self.dialog = Some(Dialog::Prompt(question, input));
                None
            }
            (dialog, _) if is_chord => {
                self.dialog = dialog;
                None
            }
            (Some(Dialog::Confirm(_, command)), key) => {
                (key == KeyCode::Char('y')).then_some(Action::Run(command))
            }
            (Some(Dialog::Page(page)), key) => self.on_page_key(page, key),
            (None, key) => self.on_plain_key(key, now),
        }
    }

    fn on_page_key(&mut self, mut page: Page, key: KeyCode) -> Option<Action> {
        match (key, &page.request) {
            (KeyCode::Char('y'), Some(it)) if it.accepts.approve => {
                return Some(Action::Run(AmpCommand::of(["approve", &it.id.to_string()])));
            }
            (KeyCode::Char('n'), Some(it)) if it.accepts.deny => self.ask(Question::Deny(it.id)),
            (KeyCode::Char('s'), Some(it)) if takes_an_answer(it) => {
                self.ask(Question::Answer(it.id))
            }
            (KeyCode::Char('q' | '?') | KeyCode::Enter, _) => {}
            _ => {
                page.scroll = page.scroll.saturating_add_signed(motion(key).unwrap_or(0));
                self.dialog = Some(Dialog::Page(page));
            }
        }
        None
    }

    fn on_plain_key(&mut self, key: KeyCode, now: Instant) -> Option<Action> {
        let turn = |by: usize| {
            [Focus::Agents, Focus::Messages, Focus::Board][(self.focus as usize + by) % 3]
        };
        let message =
            self.messages.get(self.message_index()).filter(|_| self.focus == Focus::Messages);
        let card = self.board.cards.get(self.card_index()).filter(|_| self.focus == Focus::Board);
        let subject = message.map(|it| it.id).or(card.map(|it| it.task)).map(|id| id.short());
        let answerable = message.filter(|it| it.to.address.is_local(&Name::me()));
        let show = |command| subject.as_ref().map(|id| Action::Run(AmpCommand::page(command, id)));
        match key {
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Char('?') => self.show("Keys", HELP, None),
            KeyCode::Tab | KeyCode::Right | KeyCode::Char('l') => self.focus = turn(1),
            KeyCode::BackTab | KeyCode::Left | KeyCode::Char('h') => self.focus = turn(2),
            KeyCode::Char('n') => self.ask(Question::Spawn),
            KeyCode::Char('y') => self.review(now),
            KeyCode::Enter if self.focus == Focus::Messages => return show("read"),
            KeyCode::Enter if self.focus == Focus::Board => return show("trace"),
            KeyCode::Char('t') if subject.is_some() => return show("trace"),
            KeyCode::Char('w') if subject.is_some() => return show("why"),
            KeyCode::Char('c') if card.is_some() => return show("transcript"),
            KeyCode::Char('u') => {
                return Some(Action::Run(AmpCommand::page("usage", "--since=24h")));
            }
            KeyCode::Char('t') => self.notify("Tab goes to the messages and the tasks".into(), now),
            KeyCode::Char('s') if answerable.is_some() => {
                self.ask(answerable.map(|it| Question::Reply(it.id, it.author.clone()))?);
            }
            _ => match motion(key) {
                Some(by) => self.go(by),
                None => return self.on_agent_key(key, now),
            },
        }
        None
    }

    fn on_agent_key(&mut self, key: KeyCode, now: Instant) -> Option<Action> {
        let agent = self.agent()?;
        let (address, name, brake) =
            (agent.address.clone(), agent.address.to_string(), agent.overview.brake);
        let key = if key == KeyCode::Enter { 'a' } else { key.as_char()? };
        "asprdwxiX".find(key)?;
        // Pin the selection, so that the next key acts on the same agent even if the order changes.
        self.chosen_agent = Some(address.clone());
        let run = |command| Some(Action::Run(AmpCommand::of([command, &name])));
        let confirm = |question: &str, command| {
            Some(Dialog::Confirm(question.into(), AmpCommand::of([command, &name])))
        };
        match (key, brake) {
            ('s', _) => self.ask(Question::Send(address)),
            _ if self.focus != Focus::Agents => self.notify("Tab goes to the agents".into(), now),
            ('a', _) => return Some(Action::Attach(address)),
            ('p', Some(Brake::Paused)) => return run("unpause"),
            ('p', Some(brake @ (Brake::Chain | Brake::Turns))) => {
                let question = format!("Lift the brake \"{}\" from {name}?", brake.as_str());
                self.dialog = confirm(&question, "unpause");
            }
            ('p', _) => return run("pause"),
            ('i', _) => return run("interrupt"),
            ('X', _) => {
                self.dialog = confirm(&format!("Remove {name}? Its mailbox is deleted."), "rm")
            }
            ('r', _) => return run("resume"),
            ('d', _) => return Some(Action::Run(AmpCommand::page("diff", &name))),
            ('c', _) => return Some(Action::Run(AmpCommand::page("transcript", &name))),
            ('w', _) => return Some(Action::Run(AmpCommand::page("why", &name))),
            ('x', _) => self.dialog = confirm(&format!("Stop {name}? Its mail is kept."), "stop"),
            _ => {}
        }
        None
    }

    fn go(&mut self, by: isize) {
        match self.focus {
            Focus::Agents => {
                self.chosen_agent =
                    moved(&self.rows, self.agent_index(), by).map(|it| it.address.clone());
            }
            Focus::Messages => {
                let (chosen, latest) =
                    (moved(&self.messages, self.message_index(), by), self.messages.last());
                // Choosing the latest message clears the choice, so that the list follows new mail.
                self.chosen_message =
                    chosen.map(|it| it.id).filter(|id| Some(*id) != latest.map(|it| it.id));
            }
            Focus::Board => {
                self.chosen_card = moved(&self.board.cards, self.card_index(), by).map(|it| it.task)
            }
        }
    }

    /// Shows the request about the selected agent, or else the oldest.
    fn review(&mut self, now: Instant) {
        let about = self.agent().and_then(|agent| self.request_about(&agent.address));
        // A person who presses `y` to answer a blocked agent must not approve another's request.
        if about.is_none()
            && self.agent().is_some_and(|it| it.overview.state == AgentState::Blocked)
        {
            return self
                .notify("It has no request that can be answered here: `a` attaches".into(), now);
        }
        let Some(request) = about.or(self.requests.first()).cloned() else {
            return self.notify("Nothing waits for your approval".into(), now);
        };
        self.show(
            &format!("{} {}", request.agent, request.wish()),
            &request.in_full(),
            Some(request),
        );
    }

    fn show(&mut self, title: &str, text: &str, request: Option<Request>) {
        let page = Page { title: title.into(), text: text.into(), request, ..Page::default() };
        self.dialog = Some(Dialog::Page(page));
    }

    fn ask(&mut self, question: Question) {
        let earlier = self.unsent.extract_if(.., |(asked, _)| *asked == question).next();
        let input = Input::new(earlier.map(|(_, text)| text).unwrap_or_default());
        self.dialog = Some(Dialog::Prompt(question, input));
    }
}

fn pasted(input: &Input, text: &str) -> Input {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (value, cursor) = (input.value().chars(), input.cursor());
    let whole = value.clone().take(cursor).chain(text.chars()).chain(value.skip(cursor));
    Input::new(whole.collect()).with_cursor(cursor + text.chars().count())
}

fn answer(question: Question, text: &str) -> Option<Action> {
    let with_text =
        |verb, to: String| AmpCommand { stdin: text.into(), ..AmpCommand::of([verb, &to, "-"]) };
    let command = match &question {
        Question::Deny(id) => AmpCommand::of(["deny", "--", &id.to_string(), text]),
        _ if text.trim().is_empty() => return None,
        Question::Answer(id) => with_text("answer", id.to_string()),
        Question::Send(to) => with_text("send", to.to_string()),
        Question::Reply(id, _) => with_text("reply", id.to_string()),
        Question::Spawn => {
            // With a quote left open it is one word, which `spawn` refuses as a name.
            let words = shlex::split(text).unwrap_or_else(|| vec![text.into()]);
            AmpCommand { words: [vec!["spawn".into()], words].concat(), ..AmpCommand::default() }
        }
    };
    Some(Action::Run(AmpCommand { answer: Some((question, text.into())), ..command }))
}

//! `amp top`. `model` holds the monitor's events, `keys` decides, `view` draws, and this module
//! does the I/O. The dashboard makes every change by running one of amp's own commands.

mod command;
mod keys;
mod model;
mod tree;
mod view;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use amp_mesh_api::{Context, views};
use amp_mesh_host::Home;
use amp_mesh_monitor::{Monitor, Picture, Start, Viewer, this_host};
use amp_mesh_protocol::{Address, Error, ErrorCode, Result, err};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, EventStream};
use crossterm::execute;
use futures_util::StreamExt;
use ratatui::DefaultTerminal;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until};

use self::command::Outcome;
use self::keys::Action;
use self::model::Model;
use crate::{print, signals};

/// However much happens, the screen is drawn no more often than this.
const FRAME: Duration = Duration::from_millis(25);

/// The pause between two captures of a pane, and the pause after a capture has failed.
const PANE_FRAME: Duration = Duration::from_millis(60);
const PANE_RETRY: Duration = Duration::from_secs(1);

pub(crate) fn has_a_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub(crate) async fn run(context: &Context) -> Result<()> {
    if !print::wants_json() && !has_a_terminal() {
        return Err(err!(Conflict, "the dashboard needs a terminal")
            .hint("`amp top --json` prints its events, and `amp ls` the agents"));
    }
    let start = Start { after: None, history: Some(model::HISTORY) };
    let (mut monitor, _) = Monitor::of_everything(&context.home, start).await?;
    if print::wants_json() {
        loop {
            for (name, data) in monitor.next().await.into_iter().filter_map(views::event) {
                print::json(&print::merged(data, json!({"event": name})))?;
            }
        }
    }
    let (home, model) = (context.home.clone(), Model::new(this_host(&context.home)));
    let mut top =
        Top { home, monitor, model, commands: JoinSet::new(), pages: JoinSet::new(), pane: None };
    loop {
        // Listen afresh each time, so that a Ctrl-C pressed while attached does not quit.
        let interrupted = signals::interruption()?;
        let shown = tokio::select! {
            shown = top.show() => shown,
            () = interrupted => return Ok(()),
        };
        let shown = shown.map_err(|cause| Error::io("use the terminal", &cause))?;
        let Some(agent) = shown else { break };
        top.pane = None;
        top.model.on_outcome(command::attach(&top.home, &agent).await, Instant::now());
    }
    // A message that was entered just before `q` is still sent.
    for outcome in top.commands.join_all().await {
        outcome.result.map_err(|failure| Error::new(ErrorCode::Other, failure))?;
    }
    Ok(())
}

/// The terminal in full-screen mode. Dropping this restores it.
struct Screen(DefaultTerminal);

impl Screen {
    fn take() -> io::Result<Self> {
        let screen = Self(ratatui::try_init()?);
        // Without this, pasted text would be taken for key presses.
        execute!(io::stdout(), EnableBracketedPaste).map(|()| screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = ratatui::try_restore();
    }
}

struct Top {
    home: Home,
    monitor: Monitor,
    model: Model,
    commands: JoinSet<Outcome>,
    /// The commands that only show something.
    pages: JoinSet<Outcome>,
    pane: Option<Watched>,
}

/// The previewed pane. A separate task follows it, so that other events do not cancel its wait.
struct Watched {
    agent: Address,
    pictures: mpsc::Receiver<Result<Picture>>,
    _following: JoinSet<()>,
}

impl Top {
    /// Runs the dashboard until the person quits, or picks an agent to attach to.
    async fn show(&mut self) -> io::Result<Option<Address>> {
        let (mut screen, mut input) = (Screen::take()?, EventStream::new());
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let (mut seconds, mut drawn_at) = (interval(Duration::from_secs(1)), Instant::now());
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_dirty = true;
        loop {
            self.watch_the_selected();
            tokio::select! {
                            biased;
                () = sleep_until((drawn_at + FRAME).into()), if is_dirty => {
                    screen.0.draw(|frame| view::draw(frame, &mut self.model, has_colour))?;
                    (drawn_at, is_dirty) = (Instant::now(), false);
                    continue;
                }
                event = input.next() => {
                    let Some(event) = event.transpose()? else { return Ok(None) };
                    match self.model.on_input(&event, Instant::now()) {
                        Some(Action::Quit) => return Ok(None),
                        Some(Action::Attach(agent)) => return Ok(Some(agent)),
                        Some(Action::Run(command)) => {
                            let is_page = command.title.is_some();
                            let set = if is_page { &mut self.pages } else { &mut self.commands };
                            set.spawn(command.run(self.home.clone()));
                        }
                        None => {}
                    }
                }
                Some(Ok(outcome)) = self.commands.join_next() => {
                    self.model.on_outcome(outcome, Instant::now());
                }
                Some(Ok(outcome)) = self.pages.join_next() => {
                    self.model.on_outcome(outcome, Instant::now());
                }
                Some(picture) = async { self.pane.as_mut()?.pictures.recv().await } => {
                    self.model.picture = Some(picture);
                }
                _ = seconds.tick() => self.model.on_tick(Instant::now()),
                events = self.monitor.next() => self.model.on_events(events),
            }
            is_dirty = true;
        }
    }

    fn watch_the_selected(&mut self) {
        let wanted = self.model.previewed();
        if wanted != self.pane.as_ref().map(|pane| &pane.agent) {
            self.pane = wanted.cloned().map(|agent| Watched::start(&self.home, agent));
            self.model.picture = None;
        }
    }
}

impl Watched {
    fn start(home: &Home, agent: Address) -> Self {
        let ((news, pictures), mut following) = (mpsc::channel(1), JoinSet::new());
        let (home, address) = (home.clone(), agent.clone());
        following.spawn(async move {
            loop {
                let mut viewer = Viewer::new(&home, address.clone(), None);
                let error = loop {
                    match viewer.next().await {
                        Ok(Some(picture)) => drop(news.send(Ok(picture)).await),
                        Ok(None) => {}
                        Err(error) => break error,
                    }
                    sleep(PANE_FRAME).await;
                };
                let _ = news.send(Err(error)).await;
                sleep(PANE_RETRY).await;
            }
        });
        Self { agent, pictures, _following: following }
    }
}

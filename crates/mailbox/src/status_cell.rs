//! What an outlet has last seen of its reader. Following it makes nobody look.

use amp_mesh_protocol::{AgentState, Result, Timestamp};
use tokio::sync::watch;

use crate::writer::closing;
use crate::{Capture, Occupation, Presence};

/// Whatever shows a mailbox's mail to its reader.
pub trait Outlet: Send + Sync + 'static {
    /// What the reader is doing now or, if `until` is not empty, once it is in one of those states.
    fn presence(
        &self,
        until: Vec<AgentState>,
        with_screen: bool,
    ) -> impl Future<Output = Result<Presence>> + Send;
}

/// How many wait for news. While nobody does, an outlet need not keep up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audience {
    pub followers: usize,
    /// Of the screen.
    pub viewers: usize,
}

#[derive(Clone, Default)]
pub struct StatusCell {
    pub(crate) sign: watch::Sender<Sign>,
    screen: watch::Sender<Option<Capture>>,
    audience: watch::Sender<Audience>,
    pub(crate) knock: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Sign {
    /// `None` until the first look.
    pub presence: Option<Presence>,
    pub since: Timestamp,
    pub provider: Option<String>,
    pub task: Option<Occupation>,
}

impl StatusCell {
    pub fn show(&self, presence: Presence) {
        self.sign.send_if_modified(|sign| {
            if sign.presence.as_ref().map(|it| it.state) != Some(presence.state) {
                sign.since = Timestamp::now();
            }
            sign.presence.replace(presence) != sign.presence
        });
    }

    pub fn show_provider(&self, label: &str) {
        self.sign.send_modify(|sign| sign.provider = Some(label.into()));
    }

    pub fn show_task(&self, task: Option<Occupation>) {
        self.sign.send_if_modified(|sign| std::mem::replace(&mut sign.task, task) != sign.task);
    }

    /// `None` while nobody views it.
    pub fn show_screen(&self, screen: Option<Capture>) {
        self.screen.send_if_modified(|shown| std::mem::replace(shown, screen) != *shown);
    }

    pub fn audience(&self) -> watch::Receiver<Audience> {
        self.audience.subscribe()
    }

    /// Changes when mail has arrived and is about to be stored, so that an outlet can get ready.
    pub fn knocks(&self) -> watch::Receiver<()> {
        self.knock.subscribe()
    }

    /// Counts one more in the audience, until the result is dropped.
    pub(crate) fn seat(&self, count: fn(&mut Audience) -> &mut usize) -> Seat<'_> {
        self.audience.send_modify(|audience| *count(audience) += 1);
        Seat { status_cell: self, count }
    }

    /// Waits for a screen other than the `known` one.
    pub(crate) async fn screen(&self, known: Option<u32>) -> Result<Capture> {
        let (_seat, mut screen) = (self.seat(|it| &mut it.viewers), self.screen.subscribe());
        let news = screen.wait_for(|it| it.as_ref().is_some_and(|it| Some(it.version) != known));
        news.await.ok().and_then(|it| it.clone()).ok_or_else(closing)
    }
}

pub(crate) struct Seat<'a> {
    status_cell: &'a StatusCell,
    count: fn(&mut Audience) -> &mut usize,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.status_cell.audience.send_modify(|audience| *(self.count)(audience) -= 1);
    }
}

/// For a reader that has no pane to look at. A wait for a state that never comes ends when the
/// mailbox passes to a sidecar, which closes the asker's link.
impl Outlet for StatusCell {
    async fn presence(&self, until: Vec<AgentState>, _: bool) -> Result<Presence> {
        let is_meant = |it: &Presence| until.is_empty() || until.contains(&it.state);
        let mut sign = self.sign.subscribe();
        let shown = sign.wait_for(|sign| sign.presence.as_ref().is_some_and(is_meant)).await;
        shown.ok().and_then(|sign| sign.presence.clone()).ok_or_else(closing)
    }
}

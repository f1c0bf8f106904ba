//! Starting, listing and stopping agents, for the commands that share these steps.

use std::time::Duration;

use amp_mesh_mailbox::Presence;
use amp_mesh_mailbox::host::Lock;
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Name, Result};
use amp_mesh_sidecar::agent::{Agent, Binding};
use amp_mesh_sidecar::launch::{self, Orders};
use amp_mesh_sidecar::tmux::{Pane, Snapshot, Tmux};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::arguments::within;
use crate::context::Context;
use crate::{lookup, print};

/// A program that fails to start does so within this time. One that is slower to show a prompt is
/// not waited for, since its mail is kept.
const FAILS_WITHIN: Duration = Duration::from_secs(2);

/// Long enough for a frozen sidecar to be replaced.
const ANSWER_WITHIN: Duration = Duration::from_secs(6);

/// One row of `amp ls`.
#[derive(Serialize)]
pub(crate) struct Listing {
    pub name: Name,
    pub address: Address,
    pub state: AgentState,
    pub pending: u64,
    pub provider: Option<String>,
    pub pane: Option<String>,
    pub sidecar_pid: Option<u32>,
    pub rule: String,
    /// Why its mailbox cannot be read.
    pub problem: Option<Error>,
}

pub(crate) async fn list(context: &Context) -> Vec<Listing> {
    let mut asking = JoinSet::new();
    for name in context.directory().agents() {
        let context = context.clone();
        asking.spawn(async move { describe(&context, name).await });
    }
    let mut listings = asking.join_all().await;
    // One may have been removed while we asked.
    listings.retain(|listing| context.home.mailbox(&listing.name).path().exists());
    listings.sort_by(|a, b| a.name.cmp(&b.name));
    listings
}

pub(crate) async fn describe(context: &Context, name: Name) -> Listing {
    let mut mailbox = context.mailbox(&name);
    let ask = async { Ok((mailbox.counts().await?.pending, mailbox.presence(false).await?)) };
    let answer = answered(ask).await;
    let problem = answer.as_ref().err().cloned();
    let (pending, presence) = answer.unwrap_or_else(|error| (0, lookup::trouble(error)));
    let files = context.home.mailbox(&name);
    let agent = Agent::load(&context.home, &name).ok();
    let binding = agent.as_ref().and_then(|it| it.binding.as_ref()).filter(|_| files.is_running());
    Listing {
        address: name.clone().into(),
        state: presence.state,
        pending,
        provider: agent.as_ref().map(|agent| agent.reader.label().into()),
        pane: binding.map(|binding| binding.pane.id.clone()),
        sidecar_pid: binding.and(Lock::holder(&files.lock())).map(|sidecar| sidecar.pid),
        rule: presence.rule,
        problem,
        name,
    }
}

/// Reports an agent that has just been started.
pub(crate) async fn announce(context: &Context, name: &Name) {
    let listing = describe(context, name.clone()).await;
    context.report(&listing, || {
        let pane = listing.pane.as_deref().unwrap_or("none");
        let started = format!("{name} is in pane {pane}, {}", listing.state);
        match listing.state {
            AgentState::Blocked => format!("{started}: {}; `amp attach {name}`", listing.rule),
            _ => started,
        }
    });
}

/// A launch that has passed every check that needs nothing to be created.
pub(crate) struct Launch {
    pub orders: Orders,
    pub raw: bool,
    tmux: Tmux,
}

impl Launch {
    pub(crate) async fn prepare(context: &Context, name: &Name, agent: &Agent) -> Result<Self> {
        let recipe = agent.recipe.as_ref().ok_or_else(|| {
            Error::new(ErrorCode::Conflict, format!("\"{name}\" was adopted, not spawned"))
        })?;
        let provider = agent.provider(&context.home)?;
        let tmux = Tmux::usable(&context.config).await?;
        context.home.prepare()?;
        let orders = Orders::prepare(&context.home, name, &provider, recipe)?;
        Ok(Self { orders, raw: provider.is_raw(), tmux })
    }

    /// Starts the program of a registered, stopped agent. If that fails, it is stopped again.
    pub(crate) async fn run(self, context: &Context, name: &Name, agent: &mut Agent) -> Result<()> {
        let binding = self.orders.open_pane(&context.home, name, &self.tmux, self.raw).await?;
        let pane = binding.pane.clone();
        let started = async {
            bind(context, name, agent, binding).await?;
            self.orders.release(&context.home, name)?;
            let shown =
                |state: &AgentState| !matches!(state, AgentState::Starting | AgentState::Unknown);
            let shown: Vec<_> = AgentState::ALL.iter().copied().filter(shown).collect();
            match within(FAILS_WITHIN, context.mailbox(name).await_presence(&shown)).await? {
                Some(presence) if presence.state == AgentState::Exited => {
                    Err(early_exit(&pane).await)
                }
                _ => Ok(()),
            }
        };
        let result = started.await;
        if result.is_err() {
            let _ = stop(context, name).await;
            let _ = pane.kill().await;
        }
        result
    }
}

/// Creates an agent and starts its program. If that fails, nothing is left behind.
pub(crate) async fn spawn(context: &Context, name: &Name, mut agent: Agent) -> Result<()> {
    let launch = Launch::prepare(context, name, &agent).await?;
    if launch.orders.runs_a_shell() && !launch.raw {
        warn_of_a_shell();
    }
    context.broker().register(name, launch.raw).await?;
    let launched = launch.run(context, name, &mut agent).await;
    if launched.is_err() {
        let _ = context.broker().remove(name).await;
    }
    launched
}

pub(crate) fn warn_of_a_shell() {
    print::note("Warning: this is a shell, which will run its mail, headers and all; see --raw");
}

/// Gives a stopped agent its pane, and returns once a sidecar watches it.
pub(crate) async fn bind(
    context: &Context,
    name: &Name,
    agent: &mut Agent,
    binding: Binding,
) -> Result<()> {
    agent.bind(&context.home, name, binding)?;
    context.broker().start(name).await?;
    context.mailbox(name).presence(false).await.map(drop)
}

async fn early_exit(pane: &Pane) -> Error {
    const LAST_LINES: usize = 15;
    let status = pane.exit_status().await;
    let output = pane.scrollback().await.unwrap_or_default();
    let is_output = |line: &&str| !line.is_empty() && !line.starts_with("Pane is dead");
    let lines: Vec<_> = output.lines().map(str::trim_end).filter(is_output).collect();
    let lines = lines.iter().skip(lines.len().saturating_sub(LAST_LINES));
    let output: String = lines.map(|line| format!("\n  {line}")).collect();
    let status = status.map(|status| format!(" with status {status}")).unwrap_or_default();
    let said = if output.is_empty() { "" } else { "; its last output:" };
    Error::new(ErrorCode::LaunchFailed, format!("the program ended at once{status}{said}{output}"))
        .hint("run the command by hand to see what it needs")
}

/// Ends the agent and its sidecar, and keeps its mailbox.
pub(crate) async fn stop(context: &Context, name: &Name) -> Result<()> {
    let agent = Agent::load(&context.home, name).ok();
    let (spawned, adopted): (Vec<_>, Vec<_>) = agent.iter().partition(|it| it.recipe.is_some());
    // A sidecar should see its program end, to settle what it was typing. But it must take its
    // pipe off an adopted pane while that is still marked as ours.
    for agent in spawned {
        launch::end(&context.home, name, agent).await;
    }
    context.broker().stop(name).await?;
    for agent in adopted {
        launch::end(&context.home, name, agent).await;
    }
    Ok(())
}

/// Whether mail for `name` will wait until somebody resumes it.
pub(crate) fn is_offline(context: &Context, name: &Name) -> bool {
    let lives = || Agent::load(&context.home, name).is_ok_and(|it| it.live_binding().is_some());
    !(name.is_me() || (context.home.mailbox(name).is_running() && lives()))
}

/// What the agent is doing now.
pub(crate) async fn presence(
    context: &Context,
    name: &Name,
    with_screen: bool,
) -> Result<Presence> {
    answered(context.mailbox(name).presence(with_screen)).await
}

async fn answered<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    within(ANSWER_WITHIN, question).await?.ok_or_else(lookup::silent)
}

/// The agent's pane and its screen, if that pane is still its own.
pub(crate) async fn pane(context: &Context, name: &Name) -> Result<(Pane, Snapshot)> {
    let none = || {
        Error::new(ErrorCode::Conflict, format!("\"{name}\" has no pane"))
            .hint(format!("`amp resume {name}` starts it"))
    };
    let binding = Agent::load(&context.home, name)?.binding.ok_or_else(none)?;
    match binding.pane.snapshot().await {
        Ok(Some(snapshot)) => Ok((binding.pane, snapshot)),
        Err(error) if binding.process.is_alive() => Err(error),
        _ => Err(none()),
    }
}

//! Starting and stopping agents.

use std::path::PathBuf;
use std::time::Duration;

use crate::hire::Hire;
use amp_mesh_host::{Home, Lock, Process, files};
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Name, Result};
use amp_mesh_sidecar::agent::{Agent, Binding, last_words};
use amp_mesh_sidecar::launch::{self, Orders};
use amp_mesh_sidecar::tmux::{Pane, Snapshot, Tmux};
use amp_mesh_tasks::task::Side;
use amp_mesh_workspace::Cleared;
use amp_mesh_workspace::Worktree;

use crate::context::Context;
use crate::{presence, within};

/// A program that fails to start does so within this time. One that is slower to show a prompt is
/// not waited for, since its mail is kept.
const FAILS_WITHIN: Duration = Duration::from_secs(2);

/// Starts the program of a registered agent, in place of any earlier one. If that fails, the agent
/// is stopped.
pub async fn launch(context: &Context, name: &Name, mut agent: Agent) -> Result<()> {
    let home = &context.home;
    let recipe = agent.recipe.as_ref().ok_or_else(|| {
        Error::new(ErrorCode::Conflict, format!("\"{name}\" was adopted, not spawned"))
    })?;
    let provider = agent.reader.load(home)?;
    let tmux = Tmux::usable(&context.config).await?;
    if let Some(worktree) = Worktree::of(home, name)? {
        context.warn_of_all(worktree.check_out(&recipe.directory).await?);
    }
    let orders = Orders::prepare(home, name, &provider, recipe)?;
    if agent.binding.is_some() {
        stop(context, name).await?;
    } else if orders.runs_a_shell() && !provider.is_raw() {
        warn_of_a_shell(context);
    }

    let (binding, warnings) = orders.open_pane(home, name, &tmux, provider.is_raw()).await?;
    warnings.iter().for_each(|warning| tracing::warn!(agent = %name, warning));
    context.warn_of_all(warnings);
    let pane = binding.pane.clone();
    let started = async {
        bind(context, name, &mut agent, binding).await?;
        pane.keep_after_exit().await?;
        orders.release(home, name)?;
        let shown = |it: &AgentState| !matches!(it, AgentState::Starting | AgentState::Unknown);
        let shown: Vec<_> = AgentState::ALL.iter().copied().filter(shown).collect();
        let presence =
            match within(FAILS_WITHIN, context.mailbox(name).await_presence(&shown)).await? {
                Some(presence) => Ok(presence),
                // On a machine under load, it may have ended since the last look.
                None => presence::local(context, name, false).await,
            };
        match presence {
            Ok(presence) if presence.state == AgentState::Exited => {
                let message = format!("the program ended at once{}", last_words::of(&pane).await);
                Err(Error::new(ErrorCode::LaunchFailed, message)
                    .hint("run the command by hand to see what it needs"))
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

/// Starts the program of a spawned agent again, if it has ended. Returns whether it had.
pub async fn revive(context: &Context, name: &Name) -> Result<bool> {
    let state = context.mailbox(name).presence(false).await?.state;
    if !matches!(state, AgentState::Stopped | AgentState::Exited) {
        return Ok(false);
    }
    refuse_a_foremans_launch(context, name)?;
    note_restart(context, name).await?;
    launch(context, name, Agent::load(&context.home, name)?).await.map(|()| true)
}

fn refuse_a_foremans_launch(context: &Context, name: &Name) -> Result<()> {
    let (message, hint) = match Hire::load(&context.home, name)? {
        Some(Hire { approval: Some(_), .. }) => {
            ("waits for the person's approval", format!("they can run `amp approve {name}`"))
        }
        Some(Hire { due: true, .. }) => {
            ("is being started", format!("`amp wait {name}` waits for that"))
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorCode::Conflict, format!("\"{name}\" {message}")).hint(hint))
}

/// Creates an agent and starts its program. If that fails, nothing is left behind.
pub async fn spawn(
    context: &Context,
    name: &Name,
    agent: Agent,
    worktree: Option<&Worktree>,
    by: &Address,
) -> Result<()> {
    context.broker().register(name, agent.reader.load(&context.home)?.is_raw(), by).await?;
    let launched = async {
        worktree.map(|worktree| worktree.save(&context.home, name)).transpose()?;
        launch(context, name, agent).await
    };
    let launched = launched.await;
    if launched.is_err() {
        let _ = remove(context, name).await;
    }
    launched
}

/// For an agent that has done no work.
pub async fn remove(context: &Context, name: &Name) -> Result<()> {
    to_end(&context.home, name)?;
    let _ = vacate(context, name).await;
    context.broker().remove(name).await
}

pub fn warn_of_a_shell(context: &Context) {
    context.warn("this is a shell, which will run its mail, headers and all; see --raw");
}

/// Gives a stopped agent its pane, and returns once a sidecar watches it.
pub async fn bind(
    context: &Context,
    name: &Name,
    agent: &mut Agent,
    binding: Binding,
) -> Result<()> {
    agent.bind(&context.home, name, binding)?;
    files::remove(&context.home.mailbox(name).stopped_marker())?;
    context.broker().start(name).await?;
    context.mailbox(name).presence(false).await.map(drop)
}

/// Tells a new program of the tasks that its predecessor had begun.
pub async fn note_restart(context: &Context, name: &Name) -> Result<()> {
    let mut tasks = context.tasks(name);
    for task in tasks.list(Some(Side::Worker)).await?.into_iter().filter(|task| task.begun) {
        let note = format!(
            "Your program ended and was started again. Task {} is still open: read that message \
             again if you no longer have it, see what is already done, then finish it and report. \
             Your background jobs have ended.",
            task.id.short()
        );
        tasks.nudge(task.id, note).await?;
    }
    Ok(())
}

/// Ends the agent and its sidecar, and keeps its mailbox.
pub async fn stop(context: &Context, name: &Name) -> Result<()> {
    let agent = to_end(&context.home, name)?;
    let (spawned, adopted): (Vec<_>, Vec<_>) = agent.iter().partition(|it| it.recipe.is_some());
    // A sidecar should see its program end, to settle what it was typing. But it must take its
    // pipe off an adopted pane while that is still marked as ours.
    for agent in spawned {
        end(&context.home, name, agent).await;
    }
    context.broker().stop(name).await?;
    for agent in adopted {
        end(&context.home, name, agent).await;
    }
    Ok(())
}

/// The record by which an agent's program is ended. `None` if there is no such program.
///
/// Only the record says whether the program is ours to end, so this fails while one runs without it.
pub(crate) fn to_end(home: &Home, name: &Name) -> Result<Option<Agent>> {
    let error = match Agent::load(home, name) {
        Ok(agent) => return Ok(Some(agent)),
        Err(error) => error,
    };
    let Some(Process { pid, .. }) = running_program(home, name)? else { return Ok(None) };
    let message = format!("the program of \"{name}\" cannot be ended without its record: {error}");
    Err(Error::new(ErrorCode::Damaged, message)
        .hint(format!("restore its agent.json, or end process {pid} yourself, and try again")))
}

/// From the links that are named `PID.START`, and lead to the name of an agent.
fn running_program(home: &Home, name: &Name) -> Result<Option<Process>> {
    let process = |link: &PathBuf| {
        link.read_link().ok().filter(|target| target.as_os_str() == name.as_str())?;
        let (pid, started) = link.file_name()?.to_str()?.split_once('.')?;
        Some(Process { pid: pid.parse().ok()?, started: started.parse().ok()? })
    };
    Ok(files::list(&home.bound_pids())?.iter().filter_map(process).find(|it| it.is_alive()))
}

/// Ends the program on purpose, so that its tasks wait for it instead of failing.
pub async fn end(home: &Home, name: &Name, agent: &Agent) {
    let _ = files::touch(&home.mailbox(name).stopped_marker());
    launch::end(home, name, agent).await;
}

/// Stops an agent that is about to be removed, and clears away its worktree if it has one.
pub async fn vacate(context: &Context, name: &Name) -> Result<Option<(Worktree, Cleared)>> {
    to_end(&context.home, name)?;
    dismiss_foreman(&context.home, name).await?;
    stop(context, name).await?;
    let Ok(Some(worktree)) = Worktree::of(&context.home, name) else { return Ok(None) };
    let cleared = match other_in(context, name, &worktree) {
        Ok(Some(other)) => Cleared::Kept(format!("{other} works in it")),
        Ok(None) => worktree.clear_away().await,
        Err(error) => Cleared::Kept(format!("another agent may work in it, and {error}")),
    };
    Ok(Some((worktree, cleared)))
}

/// An agent other than `owner` that works in this checkout.
fn other_in(context: &Context, owner: &Name, worktree: &Worktree) -> Result<Option<Name>> {
    for other in context.directory().list()?.into_iter().filter(|it| it != owner && it.is_agent()) {
        let directory = match Agent::load(&context.home, &other) {
            // It has no program, or has just been removed.
            Err(it) if matches!(it.code, ErrorCode::Conflict | ErrorCode::UnknownAddress) => None,
            agent => agent?.directory(),
        };
        if directory.is_some_and(|it| it.starts_with(&worktree.path)) {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

/// Or it might start the program behind our back. A foreman that calls this stays.
async fn dismiss_foreman(home: &Home, name: &Name) -> Result<()> {
    let foreman = || Lock::holder(&home.mailbox(name).foreman_lock());
    if foreman().is_some_and(|it| it.pid == std::process::id()) {
        return Ok(());
    }
    // Its last act may be to put the hire on file again, for the broker to start another.
    for _ in 0..3 {
        Hire::close(home, name)?;
        let Some(foreman) = foreman() else { break };
        Process::end_all(&[foreman], FAILS_WITHIN).await;
    }
    Ok(())
}

/// The agent's pane and its screen, if that pane is still its own.
pub async fn pane(context: &Context, name: &Name) -> Result<(Pane, Snapshot)> {
    let none = || {
        Error::new(ErrorCode::Conflict, format!("\"{name}\" has no pane"))
            .hint(format!("`amp resume {name}` starts it"))
    };
    let binding = Agent::load(&context.home, name)?.binding.ok_or_else(none)?;
    match binding.snapshot().await {
        Ok(Some(snapshot)) => Ok((binding.pane, snapshot)),
        Err(error) if binding.process.is_alive() => Err(error),
        _ => Err(none()),
    }
}

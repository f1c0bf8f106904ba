//! Starting and stopping the agents of this host, with no regard to who may.
//!
//! Each of these writes what it wants into the agent's record first, so any of them may be cut
//! short and repeated. The sidecar does the launching: see `sidecar/src/lifecycle/`.

use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::lifecycle::{Launch, Spawner};
use amp_mesh_host::{Environment, Home, Lifecycle, NewMailbox, Phase, Process, files, record};
use amp_mesh_protocol::{Address, Backoff, Error, MessageId, Name, Result, err};
use amp_mesh_sidecar::agent::{Agent, Binding, Record};
use amp_mesh_sidecar::tmux::{Pane, Snapshot};
use amp_mesh_sidecar::{checkouts, launch};
use amp_mesh_workspace::Worktree;

use crate::Context;

/// Between looks at the record of an agent that is being launched.
const LAUNCH_CHECK: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(15));

/// Creates an agent's mailbox together with its `record`, which starts its sidecar.
pub(crate) async fn create(
    context: &Context,
    mut mailbox: NewMailbox,
    record: &Record,
    by: &Address,
) -> Result<()> {
    let (home, name) = (&context.home, &mailbox.name.clone());
    let is_the_persons = by.is_local(&Name::me()) && was_never_launched(context, name);
    if is_the_persons && context.directory().card(name)?.raw == mailbox.raw {
        for (file, content) in &mailbox.files {
            files::write_json(&home.mailbox(name).path().join(file), content)?;
        }
        record::create(home, name, record)?;
        return context.broker().restart(name).await;
    }
    mailbox.files.insert(record::FILE.into(), record::content(record));
    match context.broker().register(mailbox, by).await {
        // The broker died before it could answer, and the next one was asked again.
        Err(_) if Lifecycle::is(home, name, |it| it.launch.id == record.lifecycle.launch.id) => {
            Ok(())
        }
        registered => registered,
    }
}

/// Whether `name` is a mailbox with no record, as a `spawn` of 0.1.0 left it when it was interrupted.
pub(crate) fn was_never_launched(context: &Context, name: &Name) -> bool {
    matches!(Lifecycle::of(&context.home, name), Ok(None))
        && context.directory().card(name).is_ok_and(|card| card.is_agent() && !card.paneless)
}

/// Whether `name` was created by a command that made this very `request`, and died before the outcome.
pub(crate) fn is_unfinished(home: &Home, name: &Name, request: MessageId) -> bool {
    let has_died = |it: Spawner| it.request == request && !it.process.is_alive();
    Lifecycle::is(home, name, |life| life.launch.spawner.is_some_and(has_died))
}

/// Waits until the sidecar has launched the agent, or has failed to.
pub(crate) async fn await_launch(context: &Context, name: &Name) -> Result<()> {
    let mut mailbox = context.mailbox(name);
    for pause in LAUNCH_CHECK.pauses() {
        let Lifecycle { phase, launch, .. } = Record::load(&context.home, name)?.lifecycle;
        if phase == Phase::Launching {
            // This brings the broker back if it has died, and fails if no sidecar can start.
            mailbox.info().await?;
            tokio::time::sleep(pause).await;
            continue;
        }
        context.warn_of_all(launch.warnings);
        if let Some(failure) = launch.failure {
            return Err(failure);
        }
        if matches!(phase, Phase::Stopped | Phase::ShutDown | Phase::Lost) {
            return Err(err!(Conflict, "\"{name}\" was stopped as it started")
                .hint(format!("`amp resume {name}` starts it")));
        }
        break;
    }
    Ok(())
}

/// Whether the agent needs [`resume`] to run. One whose launch is under way does not.
pub(crate) async fn has_ended(context: &Context, name: &Name) -> Result<bool> {
    use amp_mesh_protocol::AgentState::{Exited, Stopped};
    let life = Record::load(&context.home, name)?.lifecycle;
    let (message, hint) = match life.phase {
        _ if life.approval.is_some() => {
            ("waits for the person's approval", format!("they can run `amp approve {name}`"))
        }
        Phase::AwaitingTask => (
            "starts when its task has reached it",
            "`amp task ls` shows what that waits for".into(),
        ),
        Phase::Finished => return Err(being_removed(name)),
        Phase::Launching => return Ok(false),
        Phase::Stopped | Phase::ShutDown | Phase::Lost => return Ok(true),
        _ => {
            let state = context.mailbox(name).presence(false).await?.state;
            return Ok(matches!(state, Stopped | Exited));
        }
    };
    Err(err!(Conflict, "\"{name}\" {message}").hint(hint))
}

fn being_removed(name: &Name) -> Error {
    err!(Conflict, "\"{name}\" is being removed")
        .hint(format!("give the work to a new worker; if it stays, `amp rm {name}` finishes that"))
}

/// Starts a spawned agent's program again if it has ended, or sees a launch through that is under
/// way. Returns whether there was a launch.
pub async fn resume(context: &Context, name: &Name, environment: Environment) -> Result<bool> {
    if has_ended(context, name).await? {
        relaunch(context, name, Launch::new(Some(environment)), None).await?;
    } else if Lifecycle::is(&context.home, name, |it| it.phase == Phase::Launching) {
        // The command that asked for it may have died before it told the broker.
        context.broker().restart(name).await?;
        await_launch(context, name).await?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// With `adopted`, the program runs already, in the pane that this is bound to.
pub(crate) async fn relaunch(
    context: &Context,
    name: &Name,
    launch: Launch,
    adopted: Option<(Agent, Binding)>,
) -> Result<()> {
    let home = &context.home;
    let asking = Record::update(home, name, |record| {
        if record.lifecycle.phase == Phase::Finished {
            return Err(being_removed(name));
        }
        record.lifecycle.resume(Launch { has_pane: adopted.is_some(), ..launch });
        let Some((agent, binding)) = adopted else { return Ok(()) };
        record.agent.reader = agent.reader;
        record.agent.bind(home, name, binding)
    });
    asking.await?;
    // The next sidecar gets the new environment.
    context.broker().restart(name).await?;
    await_launch(context, name).await
}

/// Ends the agent's program, and keeps its mailbox. An adopted program is only let go.
pub async fn stop(context: &Context, name: &Name) -> Result<()> {
    end_after(context, name, |life| life.stop(false)).await
}

/// Stops it as `amp down` does, so that `amp up` brings it back. Returns whether it was running.
pub(crate) async fn shut_down(context: &Context, name: &Name) -> Result<bool> {
    if !Lifecycle::is(&context.home, name, |it| it.has_pane() || it.phase == Phase::Launching) {
        return Ok(false);
    }
    end_after(context, name, |life| life.stop(true)).await.map(|()| true)
}

/// Makes a `change` to the lifecycle that tells the sidecar why, and then ends the program.
async fn end_after(
    context: &Context,
    name: &Name,
    change: impl FnOnce(&mut Lifecycle),
) -> Result<()> {
    let home = &context.home;
    to_end(home, name)?;
    mark(context, name, change).await;
    // A sidecar should see its program end, to settle what it was typing. But it must take its
    // pipe off an adopted pane while that is still marked as ours.
    let agent = to_end(home, name)?;
    let (spawned, adopted): (Vec<_>, Vec<_>) = agent.iter().partition(|it| it.recipe.is_some());
    for agent in spawned {
        launch::end(home, name, agent).await;
    }
    context.broker().restart(name).await?;
    for agent in adopted {
        launch::end(home, name, agent).await;
    }
    Ok(())
}

/// A program must be stoppable on a full disk, or with a damaged record, so this only warns.
pub(crate) async fn mark(context: &Context, name: &Name, change: impl FnOnce(&mut Lifecycle)) {
    let marking = record::update(&context.home, name, |record: &mut Record| {
        change(&mut record.lifecycle);
        Ok(())
    });
    if let Err(error) = marking.await {
        context.warn(format!("cannot record that {name} was stopped: {error}"));
    }
}

/// Stops the agent and deletes its mailbox. Returns its checkout and the reason, if that has to stay.
pub async fn remove(context: &Context, name: &Name) -> Result<Option<(Worktree, String)>> {
    let for_good = |life: &mut Lifecycle| {
        life.task = None;
        life.approval = None;
        life.stop(false);
    };
    end_after(context, name, for_good).await?;
    // Clearing a checkout takes time, in which nothing may start the agent again.
    let mut was_resumed = false;
    let finish = |life: &mut Lifecycle| {
        was_resumed = life.has_pane();
        life.enter(Phase::Finished);
    };
    mark(context, name, finish).await;
    if was_resumed && let Some(agent) = to_end(&context.home, name)? {
        launch::end(&context.home, name, &agent).await;
    }
    let kept = checkouts::clear_all(&context.home, name).await.pop();
    context.broker().remove(name).await.map(|()| kept)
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
    Err(err!(Damaged, "the program of \"{name}\" cannot be ended without its record: {error}")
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

/// The agent's pane and its screen, if that pane is still its own.
pub async fn pane(context: &Context, name: &Name) -> Result<(Pane, Snapshot)> {
    let none =
        || err!(Conflict, "\"{name}\" has no pane").hint(format!("`amp resume {name}` starts it"));
    let binding = Agent::load(&context.home, name)?.binding.ok_or_else(none)?;
    match binding.snapshot().await {
        Ok(Some(snapshot)) => Ok((binding.pane, snapshot)),
        Err(error) if binding.process.is_alive() => Err(error),
        _ => Err(none()),
    }
}

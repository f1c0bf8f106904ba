//! One process per hire: it waits for approval, launches the agent, and clears it away once its
//! result is safe. The broker starts another if it is killed, so every step can be taken twice.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use crate::hire::Hire;
use amp_mesh_host::{Home, Lock, daemon};
use amp_mesh_mailbox::{Draft, Goal};
use amp_mesh_protocol::{
    Address, AgentState, Content, ErrorCode, IoContext, Kind, MessageId, Name, Priority, Result,
    Status, limits,
};
use amp_mesh_sidecar::agent::{Agent, last_words};
use amp_mesh_tasks::task::worker::Report;
use amp_mesh_tasks::task::{Cause, Side, State, Task};
use amp_mesh_workspace::Cleared;
use rustix::fs::Mode;

use crate::context::Context;
use crate::{agents, within};

/// If its order takes longer than this to come, whoever hired the agent has died first.
const ORDER_WITHIN: Duration = Duration::from_secs(60);

/// Lets a worker that has reported finish its turn.
const LAST_TURN: Duration = Duration::from_secs(3);

/// Lets it deal with the result of a task that it gave before it reported.
const RESULT_TURN: Duration = Duration::from_secs(600);

/// The pause after the first failed attempt, which doubles with each further one.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Becomes a foreman that has the hirer's environment, which a launch passes on.
pub fn take_on_environment(home: &Home, name: &Name) -> Result<()> {
    let Some(variables) = Hire::environment(home, name)? else { return Ok(()) };
    let mut foreman = daemon::command(home, &["foreman", name.as_str(), "--ready"]).into_std();
    Err(foreman.env_clear().envs(variables).exec()).cannot("run", daemon::executable())
}

pub async fn run(home: &Home, name: &Name) -> Result<()> {
    let Some(_lock) = Lock::try_take(&home.mailbox(name).foreman_lock())? else { return Ok(()) };
    let Some(hire) = Hire::load(home, name)? else { return Ok(()) };
    rustix::process::umask(Mode::from_raw_mode(hire.umask as _));
    let context = Context::in_background(home);
    Foreman { context, name: name.clone(), hire }.work().await
}

struct Foreman {
    context: Context,
    name: Name,
    hire: Hire,
}

impl Foreman {
    async fn work(mut self) -> Result<()> {
        for id in [self.hire.task, self.hire.approval].into_iter().flatten() {
            if within(ORDER_WITHIN, self.context.tasks(&self.name).arrival(id)).await?.is_none() {
                return self.dismiss(None).await;
            }
        }
        match self.hire.task {
            Some(id) => {
                let task = self.see_through(id).await?;
                self.settle(task).await
            }
            None => self.start_for_good().await,
        }
    }

    /// For an agent that was spawned by another, and had to be approved.
    async fn start_for_good(mut self) -> Result<()> {
        let name = self.name.clone();
        let parent =
            self.context.directory().card(&name)?.lineage.and_then(|it| Some(it.parent?.address));
        let has_raw_parent = self.has_raw_parent();
        let started = match self.approval().await? {
            Ok(()) => self.launch().await.map_err(|error| error.message),
            Err(refusal) => Err(refusal),
        };
        let news = match &started {
            Ok(()) => format!("{name} was approved, and is running."),
            Err(cause) => format!("{name} was not started: {cause}"),
        };
        if let Some(parent) = parent.filter(|_| !has_raw_parent) {
            self.tell(parent, "start", Kind::status(), news).await;
        }
        match started {
            Ok(()) => Hire::close(&self.context.home, &name),
            Err(_) => self.dismiss(None).await,
        }
    }

    /// It would execute our news, and any reason that was given in a chat.
    fn has_raw_parent(&self) -> bool {
        let directory = self.context.directory();
        let parent = directory.card(&self.name).ok().and_then(|card| card.lineage?.parent);
        parent.is_some_and(|parent| directory.confirm(&parent).is_ok_and(|card| card.raw))
    }

    /// Waits for the person, if they were asked. A refusal comes with its reason.
    async fn approval(&mut self) -> Result<Result<(), String>> {
        let Some(request) = self.hire.approval else { return Ok(Ok(())) };
        let mut tasks = self.context.tasks(&self.name);
        let answered = tasks.wait(request, false).await?.task;
        let mut reason = "the request was cancelled".to_owned();
        if let Some(answer) = answered.ending.as_ref().and_then(|ending| ending.report) {
            reason = match self.has_raw_parent() {
                true => "The person denied it.".into(),
                false => tasks.0.read(answer).await?.content.body,
            };
            tasks.0.fetched(answer).await?;
        }
        if answered.state() != State::Done {
            return Ok(Err(reason));
        }
        self.hire.approval = None;
        self.save().map(Ok)
    }

    /// Keeps the worker's program going until the task has ended.
    async fn see_through(&mut self, id: MessageId) -> Result<Task> {
        let mut tasks = self.context.tasks(&self.name);
        tokio::select! {
            biased;
            approval = self.approval() => if let Err(reason) = approval? {
                self.fail(id, Cause::Denied, reason).await?;
            },
            ended = tasks.wait(id, false) => return Ok(ended?.task),
        }
        loop {
            let task = tasks.get(id).await?;
            if task.ending.is_some() {
                return Ok(task);
            }
            // A launch is never cut short, since that could leave a pane behind.
            let (cause, failure) = match self.launch().await {
                Err(error) => (Cause::LaunchFailed, error.with_hint()),
                Ok(()) if !task.terms.retry => {
                    Hire::forget_environment(&self.context.home, &self.name)?;
                    return Ok(tasks.wait(id, false).await?.task);
                }
                Ok(()) => tokio::select! {
                    biased;
                    ended = tasks.wait(id, false) => return Ok(ended?.task),
                    last_words = self.exit() => (Cause::Exited, last_words?),
                },
            };
            self.after_failure(&tasks.get(id).await?, cause, failure).await?;
        }
    }

    async fn after_failure(&mut self, task: &Task, cause: Cause, failure: String) -> Result<()> {
        let (name, id, attempts) = (&self.name, task.id.short(), self.hire.failed_attempts + 1);
        if !task.terms.retry || task.ending.is_some() {
            return self.fail(task.id, cause, failure).await;
        }
        if attempts >= limits::TASK_ATTEMPTS {
            let alert =
                format!("Task {id} failed {attempts} times, and {name} is not started again.");
            self.tell(Name::me().into(), "gave up", Kind::alert(), alert).await;
            return self
                .fail(task.id, cause, format!("After {attempts} attempts: {failure}"))
                .await;
        }
        (self.hire.failed_attempts, self.hire.due) = (attempts, true);
        self.save()?;
        agents::note_restart(&self.context, name).await?;
        tokio::time::sleep(RETRY_PAUSE * (1 << (attempts - 1))).await;
        Ok(())
    }

    /// Starts the program if that is due, and an earlier foreman has not just done so.
    async fn launch(&mut self) -> Result<()> {
        if !self.hire.due {
            return Ok(());
        }
        let agent = Agent::load(&self.context.home, &self.name)?;
        let is_waiting_pane = |arguments: Vec<String>| {
            arguments.first().is_some_and(|program| program.as_str() == daemon::executable())
                && arguments.get(1).is_some_and(|word| word == "exec")
        };
        if agent.live_binding().is_none_or(|it| is_waiting_pane(it.process.arguments())) {
            agents::launch(&self.context, &self.name, agent).await?;
        }
        self.hire.due = false;
        self.save()
    }

    /// Waits until the program ends by itself, and says how.
    async fn exit(&self) -> Result<String> {
        let (home, name) = (&self.context.home, &self.name);
        loop {
            self.context.mailbox(name).await_presence(&[AgentState::Exited]).await?;
            if !home.mailbox(name).stopped_marker().exists() {
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(last_words::of_agent(home, name).await)
    }

    /// Ends the task, unless it has ended.
    async fn fail(&self, id: MessageId, cause: Cause, text: String) -> Result<()> {
        match self.context.tasks(&self.name).report(Some(id), Report::new(cause, text)).await {
            Err(error) if error.code != ErrorCode::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// Removes the worker once its caller has stored the report, or keeps it for inspection.
    async fn settle(self, task: Task) -> Result<()> {
        let (home, name) = (&self.context.home, &self.name);
        Hire::forget_environment(home, name)?;
        let mut tasks = self.context.tasks(name);
        let stored = match task.ending.as_ref().and_then(|ending| ending.report) {
            Some(report) => match tasks.0.await_one(report, Goal::Stored).await? {
                Status::Stored | Status::Delivered(_) | Status::Uncertain => true,
                _ => task.state() == State::Cancelled,
            },
            None => true,
        };
        // One whose file cannot be read may have run, and have work that is worth keeping.
        let has_run = Agent::load(home, name).ok().is_none_or(|agent| agent.binding.is_some());
        if has_run && (task.state() == State::Failed || !stored) {
            return Hire::close(home, name);
        }
        let at_rest = [AgentState::Idle, AgentState::Exited, AgentState::Stopped];
        if task.state() == State::Done {
            within(LAST_TURN, tasks.0.await_presence(&at_rest)).await?;
        }
        // Others may have given it work of their own.
        while has_run && let Some(owed) = tasks.list(Some(Side::Worker)).await?.first() {
            tasks.wait(owed.id, false).await?;
        }
        // What it has delegated would be cancelled with it, and it may have a use for the results.
        while task.state() == State::Done
            && let Some(given) = tasks.list(Some(Side::Caller)).await?.first()
        {
            tasks.wait(given.id, false).await?;
            within(RESULT_TURN, tasks.0.await_presence(&at_rest)).await?;
        }
        self.dismiss(Some(task.from().clone())).await
    }

    async fn dismiss(self, caller: Option<Address>) -> Result<()> {
        if let (Some((worktree, Cleared::Kept(reason))), Some(caller)) =
            (agents::vacate(&self.context, &self.name).await?, caller)
        {
            let (path, branch) = (worktree.path.display(), worktree.branch);
            let note = format!("The checkout of {branch} is kept at {path}: {reason}.");
            self.tell(caller, "worktree", Kind::default(), note).await;
        }
        self.context.broker().remove(&self.name).await
    }

    /// Once for each `occasion`. A plain notification starts no turn.
    async fn tell(&self, to: Address, occasion: &str, kind: Kind, text: String) {
        let priority = if kind == Kind::alert() { Priority::High } else { Priority::Normal };
        let (quiet, key) = (kind == Kind::default(), Some(format!("foreman/{occasion}")));
        let draft = Draft::new(to, Content { kind, ..Content::text(text) });
        let sent =
            self.context.mailbox(&self.name).send(Draft { priority, quiet, key, ..draft }).await;
        if let Err(error) = sent {
            tracing::warn!(%error, occasion, "cannot send a notice");
        }
    }

    fn save(&self) -> Result<()> {
        self.hire.save(&self.context.home, &self.name)
    }
}

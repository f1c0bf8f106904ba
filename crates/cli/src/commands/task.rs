use std::time::Duration;

use amp_mesh_patterns::task::{Side, State, Task};
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::arguments::duration;
use crate::context::Context;
use crate::tasks::{self, Outcome};
use crate::{agents, print};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List everybody's tasks, oldest first
    Ls {
        /// Only those that have not ended
        #[arg(long)]
        open: bool,
    },
    /// Wait for a task to end, and print its result
    Wait {
        /// The task's id, or the start of it
        id: String,
        /// Exit with 3 after this long. The work goes on
        #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// End a task. Its worker is told to stop, and a fresh one is removed
    Cancel {
        /// The task's id, or the start of it
        id: String,
    },
}

pub(crate) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Ls { open } => ls(context, open).await,
        Command::Wait { id, timeout } => {
            let waiter = context.caller()?;
            let (caller, task) = tasks::find(context, &waiter, &id).await?;
            let outcome = tasks::wait(context, (&waiter, &caller), task.id, timeout).await?;
            conclude(context, &outcome, json!({})).await
        }
        Command::Cancel { id } => {
            let task = tasks::cancel(context, &context.caller()?, &id).await?;
            let (id, state) = (task.id.short(), task.state());
            context.report(&tasks::keys(&task), || format!("{id} {state}"));
            if state == State::Cancelled {
                return Ok(());
            }
            Err(Error::new(ErrorCode::Conflict, format!("too late to cancel {id}: it is {state}"))
                .hint(format!("`amp task wait {id}` prints its result")))
        }
    }
}

/// Prints how a wait went, with the keys of `known`, and fails unless the task is done.
pub(super) async fn conclude(context: &Context, outcome: &Outcome, known: Value) -> Result<()> {
    let result = json!({"result": outcome.result(), "interrupted_by": outcome.interrupted_by});
    let value = print::merged(print::merged(known, tasks::keys(&outcome.task)), result);
    context.report(&value, || outcome.result().unwrap_or_default().into());
    if let Some(branch) = outcome.task.terms.branch.as_ref().filter(|_| !context.json) {
        print::note(&format!("Branch: {branch}"));
    }
    outcome.taken(context).await?;
    outcome.verdict()
}

async fn ls(context: &Context, only_open: bool) -> Result<()> {
    context.broker().info().await?;
    let mut asking = JoinSet::new();
    for name in context.directory().names() {
        let context = context.clone();
        asking.spawn(async move { agents::answered(given_by(&context, &name, only_open)).await });
    }
    let mut all = Vec::new();
    for answer in asking.join_all().await {
        match answer {
            Ok(tasks) => all.extend(tasks),
            // It was removed while we asked.
            Err(error) if error.code == ErrorCode::UnknownAddress => {}
            Err(error) => print::error(&error),
        }
    }
    all.sort_by_key(|task| (task.opened_at, task.id));

    let value = |task: &Task| {
        let ended_at = task.ending.as_ref().map(|ending| print::utc(ending.at));
        let (opened_at, deadline) = (print::utc(task.opened_at), print::utc(task.deadline));
        let more = json!({"text": task.gist, "opened_at": opened_at, "deadline": deadline, "ended_at": ended_at});
        print::merged(tasks::keys(task), more)
    };
    context.report(&all.iter().map(value).collect::<Value>(), || {
        if all.is_empty() {
            return "No tasks. Give one with `amp assign developer 'what to do'`.".into();
        }
        let heading = ["TASK", "STATE", "FROM", "TO", "SINCE", "TEXT"].map(String::from);
        let rows = all.iter().map(|task| {
            let since = task.ending.as_ref().map_or(task.opened_at, |ending| ending.at);
            let (from, to) = (task.caller.address.to_string(), task.worker.address.to_string());
            let text = task.gist.chars().take(50).collect();
            [task.id.short(), task.state().to_string(), from, to, print::local_time(since), text]
        });
        print::table([heading].into_iter().chain(rows))
    });
    Ok(())
}

async fn given_by(context: &Context, name: &Name, only_open: bool) -> Result<Vec<Task>> {
    let mut tasks = context.tasks(name);
    let mut given = tasks.list(Some(Side::Caller)).await?;
    if !only_open {
        let mut ended = tasks.list(None).await?;
        ended.retain(|task| task.caller.address.name == *name);
        // One may have ended between the two questions.
        given.retain(|open| ended.iter().all(|task| task.id != open.id));
        given.extend(ended);
    }
    Ok(given)
}

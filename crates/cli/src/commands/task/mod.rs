mod board;
pub(super) mod waits;

use std::time::Duration;

use amp_mesh_api::history::usage;
use amp_mesh_api::tasks::{self, Outcome};
use amp_mesh_api::{Context, remote};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, Name, Result, err, excerpt};
use amp_mesh_tasks::task::{State, Task};
use serde_json::{Value, json};

use crate::arguments::duration;
use crate::print;

/// How much of a task's text a table shows.
const TEXT_CHARS: usize = 50;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List everybody's tasks, oldest first
    #[command(after_help = "Example:\n  amp task ls --open")]
    Ls {
        /// Only those that have not ended
        #[arg(long)]
        open: bool,
        /// Those of another host, if it allows that
        #[arg(long)]
        host: Option<Name>,
    },
    /// Wait for a task to end, and print its result
    #[command(after_help = "Example:\n  amp task wait 3f2a1c --timeout 1h")]
    Wait {
        /// The task's id, or the start of it
        id: String,
        /// Exit with 3 after this long. The work goes on
        #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// End a task. Its worker is told to stop, and a fresh one is removed
    #[command(after_help = "Example:\n  amp task cancel 3f2a1c")]
    Cancel {
        /// The task's id, or the start of it
        id: String,
    },
    #[command(flatten)]
    Board(board::Command),
}

pub(crate) async fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Ls { open, host } => ls(context, open, host).await,
        Command::Board(command) => board::run(context, command).await,
        Command::Wait { id, timeout } => {
            let waiter = context.caller()?;
            let (caller, task) = tasks::find(context, &waiter, &id).await?;
            let outcome = tokio::select! {
                outcome = tasks::wait(context, &waiter, &caller, task.id, timeout) => outcome?,
                never = waits::show(context, &caller, task.id) => match never {},
            };
            conclude(context, &outcome, json!({})).await
        }
        Command::Cancel { id } => {
            let task = tasks::cancel(context, &context.caller()?, &id).await?;
            let (id, state) = (task.id.short(), task.state());
            print::report(&tasks::keys(&task), || format!("{id} {state}"))?;
            if state == State::Cancelled {
                return Ok(());
            }
            Err(err!(Conflict, "too late to cancel {id}: it is {state}")
                .hint(format!("`amp task wait {id}` prints its result")))
        }
    }
}

/// Prints how a wait went, with the keys of `known`, and fails unless the task is done.
pub(super) async fn conclude(context: &Context, outcome: &Outcome, known: Value) -> Result<()> {
    let late = outcome.late_result.as_ref();
    let has_ended = outcome.task.ending.is_some();
    let spent = if has_ended { usage::of_task(context, &outcome.task).await } else { None };
    let result = json!({
        "usage": spent.as_ref().map(usage::Total::keys),
        "result": outcome.result(),
        "late_result": late.map(|late| &late.content.body),
        "interrupted_by": outcome.interrupted_by,
    });
    let value = print::merged(print::merged(known, tasks::keys(&outcome.task)), result);
    let (result, is_person) = (outcome.result().unwrap_or_default(), context.caller()?.is_me());
    print::report(&value, || {
        let mut text = if is_person { result.into() } else { outcome.for_a_model(result) };
        if let Some(late) = late {
            let body = &late.content.body;
            text += "\n\nA result came after that:\n\n";
            text += &if is_person { body.clone() } else { late.shown(body) };
        }
        text
    })?;
    let (work, id) = (&outcome.task.terms.work, outcome.task.id.short());
    if let Some(branch) =
        work.branch.as_ref().filter(|_| work.is_a_change() || work.commit.is_none())
    {
        // The result of a run names its branch itself.
        if !outcome.result().is_some_and(|it| it.ends_with(&format!("{branch})"))) {
            print::remark(&format!("Branch: {branch}"));
        }
        if work.is_a_change() && outcome.task.state() == State::Done && outcome.task.has_code_here()
        {
            print::remark(&format!(
                "`amp diff {id}` shows its changes, and `amp land {id}` merges them."
            ));
        }
    }
    spent.filter(|_| is_person).inspect(|it| print::remark(&format!("Used: {}", it.describe())));
    outcome.taken(context).await?;
    outcome.verdict()
}

async fn ls(context: &Context, only_open: bool, host: Option<Name>) -> Result<()> {
    let all = match context.directory().other_host(&Address { name: Name::me(), host })? {
        None => tasks::all(context, only_open).await?,
        Some(host) => {
            let mut all: Vec<Task> =
                remote::call(context, &host, Call::Tasks { only_open }).await?;
            for party in all.iter_mut().flat_map(|task| [&mut task.caller, &mut task.worker]) {
                party.address.host.get_or_insert_with(|| host.clone());
            }
            all
        }
    };
    let value = |task: &Task| {
        let ended_at = task.ending.as_ref().map(|ending| print::utc(ending.at));
        let (opened_at, deadline) = (print::utc(task.opened_at), print::utc(task.deadline));
        let more = json!({"text": task.gist, "opened_at": opened_at, "deadline": deadline, "ended_at": ended_at});
        print::merged(tasks::keys(task), more)
    };
    let heading = ["TASK", "STATE", "WAITING FOR", "FROM", "TO", "SINCE", "TEXT"];
    let rows = all.iter().map(|task| {
        let since = task.ending.as_ref().map_or(task.opened_at, |ending| ending.at);
        let (id, state) = (task.public_id().short(), task.state().to_string());
        let waits = print::list(task.waiting_for().map(|reason| reason.as_str()));
        let (from, to) = (task.from().to_string(), task.addressee().to_string());
        [id, state, waits, from, to, print::local_time(since), excerpt(&task.gist, TEXT_CHARS)]
    });
    let none = "No tasks. Give one with `amp assign developer 'what to do'`.";
    print::report_rows(&all.iter().map(value).collect::<Value>(), heading, rows, none)
}

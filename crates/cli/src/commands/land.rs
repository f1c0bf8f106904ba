use std::time::Duration;

use amp_mesh_api::code::land::{Options, Plan};
use amp_mesh_api::{Context, here, tasks};
use amp_mesh_protocol::Result;
use serde_json::json;

use super::task;
use crate::arguments::duration;
use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp land 3f2a1c
  amp land coder --check 'npm test' --send-back
  amp land amp/run-9b7d04 --into release --pr")]
pub(crate) struct Args {
    /// A task's or a run's id, an agent that has a worktree, or a branch
    #[arg(value_name = "TASK|RUN|AGENT|BRANCH")]
    work: String,
    /// The branch to merge into [default: the one that is checked out]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// The shell command that the merged result must pass [default: `check` in amp.toml]
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Push the branch and open a request with `gh` or `glab`, and leave the target alone
    #[arg(long)]
    pr: bool,
    /// Give a conflict or a failed check to the author as a task, or to that agent or profile
    #[arg(long, value_name = "TO", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    send_back: Option<String>,
    /// For an agent: exit with 3 after this long. The land goes on, and its result arrives as a message
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let Args { work, into, check, pr, send_back, timeout } = args;
    let (caller, options) = (context.caller()?, Options { into, check, by_request: pr, send_back });
    let here = here()?;
    let plan = Plan::of(context, &caller, &here, &work, options).await?;
    if caller.is_me() {
        let landed = plan.run(context, &print::remark).await?;
        return print::report(&landed, || landed.describe());
    }
    let timeout =
        if plan.needs_approval(context, &caller, &here)? { Duration::ZERO } else { timeout };
    let id = plan.request(context, &caller, &here, None).await?.id;
    task::conclude(context, &tasks::wait(context, &caller, &caller, id, timeout).await?, json!({}))
        .await
}

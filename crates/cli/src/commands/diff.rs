use crate::arguments::parsed;
use amp_mesh_api::context::Context;
use amp_mesh_protocol::{Address, Error, ErrorCode, Result};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_workspace::Worktree;
use amp_mesh_workspace::uncommitted;
use serde_json::json;

use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The agent
    #[arg(value_parser = parsed::<Address>)]
    name: Address,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let name = context.resolve(&args.name)?;
    let worktree = Worktree::of(&context.home, &name)?;
    let (diff, none) = match &worktree {
        Some(worktree) => {
            (worktree.changes().await?, format!("No changes since {} began.", worktree.branch))
        }
        None => {
            let directory = Agent::load(&context.home, &name)?.directory().ok_or_else(|| {
                Error::new(ErrorCode::Conflict, format!("\"{name}\" works in no directory"))
                    .hint("it was adopted, and its program has ended")
            })?;
            (
                uncommitted(&directory).await?,
                format!("No uncommitted changes in {}.", directory.display()),
            )
        }
    };
    let value = json!({"name": name, "branch": worktree.map(|it| it.branch), "diff": diff});
    print::report(&value, || if diff.is_empty() { none } else { diff });
    Ok(())
}

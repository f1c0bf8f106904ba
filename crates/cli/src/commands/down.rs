use amp_mesh_api::down::shut_down;
use amp_mesh_api::{Context, here, projects};
use amp_mesh_protocol::Result;
use serde_json::json;

use crate::{print, signals};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp down
  amp down --project")]
pub(crate) struct Args {
    /// Stop only the agents of this directory's project, and hold its schedules and its tasks
    #[arg(long)]
    project: bool,
}

pub(crate) async fn run(context: &Context, Args { project }: Args) -> Result<()> {
    signals::ignore_hangup();
    if project {
        let (project, stopped) = projects::shut_down(context, &here()?).await?;
        let text =
            format!("{} is down, and all mail is kept; `amp up` brings it back", project.name);
        return print::report(&json!({"project": project.name, "stopped": stopped}), || text);
    }
    let stopped = shut_down(context).await?;
    print::report(&json!({"stopped": stopped}), || "amp is down, and all mail is kept".into())
}

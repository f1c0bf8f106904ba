use amp_mesh_host::Phase;
use std::collections::BTreeSet;

use amp_mesh_api::{Context, listing, presence};
use amp_mesh_mailbox::brakes::Brake;
use amp_mesh_protocol::Result;

use crate::print;

pub(crate) async fn run(context: &Context) -> Result<()> {
    // Asking starts the broker, which restarts any sidecars lost to a reboot or a kill.
    let agents = match context.broker().info().await {
        Ok(_) => {
            // A folder that cannot be listed must not pass for an empty one.
            context.directory().list()?;
            listing::list(context).await
        }
        Err(error) => {
            context.resort_to_files(error)?;
            listing::without_broker(context).await
        }
    };
    let heading =
        ["NAME", "STATE", "PENDING", "PROVIDER", "PANE", "PROJECT", "BRANCH", "DIRECTORY"];
    let rows = agents.iter().map(|agent| {
        let mark = match agent.brake {
            _ if agent.stale => " (stale)",
            _ if agent.phase == Some(Phase::Lost) => " (lost)",
            Some(Brake::Paused) => " (paused)",
            Some(_) => " (held)",
            None => "",
        };
        let (name, state) = (agent.address.to_string(), format!("{}{mark}", agent.state));
        let (provider, pane) = (print::list(&agent.provider), print::list(&agent.pane));
        let (project, branch) = (print::list(&agent.project), print::list(&agent.branch));
        let directory = print::list(agent.directory.iter().map(|it| print::path(it.as_ref())));
        [name, state, agent.pending.to_string(), provider, pane, project, branch, directory]
    });
    print::report_rows(&agents, heading, rows, "No agents yet. Start one with `amp spawn coder`.")?;
    let away =
        BTreeSet::from_iter(agents.iter().filter(|it| it.stale).flat_map(|it| &it.address.host));
    print::warnings(away.iter().map(|it| format!("{it} does not answer; `amp mesh ls` says why")));
    if agents.iter().any(|agent| agent.phase == Some(Phase::Lost)) {
        print::remark(
            "Some went down with the machine or with tmux; `amp resume --all` starts them.",
        );
    }
    let cut_off = agents.iter().filter(|agent| agent.tools_connected == Some(false));
    print::warnings(cut_off.map(|agent| presence::tools_not_connected(&agent.name)));
    agents.iter().filter_map(|agent| agent.problem.as_ref()).for_each(print::error);
    Ok(())
}

use std::collections::BTreeMap;
use std::time::Duration;

use amp_mesh_api::within;
use amp_mesh_host::Home;
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{ErrorCode, Name, Result};
use amp_mesh_tasks::task::Tasks;
use serde_json::json;

use crate::print;

/// How many of the agents that need the person are named. The rest are only counted.
const NAMED: usize = 3;

/// A status bar must not pile up commands behind a broker that is frozen.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
#[command(after_help = "Example, in tmux.conf:
  set -g status-right '#(amp summary --tmux)'")]
pub(crate) struct Args {
    /// Mark those who need you with tmux's colours
    #[arg(long)]
    tmux: bool,
}

/// A status bar runs this every few seconds, so it must neither start amp nor undo an `amp down`.
pub(crate) async fn run(home: &Home, Args { tmux }: Args) -> Result<()> {
    let asking = async {
        let glance = amp_mesh_monitor::glance(home).await?;
        Ok((glance, Tasks(Client::impatient(home, &Name::me())).approvals().await?))
    };
    let answer = match within(ANSWER_WITHIN, asking).await {
        Err(error) if error.code == ErrorCode::Unreachable => None,
        answer => answer?,
    };
    let is_running = answer.is_some();
    let ((agents, unread), requests) = answer.unwrap_or_default();
    let asks = |agent| requests.iter().any(|request| request.caller.address == agent);
    let (needy, others): (Vec<_>, Vec<_>) =
        agents.iter().partition(|agent| agent.need().is_some() || asks(agent.address.clone()));
    let mut states = BTreeMap::<_, usize>::new();
    for agent in others {
        let state = if agent.stale { "unreachable" } else { agent.overview.state.as_str() };
        *states.entry(state).or_default() += 1;
    }
    let needy = Vec::from_iter(needy.iter().map(|agent| &agent.address));
    let value = json!({
        "running": is_running, "agents": agents.len(), "needs_you": needy, "states": states,
        "approvals": requests.len(), "unread": unread,
    });
    print::report(&value, || {
        let alarm = (!needy.is_empty()).then(|| {
            let verb = if needy.len() == 1 { "needs" } else { "need" };
            let more = if needy.len() > NAMED { ", …" } else { "" };
            let names = print::list(needy.iter().take(NAMED));
            let text = format!("{} {verb} you: {names}{more}", needy.len());
            if tmux { format!("#[fg=white,bg=red,bold] {text} #[default]") } else { text }
        });
        let counts = states.into_iter().chain([("unread", unread as usize)]).filter(|it| it.1 > 0);
        let counts = counts.map(|(what, count)| format!("{count} {what}"));
        let parts = Vec::from_iter(alarm.into_iter().chain(counts));
        match (is_running, parts.is_empty()) {
            (false, _) => "amp is not running".into(),
            (_, true) => "no agents".into(),
            _ => parts.join(" · "),
        }
    })
}

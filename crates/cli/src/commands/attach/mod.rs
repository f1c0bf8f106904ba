mod tab;

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use amp_mesh_api::{Context, agents, remote};
use amp_mesh_net::api::{Request, SshLink};
use amp_mesh_net::ssh;
use amp_mesh_protocol::{Address, IoContext, Name, Result, err};
use amp_mesh_sidecar::tmux::Pane;
use serde_json::json;

use crate::{arguments, print};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp attach coder
  amp attach tester@build --tab")]
pub(crate) struct Args {
    /// The agent
    name: Address,
    /// In a new tab of kitty, WezTerm or iTerm2, or by the command in attach.tab
    #[arg(long)]
    tab: bool,
}

pub(crate) async fn run(context: &Context, Args { name, tab }: Args) -> Result<()> {
    let agent = remote::locate(context, &arguments::agent(context, &name)?).await?;
    let command = match &agent.host {
        Some(host) => over_ssh(context, &agent.name, host).await?,
        None if tab => client(&agents::pane(context, &agent.name).await?.0, false),
        None => return attach(context, &agent.name).await,
    };
    if tab {
        tab::open(context, &agent, &command).await?;
        return print::report(&json!({"name": agent}), || format!("{agent} is in a new tab"));
    }
    require_terminal(&agent)?;
    exec(command)
}

/// The command that attaches over the user's own `ssh` login, which needs no right in the mesh.
async fn over_ssh(context: &Context, name: &Name, host: &Name) -> Result<Command> {
    let ours: Option<SshLink> =
        context.broker().mesh(Request::SshLink { host: host.clone() }).await?;
    let (destination, ssh) = (host.to_string(), "ssh".into());
    let mut link =
        ours.unwrap_or(SshLink { destination, ssh, agent_socket: None, amp: None, home: None });
    link.destination = context.config.attach.ssh.get(host).cloned().unwrap_or(link.destination);
    let mut command = Command::new(&link.ssh);
    command.args(["-t", "-o", "RemoteCommand=none", "--", &link.destination]);
    command.arg(ssh::remote_command(&link, &["attach", name.as_str()])?);
    Ok(command)
}

/// Becomes a tmux client, so it returns only if that fails.
pub(super) async fn attach(context: &Context, name: &Name) -> Result<()> {
    let (pane, _) = agents::pane(context, name).await?;
    let ours = std::env::var("TMUX").unwrap_or_default();
    let inside = pane.tmux.socket.as_deref() == ours.rsplitn(3, ',').nth(2).map(Path::new);
    if !inside {
        require_terminal(&name.clone().into())?;
    }
    exec(client(&pane, inside))
}

fn client(pane: &Pane, inside: bool) -> Command {
    let mut client = pane.tmux.client();
    if inside {
        client.arg("switch-client");
    } else {
        client.arg("attach-session").env_remove("TMUX");
    }
    client.args(["-t", &pane.id]);
    client
}

fn require_terminal(agent: &Address) -> Result<()> {
    if std::io::stdin().is_terminal() {
        return Ok(());
    }
    Err(err!(Conflict, "attaching needs a terminal")
        .hint(format!("`amp peek {agent}` prints the screen")))
}

fn exec(mut command: Command) -> Result<()> {
    Err(command.exec()).cannot("run", Path::new(command.get_program()))
}

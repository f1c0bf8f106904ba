//! The commands that amp runs itself.

mod broker;
mod callbacks;
mod pipe;

use std::io::Write;
use std::path::PathBuf;

use crate::arguments::parsed;
use amp_mesh_api::context::Context;
use amp_mesh_api::{for_host, foreman};
use amp_mesh_gateway::runner;
use amp_mesh_host::{Home, daemon};
use amp_mesh_protocol::{Name, Nonce, Result};
use amp_mesh_sidecar::launch::Orders;
use amp_mesh_team_service as team_service;
use amp_mesh_web as web;
use rustix::fs::Mode;

use crate::environment;
use crate::{logging, print, signals};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Be the broker
    #[command(hide = true)]
    Broker {
        /// Start it as nobody's child. Stderr closes once it listens, or gets its error as JSON
        #[arg(long)]
        detach: bool,
        /// Do that with stderr
        #[arg(long)]
        report: bool,
    },
    /// Say that this is amp, to a broker that is about to make way for it
    #[command(hide = true, name = daemon::PROBE)]
    Probe,
    /// Bring the broker of a host in a mesh back when it dies
    #[command(hide = true)]
    Standby,
    /// Be an agent's sidecar
    #[command(hide = true)]
    Sidecar {
        #[arg(value_parser = parsed::<Name>)]
        name: Name,
    },
    /// Own the team's mailbox, and do what it has taken on
    #[command(hide = true)]
    TeamService,
    /// Own a gateway's mailbox, and talk to its service
    #[command(hide = true)]
    RunGateway {
        #[arg(value_parser = parsed::<Name>)]
        name: Name,
        /// It already has the environment that it was set up in
        #[arg(long)]
        ready: bool,
    },
    /// Be the HTTP server
    #[command(hide = true)]
    Server {
        /// It already has the environment that it was turned on in
        #[arg(long)]
        ready: bool,
    },
    /// Hire the worker that the team service describes, as JSON on stdin
    #[command(hide = true)]
    Recruit,
    /// Launch a hired agent, and clear it away
    #[command(hide = true)]
    Foreman {
        #[arg(value_parser = parsed::<Name>)]
        name: Name,
        /// It already has the hirer's environment
        #[arg(long)]
        ready: bool,
    },
    /// Record the event that a CLI's hook gives on stdin
    #[command(hide = true)]
    Hook {
        #[command(flatten)]
        launch: LaunchArgs,
        /// The event's name, for a CLI whose JSON lacks it
        #[arg(long)]
        event: Option<String>,
    },
    /// Wait for mail for a CLI's plugin, and print it as {claim, text}
    #[command(hide = true)]
    Inlet {
        #[command(flatten)]
        launch: LaunchArgs,
        /// Instead, say that the CLI would not have the text of this claim
        #[arg(long, value_parser = parsed::<Nonce>)]
        refused: Option<Nonce>,
    },
    /// Do what another host has asked, as JSON on stdin
    #[command(hide = true)]
    AnswerHost,
    /// Join stdin and stdout to the broker, for another host that has come in over SSH
    #[command(hide = true)]
    Pipe {
        /// For the first meeting, which also starts amp if it was shut down
        #[arg(long)]
        enrol: bool,
    },
    /// Wait in a new pane for the program to become
    #[command(hide = true)]
    Exec { orders: PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct LaunchArgs {
    /// The launch token, for a CLI that does not pass on its environment
    #[arg(long, hide = true)]
    pub launch: Option<String>,
}

impl Command {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::Broker { detach: true, .. } => broker::detach(home).await,
            Self::Broker { report, .. } => broker::run(home, report).await,
            Self::Probe => {
                print::text(&format!("{}{}", daemon::PROBE_ANSWER, env!("CARGO_PKG_VERSION")));
                Ok(())
            }
            Self::Standby => {
                become_daemon();
                amp_mesh_broker::standby::run(home).await
            }
            Self::Sidecar { name } => {
                become_daemon();
                logging::start(home, name.as_str());
                let ended = amp_mesh_sidecar::run(home, &name, signals::interruption()?).await;
                ended.inspect_err(|error| tracing::error!(%error, "the sidecar cannot run"))
            }
            Self::Foreman { name, ready } => {
                become_daemon();
                if !ready {
                    foreman::take_on_environment(home, &name)?;
                }
                logging::start(home, &format!("foreman of {name}"));
                // Its errors may quote a screen.
                let ended = foreman::run(home, &name).await;
                ended.inspect_err(|error| tracing::warn!(code = ?error.code, "the foreman stops"))
            }
            Self::Hook { launch: LaunchArgs { launch }, event } => {
                // A failure would reach the agent's turn, as does any output.
                callbacks::hook(home, launch.as_deref().unwrap_or_default(), event.as_deref())
                    .await;
                Ok(())
            }
            Self::Inlet { launch: LaunchArgs { launch }, refused } => {
                callbacks::plugin(home, launch.as_deref().unwrap_or_default(), refused).await
            }
            Self::AnswerHost => {
                print::json(&for_host::run(&Context::in_background(home)).await);
                Ok(())
            }
            Self::TeamService => {
                become_daemon();
                logging::start(home, "team-service");
                let ended = team_service::run(home, signals::interruption()?).await;
                ended.inspect_err(|error| tracing::error!(%error, "the team service cannot run"))
            }
            Self::RunGateway { name, ready } => {
                become_daemon();
                environment::take_on(home, Some(&name), &["run-gateway", name.as_str()], ready)?;
                logging::start(home, name.as_str());
                let ended = runner::run(home, &name, signals::interruption()?).await;
                ended.inspect_err(|error| tracing::error!(%error, "the gateway cannot run"))
            }
            Self::Server { ready } => {
                become_daemon();
                environment::take_on(home, None, &["server"], ready)?;
                logging::start(home, "web");
                web::run(home, signals::interruption()?).await
            }
            Self::Recruit => {
                print::json(&team_service::recruit(&Context::in_background(home)).await);
                Ok(())
            }
            Self::Pipe { enrol } => pipe::run(home, enrol).await,
            Self::Exec { orders } => match Orders::obey(&orders)? {},
        }
    }
}

/// No signal for the starter's terminal or process group reaches us, and our files are our own.
fn become_daemon() {
    let _ = rustix::process::setsid();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

/// Whether the program that runs us has been given all of `text`.
fn hand_over(text: &str) -> bool {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

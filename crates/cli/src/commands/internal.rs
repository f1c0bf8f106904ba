//! The commands that amp runs itself.

use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::Stdio;

use amp_mesh_actions::arguments::parsed;
use amp_mesh_actions::context::Context;
use amp_mesh_actions::{errand, foreman, steward};
use amp_mesh_broker::{Broker, Successor};
use amp_mesh_gateway::{door, web};
use amp_mesh_host::{Config, Home, daemon};
use amp_mesh_protocol::{IoContext, Name, Nonce, Result};
use amp_mesh_sidecar::agent::identity::LaunchToken;
use amp_mesh_sidecar::hook;
use amp_mesh_sidecar::hook::inlet;
use amp_mesh_sidecar::launch::Orders;
use amp_mesh_sidecar::launch::sandbox::{self, Sandbox};
use rustix::fs::Mode;
use serde_json::json;

use crate::doors::{Switchboard, environment};
use crate::{logging, print, signals};

/// More than any prompt that a model would take.
const HOOK_INPUT_BYTES: u64 = 64 << 20;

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
    Steward,
    /// Own a gateway's mailbox, and talk to its service
    #[command(hide = true)]
    Door {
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
    /// Hire the worker that the steward describes, as JSON on stdin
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
    Errand,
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
        let context = || Config::load(home).map(|config| Context::in_background(home, config));
        match self {
            Self::Broker { detach: true, .. } if Sandbox::around_us(home).is_some() => {
                if let Err(error) = sandbox::await_broker(home).await {
                    print::note(&json!(error).to_string());
                }
                Ok(())
            }
            Self::Broker { detach: true, .. } => detach_broker(home),
            Self::Broker { report, .. } => broker(home, report).await,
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
                hook(home, launch.as_deref().unwrap_or_default(), event.as_deref()).await;
                Ok(())
            }
            Self::Inlet { launch: LaunchArgs { launch }, refused } => {
                serve_plugin(home, launch.as_deref().unwrap_or_default(), refused).await
            }
            Self::Errand => {
                print::json(&async { errand::run(&context()?).await }.await);
                Ok(())
            }
            Self::Steward => {
                become_daemon();
                logging::start(home, "steward");
                let ended = steward::run(home, signals::interruption()?).await;
                ended.inspect_err(|error| tracing::error!(%error, "the steward cannot run"))
            }
            Self::Door { name, ready } => {
                become_daemon();
                environment::take_on(home, Some(&name), &["door", name.as_str()], ready)?;
                logging::start(home, name.as_str());
                let ended = door::run(Switchboard::of(home), &name, signals::interruption()?).await;
                ended.inspect_err(|error| tracing::error!(%error, "the gateway cannot run"))
            }
            Self::Server { ready } => {
                become_daemon();
                environment::take_on(home, None, &["server"], ready)?;
                logging::start(home, "web");
                web::run(Switchboard::of(home), signals::interruption()?).await
            }
            Self::Recruit => {
                print::json(&async { steward::recruit(&context()?).await }.await);
                Ok(())
            }
            Self::Pipe { enrol } => pipe(home, enrol).await,
            Self::Exec { orders } => match Orders::obey(&orders)? {},
        }
    }
}

/// No signal for the starter's terminal or process group reaches us, and our files are our own.
fn become_daemon() {
    let _ = rustix::process::setsid();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

fn detach_broker(home: &Home) -> Result<()> {
    // Whoever passed a pipe to the command that starts us would otherwise wait for the broker.
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if descriptor > 2 {
            // SAFETY: it was open when listed, and no other thread runs that could close it.
            #[allow(unsafe_code)]
            let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
            let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
        }
    }
    let mut broker = daemon::command(home, &["broker"]).into_std();
    broker.arg("--report").stderr(Stdio::inherit());
    broker.spawn().map(drop).cannot("run", daemon::executable())
}

/// The broker has several for each mailbox, and a login often starts with 256 or 1024 in all.
fn allow_many_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const WANTED: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|it| it.max(WANTED).min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

async fn broker(home: &Home, report: bool) -> Result<()> {
    become_daemon();
    allow_many_descriptors();
    let interrupted = signals::interruption()?;
    let opened = Broker::open(home);
    if report {
        opened.as_ref().err().into_iter().for_each(|error| print::note(&json!(error).to_string()));
        let null = std::fs::File::options().write(true).open("/dev/null");
        let _ = null.map(rustix::stdio::dup2_stderr);
    }
    if let Some(broker) = opened? {
        logging::start(home, "broker");
        if broker.run(interrupted).await == Successor::Wanted {
            drop(daemon::command(home, &["broker"]).spawn());
        }
    }
    Ok(())
}

async fn pipe(home: &Home, enrol: bool) -> Result<()> {
    if enrol {
        daemon::allow_start(home)?;
    }
    daemon::reach_broker(home).await?;
    let socket = if enrol { home.broker_socket() } else { home.pipe_socket() };
    let (mut from_broker, mut to_broker) = amp_mesh_link::connect_raw(&socket).await?.into_split();
    hand_over(&format!("\n{}\n", amp_mesh_net::ssh::START_LINE));
    let (mut stdin, mut stdout) = (tokio::io::stdin(), tokio::io::stdout());
    tokio::select! {
        _ = tokio::io::copy(&mut stdin, &mut to_broker) => Ok(()),
        _ = tokio::io::copy(&mut from_broker, &mut stdout) => Ok(()),
    }
}

async fn hook(home: &Home, token: &str, event: Option<&str>) -> Option<()> {
    let mut input = Vec::new();
    std::io::stdin().take(HOOK_INPUT_BYTES).read_to_end(&mut input).ok()?;
    let token = LaunchToken::decode(token, home).ok()??;
    // An event that is named needs no JSON.
    let payload = serde_json::from_slice(&input).ok().or_else(|| event.map(|_| json!({})))?;
    hook::run(home, &token, event, &payload, hand_over).await.ok()
}

async fn serve_plugin(home: &Home, token: &str, refused: Option<Nonce>) -> Result<()> {
    let Some(token) = LaunchToken::decode(token, home)? else { return Ok(()) };
    let refused = match refused {
        Some(claim) => Some(claim),
        None => {
            let offer = inlet::await_mail(home, &token).await?;
            offer.filter(|it| !hand_over(&format!("{}\n", json!(it)))).map(|offer| offer.claim)
        }
    };
    refused.map_or(Ok(()), |claim| inlet::refuse(home, &token, claim))
}

/// Whether the CLI has been given all of `text`.
fn hand_over(text: &str) -> bool {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_ok()
}

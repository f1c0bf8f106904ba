//! The `amp` binary. It wires the other crates together, and prints.

mod agents;
mod arguments;
mod brakes;
mod commands;
mod context;
mod delegate;
mod doors;
mod errand;
mod foreman;
mod logging;
mod lookout;
mod lookup;
mod mcp;
mod print;
mod recruit;
mod remote;
mod routing;
mod scratch;
mod setup;
mod signals;
mod steward;
mod tasks;
mod team;
mod top;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;

use amp_mesh_mailbox::host::{Home, daemon};
use amp_mesh_protocol::{Error, ErrorCode, Result};
use clap::{CommandFactory, Parser};

use crate::commands::Command;

/// A message bus for coding agents in tmux
#[derive(Parser)]
#[command(
    name = "amp",
    version,
    after_help = "With no command, amp opens `amp top`. Try `amp demo`, then `amp spawn --help`."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON: one value, or one per line for streams
    #[arg(long, global = true)]
    json: bool,
    /// Keep all state and config.toml here [env: AMP_MESH_HOME]
    #[arg(long, global = true, value_name = "DIR")]
    home: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    print::error(&error);
    ExitCode::from(match error.code {
        ErrorCode::Usage => 2,
        ErrorCode::TimedOut => 3,
        _ => 1,
    })
}

fn run(cli: Cli) -> Result<()> {
    // Before an upgrade can replace the file.
    daemon::executable();
    let home = Home::locate(cli.home)?;
    let Some(command) = cli.command.or_else(|| top::has_a_terminal().then_some(Command::Top))
    else {
        print::note(&Cli::command().render_help().to_string());
        std::process::exit(2);
    };
    // One thread: a sidecar must be small, and the work that blocks has threads of its own.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("start", &cause))?;
    let result = runtime.block_on(command.run(home, cli.json));
    // A read of stdin may be pending, and would hold up an orderly shutdown for ever.
    runtime.shutdown_background();
    result
}

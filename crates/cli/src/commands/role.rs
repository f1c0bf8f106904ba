use amp_mesh_actions::arguments::parsed;
use amp_mesh_actions::context::Context;
use amp_mesh_actions::team::{Venue, role};
use amp_mesh_protocol::{Address, Name, Result};
use serde_json::{Value, json};

use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Example:
  amp role add coder alice bob@build && amp assign coder 'fix the failing test'")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    venue: Venue,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give agents a role
    #[command(after_help = "Example:\n  amp role add coder alice bob@build")]
    Add(Members),
    /// Take it from them. They finish what they hold
    #[command(after_help = "Example:\n  amp role rm coder alice")]
    Rm(Members),
    /// List the roles and their members
    #[command(after_help = "Example:\n  amp role ls")]
    Ls,
}

#[derive(clap::Args)]
struct Members {
    #[arg(value_parser = parsed::<Name>)]
    role: Name,
    #[arg(required = true, value_name = "AGENT", value_parser = parsed::<Address>)]
    agents: Vec<Address>,
}

pub(crate) async fn run(context: &Context, Args { command, venue }: Args) -> Result<()> {
    let desk = venue.desk(context).await?;
    if let Command::Add(members) | Command::Rm(members) = &command {
        role::enrol(&desk, &members.role, &members.agents, matches!(command, Command::Add(_)))
            .await?;
    }
    let roles = role::all(&desk).await?;
    let keys = roles.iter().map(|(role, members)| json!({"name": role, "members": members}));
    print::report(&keys.collect::<Value>(), || {
        let rows = roles.iter().map(|(role, members)| [role.to_string(), print::list(members)]);
        print::listing(
            ["ROLE", "MEMBERS"],
            rows,
            "No roles. Make one with `amp role add ROLE AGENT...`.",
        )
    });
    Ok(())
}

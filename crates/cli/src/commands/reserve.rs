use std::time::Duration;

use crate::arguments::duration;
use crate::options::TeamHost;
use amp_mesh_api::context::{Context, here};
use amp_mesh_api::team::reservation::{self, Change, Reserved};
use amp_mesh_protocol::Result;

use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp reserve src/parser 'tests/parser_*.rs'
  amp reserve --release")]
pub(crate) struct Args {
    /// Files, directories or globs. Without any, list this project's reservations
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// How long it lasts, unless it is made again [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, requires = "paths")]
    lasts: Option<Duration>,
    /// Give these up, or all of yours
    #[arg(long, conflicts_with = "lasts")]
    release: bool,
    #[command(flatten)]
    team_host: TeamHost,
}

pub(crate) async fn run(
    context: &Context,
    Args { paths, lasts, release, team_host }: Args,
) -> Result<()> {
    let (team_client, here) = (team_host.team_client(context).await?, here()?);
    if paths.is_empty() && !release {
        let all = reservation::list(&team_client, &here).await?;
        print::report(&all, || {
            let rows = all
                .iter()
                .map(|it| [it.path.clone(), it.holder.to_string(), print::local_time(it.until)]);
            print::listing(["PATH", "HOLDER", "UNTIL"], rows, "Nothing is reserved here.")
        });
        return Ok(());
    }
    let lasts = (!release).then(|| lasts.unwrap_or(reservation::LASTS));
    let change = reservation::change(&team_client, &here, &paths, lasts).await?;
    let words = match &change {
        Change::Made { reserved, conflicts } => {
            print::warnings(conflicts.iter().map(warning));
            format!("reserved: {}", print::list(reserved))
        }
        Change::Ended { released } => format!("released: {}", print::list(released)),
    };
    print::report(&change, || words);
    Ok(())
}

fn warning(Reserved { path, holder, until }: &Reserved) -> String {
    let until = print::local_time(*until);
    format!("{holder} has reserved {path} until {until}; agree with them before you edit it")
}

use std::time::Duration;

use amp_mesh_actions::arguments::duration;
use amp_mesh_actions::context::{Context, here};
use amp_mesh_actions::team::{Venue, reservation};
use amp_mesh_protocol::Result;
use serde_json::Value;

use crate::print::{self, text_at, texts_at};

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
    venue: Venue,
}

pub(crate) async fn run(
    context: &Context,
    Args { paths, lasts, release, venue }: Args,
) -> Result<()> {
    let (desk, here) = (venue.desk(context).await?, here()?);
    let rows = |list: &Value| {
        let all = list.as_array().cloned().unwrap_or_default();
        all.into_iter()
            .map(|it| ["path", "holder", "until"].map(|key| text_at(&it, key).to_owned()))
    };
    if paths.is_empty() && !release {
        let all = reservation::list(&desk, &here).await?;
        print::report(&all, || {
            print::listing(["PATH", "HOLDER", "UNTIL"], rows(&all), "Nothing is reserved here.")
        });
        return Ok(());
    }
    let lasts = (!release).then(|| lasts.unwrap_or(reservation::LASTS));
    let changed = reservation::change(&desk, &here, &paths, lasts).await?;
    let warning = |[path, holder, until]: [String; 3]| {
        format!("{holder} has reserved {path} until {until}; agree with them before you edit it")
    };
    print::warnings(rows(&changed["conflicts"]).map(warning));
    let key = if release { "released" } else { "reserved" };
    print::report(&changed, || format!("{key}: {}", print::list(texts_at(&changed, key))));
    Ok(())
}

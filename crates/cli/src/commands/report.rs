use std::time::Duration;

use amp_mesh_api::history::report::Report;
use amp_mesh_api::routing::{Preferences, Router};
use amp_mesh_api::team::schedule;
use amp_mesh_api::{Context, here};
use amp_mesh_protocol::{Name, Result, Timestamp};
use amp_mesh_team::schedule::{Calendar, Flow};

use crate::arguments::duration;
use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp report
  amp report --since 12h --schedule '0 7 * * mon-fri'")]
pub(crate) struct Args {
    /// How far back it goes
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = duration)]
    since: Duration,
    /// Have it mailed to you at these times, as the schedule `report`. A paired chat passes it on
    #[arg(long, value_name = "CRON")]
    schedule: Option<String>,
    /// The time zone of the schedule [default: this machine's]
    #[arg(long, requires = "schedule")]
    zone: Option<String>,
}

pub(crate) async fn run(context: &Context, Args { since, schedule, zone }: Args) -> Result<()> {
    context.require_person("see the report")?;
    let Some(cron) = schedule else {
        let report = Report::of(context, since).await?;
        return print::report(&report.keys(), || report.describe());
    };
    let (me, here, calendar) =
        (Name::me(), here()?, Calendar::new(&cron, zone.as_deref(), Timestamp::now())?);
    let mut router = Router::new(context, &me, &here, Preferences::default());
    let flow =
        schedule::flow(&mut router, "report".parse()?, calendar, "me", "[[output]]".into()).await?;
    let added = schedule::add(context, &me, router, Flow { report: Some(since), ..flow }).await?;
    print::report(&added.keys(), || super::schedule::describe(&added))
}

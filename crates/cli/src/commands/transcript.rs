use amp_mesh_api::Context;
use amp_mesh_api::history::transcript::{self, Transcript};
use amp_mesh_protocol::Result;
use serde_json::Value;

use crate::arguments::agent;
use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp transcript coder
  amp transcript 3f2a1c --last 20")]
pub(crate) struct Args {
    /// An agent, which may be NAME@HOST or have been removed; or a task or a run
    #[arg(value_name = "AGENT|TASK")]
    what: String,
    /// Only so many of the latest entries
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
}

pub(crate) async fn run(context: &Context, Args { what, last }: Args) -> Result<()> {
    // Inside a project, a short name stands for that project's agent.
    let named = what.parse().ok().and_then(|it| agent(context, &it).ok());
    let what = named.map_or(what, |it| it.to_string());
    let mut conversation = Transcript::open(context, &context.caller()?, &what).await?;
    if last.is_some() || print::wants_json() {
        let (entries, _) = conversation.tail(context, last.unwrap_or(usize::MAX)).await?;
        let value = Value::from_iter(entries.iter().map(transcript::keys));
        return print::report(&value, || entries.iter().map(transcript::describe).collect());
    }
    while let Some(page) = conversation.next_page(context).await? {
        print::text(&String::from_iter(page.iter().map(transcript::describe)))?;
    }
    Ok(())
}

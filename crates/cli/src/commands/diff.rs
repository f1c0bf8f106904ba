use amp_mesh_api::code::source::Source;
use amp_mesh_api::verbs::{self, Caller, Diff};
use amp_mesh_api::{Context, here, remote};
use amp_mesh_protocol::{ErrorCode, Result};

use crate::arguments::agent;
use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp diff coder
  amp diff 3f2a1c")]
pub(crate) struct Args {
    /// An agent, which may be NAME@HOST; a task or a run that has ended; or a branch
    #[arg(value_name = "AGENT|TASK|BRANCH")]
    what: String,
}

pub(crate) async fn run(context: &Context, Args { what }: Args) -> Result<()> {
    let caller = context.caller()?;
    let no_agent =
        match async { remote::locate(context, &agent(context, &what.parse()?)?).await }.await {
            Ok(agent) => {
                let answer = verbs::run(context, &Caller::Command(caller), &agent, Diff {}).await?;
                return print::report(&answer, || answer.text.clone());
            }
            Err(error) => error,
        };
    let source = Source::find(context, &caller, &here()?, &what).await.map_err(|error| {
        // A mistyped name is likelier than a mistyped id, and its error suggests the right one.
        let is_name = [error.code, no_agent.code] == [ErrorCode::UnknownAddress; 2];
        if is_name && !what.bytes().all(|it| it.is_ascii_hexdigit()) { no_agent } else { error }
    });
    let diff = source?.diff().await?;
    print::warnings(&diff.builds_on);
    print::report(&diff, || {
        if diff.diff.is_empty() { "No changes.".into() } else { diff.diff.clone() }
    })
}

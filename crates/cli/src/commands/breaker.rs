use amp_mesh_api::Context;
use amp_mesh_api::team::TeamClient;
use amp_mesh_protocol::{Result, Timestamp};
use amp_mesh_team::breaker::Breaker;
use amp_mesh_team::{Query, Request};
use serde_json::{Value, json};

use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the agents and providers that have failed since they last succeeded
    #[command(after_help = "Example:\n  amp breaker ls")]
    Ls,
    /// Close a breaker now, once you have fixed the cause
    #[command(after_help = "Example:\n  amp breaker reset coder")]
    Reset {
        /// An agent or provider:NAME, as `ls` shows it
        circuit: String,
    },
}

pub(crate) async fn run(context: &Context, command: Command) -> Result<()> {
    let team = TeamClient::here(context, &context.caller()?).await?;
    if let Command::Reset { circuit } = command {
        context.require_person("reset a breaker")?;
        team.ask::<()>(Request::Reset(circuit.clone())).await?;
        let value = json!({"name": circuit, "state": "closed"});
        return print::report(&value, || format!("{circuit} is closed"));
    }
    let breakers: Vec<Breaker> = team.query(Query::Breakers).await?;
    let now = Timestamp::now();
    let keys = |it: &Breaker| {
        let (state, trial_at) = (it.position(now).as_str(), it.open_until.map(print::utc));
        json!({"name": it.circuit, "state": state, "failures": it.failures, "trial_at": trial_at})
    };
    let rows = breakers.iter().map(|it| {
        let trial = print::list(it.open_until.map(print::local_time));
        [it.circuit.clone(), it.position(now).as_str().into(), it.failures.to_string(), trial]
    });
    let heading = ["CIRCUIT", "STATE", "FAILURES", "TRIAL FROM"];
    let value: Value = breakers.iter().map(keys).collect();
    print::report_rows(&value, heading, rows, "Every breaker is closed.")
}

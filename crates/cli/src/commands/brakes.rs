//! `pause`, `unpause` and `brakes`.

use amp_mesh_api::team::{TeamClient, role};
use amp_mesh_api::{Context, brakes, presence};
use amp_mesh_host::{Allowance, files};
use amp_mesh_mailbox::brakes::{Adjustment, Braking, Occasion};
use amp_mesh_protocol::{Address, Name, Result, Timestamp};
use futures_util::future::join_all;
use serde_json::Value;

use crate::print;

#[derive(clap::Args)]
pub(crate) struct Agents {
    /// [default: all of this host, its team's members on other hosts, and its board and schedules]
    #[arg(value_name = "NAME")]
    names: Vec<Address>,
    /// The same as naming none
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  amp brakes coder --rate 30/1m --turns 200/1d")]
pub(crate) struct Args {
    /// [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Address>,
    /// The most messages that it may send, such as 30/1m; or `off`, or `default`
    #[arg(long, requires = "names", value_name = "N/PERIOD", value_parser = rate)]
    rate: Option<Adjustment>,
    /// The most turns that mail may start, such as 200/1d or 200; or `off`, or `default`
    #[arg(long, requires = "names", value_name = "N[/PERIOD]", value_parser = turns)]
    turns: Option<Adjustment>,
}

fn allowance(text: &str) -> Result<Option<Allowance>> {
    (text != "default").then(|| text.parse()).transpose()
}

fn rate(text: &str) -> Result<Adjustment> {
    allowance(text)?.map(Allowance::periodic).transpose().map(Adjustment::Rate)
}

fn turns(text: &str) -> Result<Adjustment> {
    allowance(text).map(Adjustment::Turns)
}

pub(crate) async fn pause(context: &Context, Agents { names, .. }: Agents) -> Result<()> {
    let (caller, now) = (context.caller()?, Timestamp::now());
    if names.is_empty() {
        context.require_person("pause every agent")?;
        context.home.prepare()?;
        files::write_json(&context.home.pause_marker(), &now)?;
        team_service_too(context, Adjustment::Pause(now)).await;
    }
    let text = if names.is_empty() { "all is".into() } else { print::list(&names) + ":" };
    let text = format!("{text} paused; running turns go on, and mail is kept until `amp unpause`");
    each(context, names, async |agent| brakes::pause(context, &caller, agent, now).await, |_| text)
        .await
}

pub(crate) async fn unpause(context: &Context, Agents { names, .. }: Agents) -> Result<()> {
    context.require_person("lift a brake")?;
    context.mailbox(&Name::me()).pattern::<()>(Occasion::MARK, &(), false).await?;
    if names.is_empty() {
        files::remove(&context.home.pause_marker())?;
        team_service_too(context, Adjustment::Release).await;
    }
    let release =
        async |agent: &Address| brakes::adjust(context, agent, &[Adjustment::Release]).await;
    each(context, names, release, |_| "held mail goes on".into()).await
}

pub(crate) async fn run(context: &Context, Args { names, rate, turns }: Args) -> Result<()> {
    let adjustments = Vec::from_iter(rate.into_iter().chain(turns));
    if !adjustments.is_empty() {
        context.require_person("set a brake")?;
    }
    let heading = ["NAME", "ENGAGED", "HELD", "CHAIN", "TURNS", "RATE"];
    let table = |all: &[_]| print::listing(heading, all.iter().map(cells), "No agents yet.");
    let adjust = async |agent: &Address| brakes::adjust(context, agent, &adjustments).await;
    each(context, names, adjust, table).await
}

fn cells((agent, braking): &(Address, Braking)) -> [String; 6] {
    let Braking { engaged, limits, turns_used, depth, held } = braking;
    let engaged = print::list(engaged.iter().map(|brake| brake.as_str()));
    let turns = match limits.turns {
        Allowance::UNLIMITED => "off".into(),
        turns => format!("{turns_used} of {turns}"),
    };
    let chain = format!("{depth} of {}", limits.chain);
    [agent.to_string(), engaged, held.to_string(), chain, turns, limits.rate.to_string()]
}

/// A paused team service gives out no work and starts no schedule.
async fn team_service_too(context: &Context, adjustment: Adjustment) {
    let team = Name::team();
    if context.home.mailbox(&team).path().exists() {
        let adjusted = presence::answered(context.mailbox(&team).brakes(&[adjustment])).await;
        print::warnings(adjusted.err().map(|error| format!("{team}: {error}")));
    }
}

async fn everybody(context: &Context) -> Result<Vec<Address>> {
    let mut all = Vec::from_iter(context.directory().agents().into_iter().map(Address::from));
    if let Some(team) = TeamClient::existing(context, &Name::me(), None)? {
        let members = presence::answered(role::members(&team)).await.unwrap_or_default();
        all.extend(members.into_iter().map(|(agent, _)| agent).filter(|it| it.host.is_some()));
    }
    Ok(all)
}

/// Adjusts the named agents, or all. An unreachable agent does not stop the others being adjusted.
async fn each(
    context: &Context,
    names: Vec<Address>,
    adjust: impl AsyncFn(&Address) -> Result<Braking>,
    text: impl FnOnce(&[(Address, Braking)]) -> String,
) -> Result<()> {
    names.iter().try_for_each(|agent| agent.name.require_agent())?;
    let names = if names.is_empty() {
        everybody(context).await?
    } else {
        role::expand(context, names).await?
    };
    let answers = join_all(names.iter().map(|agent| presence::answered(adjust(agent)))).await;
    let (mut adjusted, mut failures) = (Vec::new(), Vec::new());
    for (agent, answer) in names.into_iter().zip(answers) {
        match answer {
            Ok(braking) => adjusted.push((agent, braking)),
            Err(error) => failures.push(error.about(agent)),
        }
    }
    if failures.is_empty() || !adjusted.is_empty() {
        let keys = adjusted.iter().map(|(agent, braking)| brakes::keys(agent, braking));
        print::report(&keys.collect::<Value>(), || text(&adjusted))?;
    }
    print::all_but_the_last(failures)
}

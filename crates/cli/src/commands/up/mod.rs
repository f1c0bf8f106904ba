//! `amp up`: checks a team file whole, and then makes it so.

mod plan;
mod trust;

use std::path::PathBuf;

use amp_mesh_actions::context::Context;
use amp_mesh_actions::team::Desk;
use amp_mesh_actions::{agents, brakes, presence, remote};
use amp_mesh_crew::team_file::{Seat, TeamFile};
use amp_mesh_host::{Lock, files};
use amp_mesh_mailbox::brakes::Adjustment;
use amp_mesh_net::api::Hire;
use amp_mesh_patterns::team::{Declaration, Request};
use amp_mesh_protocol::{Address, AgentState, Error, ErrorCode, Name, Result};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use self::plan::{Origin, Plan, Step};
use self::trust::Doubts;
use crate::print;

/// A CLI computes for seconds as it starts.
const STARTS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp up
  amp up teams/review.toml --check

An amp.toml:
  [agents.lead]
  profile = \"supervisor\"

  [agents.coder]
  profile = \"developer\"
  count = 2
  worktree = true")]
pub(crate) struct Args {
    /// The team file, or its directory [default: the nearest amp.toml]
    #[arg(default_value = ".", hide_default_value = true)]
    file: PathBuf,
    /// You have read the commands in it, and they may run. This lasts until one of its files changes
    #[arg(long)]
    trust: bool,
    /// Check it, show what would need trust, and start nothing
    #[arg(long, conflicts_with = "trust")]
    check: bool,
}

pub(crate) async fn run(context: &Context, Args { file, trust, check }: Args) -> Result<()> {
    context.require_person("start a team")?;
    let (file, person) = (TeamFile::find(&file)?, Name::me());
    let doubts = Doubts::about(context, &file)?;
    let is_trusted = !check || doubts.are_none();
    if check {
        doubts.show()
    } else {
        doubts.settle(trust)?
    }
    let _turn = take_turn(context)?;
    let Plan { seats, flows, routers } = Plan::of((context, &person), &file, is_trusted).await?;
    if check {
        let names = Vec::from_iter(seats.iter().map(|(_, address, _)| address));
        let value = json!({"file": file.path.display().to_string(), "agents": names, "schedules": flows.len()});
        print::report(&value, || format!("{} is sound", file.path.display()));
        return Ok(());
    }

    // First, since agents of other hosts find their team by it.
    let desk = Desk::here(context, &person).await?;
    let starting = stream::iter(seats).map(async |(seat, address, step)| {
        let done = start(context, &file, (seat, &address), step).await;
        (seat, address, done)
    });
    let started: Vec<_> = starting.buffered(STARTS_AT_ONCE).collect().await;

    let key = |address: &Address| context.directory().find(address).ok().map(|card| card.key);
    let key_of = |name: &Name| {
        key(started.iter().find(|it| it.0.name == *name).map_or(&name.clone().into(), |it| &it.1))
    };
    let schedules = Vec::from_iter(flows.iter().map(|flow| flow.name.clone()));
    routers.into_iter().try_for_each(|router| router.keep_surroundings())?;
    let declaration = Declaration {
        source: file.path.display().to_string(),
        members: started
            .iter()
            .filter_map(|(seat, address, _)| Some((key(address)?, seat.keys.roles.clone())))
            .collect(),
        subscriptions: file
            .subscriptions
            .iter()
            .filter_map(|(topic, name)| Some((topic.clone(), key_of(name)?)))
            .collect(),
        flows,
    };
    desk.ask::<()>(Request::Declare(declaration)).await?;

    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (_, address, done) in started {
        let action = done.as_ref().map_or("failed", |action| action);
        let presence = presence::of(context, &address, false).await.ok();
        print::warnings(
            presence
                .iter()
                .filter(|it| it.state == AgentState::Blocked || it.brake.is_some())
                .map(|it| presence::with_advice(&address, it)),
        );
        rows.push(json!({"name": address.name, "address": address, "action": action, "state": presence.map(|it| it.state)}));
        failures.extend(
            done.err().map(|error| Error { message: format!("{address}: {error}"), ..error }),
        );
    }
    print::report(
        &json!({"file": file.path.display().to_string(), "agents": rows, "schedules": schedules}),
        || {
            let row = |it: &Value| {
                ["address", "action", "state"].map(|key| print::text_at(it, key).to_owned())
            };
            let schedules =
                (!schedules.is_empty()).then(|| format!("Schedules: {}", print::list(&schedules)));
            print::listing(["NAME", "ACTION", "STATE"], rows.iter().map(row), "")
                + &schedules.unwrap_or_default()
        },
    );
    print::all_but_the_last(failures)
}

/// Two at once would both start what is missing.
fn take_turn(context: &Context) -> Result<Lock> {
    context.home.prepare()?;
    Lock::try_take(&context.home.state().join("up"))?.ok_or_else(|| {
        Error::new(ErrorCode::Busy, "another `amp up` is under way")
            .hint("run it again when that has ended")
    })
}

/// Returns what it did.
async fn start(
    context: &Context,
    file: &TeamFile,
    (seat, address): (&Seat, &Address),
    step: Step,
) -> Result<&'static str> {
    let (name, keys) = (&seat.name, &seat.keys);
    let action = match step {
        Step::Spawn(recruit, origin) => {
            recruit.start(context).await?;
            files::write_json(&Origin::path(context, name), &origin).map(|()| "started")?
        }
        Step::Revive if agents::revive(context, name).await? => "resumed",
        Step::Revive | Step::Leave => "kept",
        Step::Ask(host) => {
            let known = remote::locate(context, address).await.is_ok();
            let state = if known {
                Some(remote::presence(context, name, &host, false).await?.state)
            } else {
                None
            };
            match state {
                None | Some(AgentState::Stopped | AgentState::Exited) => {
                    let profile =
                        keys.profile.as_ref().map(|it| it.get_ref().clone()).unwrap_or_default();
                    let hire = Hire {
                        profile,
                        name: Some(name.clone()),
                        by: Name::me(),
                        task: None,
                        worktree: keys.worktree,
                    };
                    let (_, hired) =
                        file.at(&seat.table, remote::hire(context, &host, hire).await)?;
                    print::warnings(hired.warnings);
                    match (hired.approval, known) {
                        (Some(_), _) => "awaits approval",
                        (None, true) => "resumed",
                        (None, false) => "started",
                    }
                }
                Some(_) => "kept",
            }
        }
    };
    let rate = keys.rate.as_ref().map(|rate| Adjustment::Rate(Some(*rate.get_ref())));
    let adjustments =
        Vec::from_iter(rate.into_iter().chain(keys.turns.map(|it| Adjustment::Turns(Some(it)))));
    if !adjustments.is_empty() {
        brakes::adjust(context, address, &adjustments).await?;
    }
    Ok(action)
}

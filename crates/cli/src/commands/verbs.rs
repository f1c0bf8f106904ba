//! The commands that are one of the API's verbs: they only name an agent, and print the outcome.

use amp_mesh_api::Context;
use amp_mesh_api::verbs::{self, Caller, Remove, Resume, Verb};
use amp_mesh_host::Environment;
use amp_mesh_protocol::{Address, Name, Result};

use crate::{print, signals};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The agent, or NAME@HOST for one that was spawned there from this host
    name: Address,
}

#[derive(clap::Args)]
pub(crate) struct RemoveArgs {
    #[command(flatten)]
    target: Target,
    /// Even with undelivered mail. Its senders are told that it failed
    #[arg(long, short)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// The agent, or NAME@HOST for one that was spawned there from this host
    #[arg(required_unless_present = "all")]
    name: Option<Address>,
    /// Every agent that went down with the machine or with tmux, or that `amp down` stopped
    #[arg(long, conflicts_with_all = ["name", "pane"])]
    all: bool,
    /// Where an adopted agent's program runs now, if not in its old pane
    #[arg(long, value_name = "%N")]
    pane: Option<String>,
}

pub(crate) async fn run(context: &Context, Target { name }: Target, verb: impl Verb) -> Result<()> {
    // The command may be run in the pane that it is about to close.
    signals::ignore_hangup();
    let answer = verbs::run(context, &Caller::Command(context.caller()?), &name, verb).await?;
    print::report(&answer, || answer.text.clone())
}

pub(crate) async fn remove(context: &Context, args: RemoveArgs) -> Result<()> {
    run(context, args.target, Remove { force: args.force }).await
}

pub(crate) async fn resume(context: &Context, args: ResumeArgs) -> Result<()> {
    if let Some(name) = args.name {
        return run(context, Target { name }, Resume { pane: args.pane }).await;
    }
    context.require_person("resume every agent")?;
    let all = verbs::resume_all(context, &Environment::current(), true).await?;
    print::report(&all, || {
        let resumed =
            all.iter().filter(|it| it.resumed).map(|it| it.agent.announcement(&it.agent.address));
        match all.is_empty() {
            true => "no agent went down with the machine, with tmux or with `amp down`".into(),
            false => Vec::from_iter(resumed).join("\n"),
        }
    })?;
    print::all_but_the_last(all.into_iter().filter_map(|it| it.error).collect())
}

/// How `spawn` and `adopt` report their agent.
pub(super) async fn announce(context: &Context, name: &Name) -> Result<()> {
    let listing = amp_mesh_api::listing::describe(context, name.clone()).await;
    print::report(&listing, || listing.announcement(&listing.address))
}

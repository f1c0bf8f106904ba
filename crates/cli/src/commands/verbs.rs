//! The commands that are one of the API's verbs: they only name an agent, and print the outcome.

use crate::arguments::agent;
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
    /// The agents. Each may be NAME@HOST for one that was spawned there from this host
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Address>,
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
    let name = agent(context, &name)?;
    let answer = verbs::run(context, &Caller::Command(context.caller()?), &name, verb).await?;
    print::report(&answer, || answer.text.clone())
}

/// One that cannot be removed does not keep the others.
pub(crate) async fn remove(
    context: &Context,
    RemoveArgs { names, force }: RemoveArgs,
) -> Result<()> {
    if let [name] = &names[..] {
        return run(context, Target { name: name.clone() }, Remove { force }).await;
    }
    signals::ignore_hangup();
    let (caller, mut answers, mut failures) =
        (Caller::Command(context.caller()?), Vec::new(), Vec::new());
    // All names are resolved first, since removing one agent can change what a name means.
    let mut agents = Vec::from_iter(names.iter().map(|name| agent(context, name)));
    agents.dedup();
    for agent in agents {
        match async { verbs::run(context, &caller, &agent?, Remove { force }).await }.await {
            Ok(answer) => answers.push(answer),
            Err(error) => failures.push(error),
        }
    }
    if !answers.is_empty() {
        print::report(&answers, || Vec::from_iter(answers.iter().map(|it| &*it.text)).join("\n"))?;
    }
    print::all_but_the_last(failures)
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

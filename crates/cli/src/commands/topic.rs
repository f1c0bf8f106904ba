//! `topic` and `broadcast`.

use std::ffi::OsString;

use amp_mesh_actions::arguments::parsed;
use amp_mesh_actions::context::Context;
use amp_mesh_actions::team::{Venue, role, topic};
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};
use serde_json::{Value, json};

use super::send::Options;
use crate::arguments;
use crate::print::{self, text_at, texts_at};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a message to everybody who subscribes to a topic
    #[command(
        alias = "publish",
        after_help = "Example:
  amp topic pub builds 'main is green again' --quiet"
    )]
    Pub {
        /// NAME, or NAME@HOST for another host's
        #[arg(value_parser = name)]
        topic: Address,
        #[command(flatten)]
        message: Box<Broadcast>,
    },
    /// Get what is published from now on, also while stopped
    #[command(alias = "subscribe", after_help = "Example:\n  amp topic sub builds coder")]
    Sub {
        #[command(flatten)]
        subscribers: Subscribers,
        /// None of it starts a turn
        #[arg(long)]
        quiet: bool,
    },
    /// End a subscription
    #[command(alias = "unsubscribe", after_help = "Example:\n  amp topic unsub builds coder")]
    Unsub(Subscribers),
    /// List the topics and their subscribers
    #[command(after_help = "Example:\n  amp topic ls")]
    Ls(Venue),
}

#[derive(clap::Args)]
pub(crate) struct Subscribers {
    /// NAME, or NAME@HOST for another host's
    #[arg(value_parser = name)]
    topic: Address,
    /// Agents, or the present members of roles [default: you]
    #[arg(value_name = "AGENT", value_parser = parsed::<Address>)]
    agents: Vec<Address>,
}

#[derive(clap::Args)]
#[command(mut_args(|flag| match flag.get_id().as_str() {
    "wait" | "timeout" | "replaces" => flag.hide(true),
    _ => flag,
}))]
pub(crate) struct Broadcast {
    /// The body, or `-` to read it from stdin
    #[arg(allow_hyphen_values = true)]
    text: OsString,
    #[command(flatten)]
    options: Options,
}

fn name(text: &str) -> Result<Address, String> {
    topic::parse(text).map_err(|error| error.with_hint())
}

impl Broadcast {
    async fn draft(self, context: &Context, caller: &Name) -> Result<Draft> {
        let draft =
            Draft::new(Name::team().into(), self.options.content(arguments::body(self.text)?));
        let draft = self.options.apply(context, caller, draft).await?;
        if self.options.wait.is_some() || draft.replaces.is_some() {
            let error = Error::new(
                ErrorCode::Usage,
                "--wait and --replaces are for a message to one agent",
            );
            return Err(error.hint("`amp log` shows how far each copy has come"));
        }
        Ok(draft)
    }
}

pub(crate) async fn run(context: &Context, command: Command) -> Result<()> {
    let caller = context.caller()?;
    match command {
        Command::Pub { topic, message } => {
            let sent =
                topic::publish(context, &caller, &topic, message.draft(context, &caller).await?)
                    .await?;
            print::warnings(sent["warning"].as_str());
            print::report(&sent, || match sent["recipients"].is_null() {
                true => format!("{:.10} queued", text_at(&sent, "id")),
                false => format!(
                    "{:.10} goes to: {}",
                    text_at(&sent, "id"),
                    print::list(texts_at(&sent, "recipients"))
                ),
            });
            Ok(())
        }
        Command::Sub { subscribers, quiet } => {
            subscribe(context, &caller, subscribers, (true, quiet)).await
        }
        Command::Unsub(subscribers) => {
            subscribe(context, &caller, subscribers, (false, false)).await
        }
        Command::Ls(venue) => {
            let topics = topic::all(&venue.desk(context).await?).await?;
            let keys = topics.iter().map(|(name, readers)| {
                let those = |only_quiet: bool| {
                    Vec::from_iter(readers.iter().filter(|it| it.1 || !only_quiet).map(|it| &it.0))
                };
                json!({"name": name, "subscribers": those(false), "quiet": those(true)})
            });
            print::report(&keys.collect::<Value>(), || {
                let reader = |(agent, quiet): &(Address, bool)| {
                    format!("{agent}{}", if *quiet { " (quiet)" } else { "" })
                };
                let rows = topics.iter().map(|(name, readers)| {
                    [name.to_string(), print::list(readers.iter().map(reader))]
                });
                print::listing(
                    ["TOPIC", "SUBSCRIBERS"],
                    rows,
                    "No topics. `amp topic sub TOPIC AGENT` makes one.",
                )
            });
            Ok(())
        }
    }
}

async fn subscribe(
    context: &Context,
    caller: &Name,
    wish: Subscribers,
    how: (bool, bool),
) -> Result<()> {
    let (topic, mut agents) = (wish.topic, role::expand(context, wish.agents).await?);
    agents.extend(agents.is_empty().then(|| caller.clone().into()));
    let mut changes = Vec::new();
    for agent in &agents {
        changes.push(topic::subscribe(context, caller, (&topic, agent), how).await?);
    }
    let state = if how.0 { "subscribed to" } else { "not subscribed to" };
    print::report(&changes, || format!("{state} {topic}: {}", print::list(&agents)));
    Ok(())
}

pub(crate) async fn broadcast(context: &Context, message: Broadcast) -> Result<()> {
    let caller = context.caller()?;
    let sent = topic::broadcast(context, &caller, message.draft(context, &caller).await?).await?;
    let row = |it: &Value| {
        [
            format!("{:.10}", text_at(it, "id")),
            text_at(it, "to").into(),
            text_at(it, "state").into(),
        ]
    };
    print::report(&sent, || print::table(sent.iter().map(row)));
    let failure = |it: &Value| {
        let error = Error::new(
            ErrorCode::Other,
            format!("{}: {}", text_at(it, "to"), it["error"].as_str()?),
        );
        Some(error.hint("the others have it, so send it to that one alone"))
    };
    print::all_but_the_last(sent.iter().filter_map(failure).collect())
}

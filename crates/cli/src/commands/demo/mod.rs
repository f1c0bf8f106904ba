//! A scripted lead and two real programs do a small job, on a bus that is thrown away afterwards.

mod lead;

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use amp_mesh_api::{Context, ReaderOptions, agents, lookup, within};
use amp_mesh_broker::Filter;
use amp_mesh_host::daemon;
use amp_mesh_mailbox::{Draft, Goal, Message, Summary};
use amp_mesh_protocol::{Content, IoContext, Name, Result, err};
use amp_mesh_providers::programs;
use serde_json::{Value, json};

use crate::print;
use crate::scratch::Scratch;

const JOB: &str = "How much do the programs in /usr/bin weigh?";

const DONE_WITHIN: Duration = Duration::from_secs(60);

/// How long the finished panes stay up for a person to read.
const LINGER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Be the scripted lead, with this worker to do the sums
    #[arg(long, hide = true)]
    lead: Option<String>,
    /// Pause between steps, for a person to follow
    #[arg(long, hide = true)]
    slow: bool,
}

pub(crate) async fn run(user: &Context, args: Args) -> Result<()> {
    if let Some(calculator) = args.lead {
        return lead::run(user, &calculator, args.slow).await;
    }
    let watched =
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && !print::wants_json();
    let exchange = Scratch::run(user, async |scratch| perform(scratch, watched).await).await?;
    let value = |it: &Message| {
        let more = json!({"body": it.content.body, "verified": it.verified});
        print::merged(print::keys(&it.summary), more)
    };
    let value =
        json!({"scripted": ["lead"], "messages": exchange.iter().map(value).collect::<Value>()});
    print::report(&value, || {
        let mut text =
            "The lead is scripted; the other two are real programs. This went over the bus:\n"
                .to_owned();
        for Message { summary, content, .. } in &exchange {
            let (from, to) = (&summary.from.address, &summary.to.address);
            text += &format!("\n{from} → {to}, {}\n    {}\n", summary.status, content.body);
        }
        text + "\nAll of it is cleaned up. Next: amp spawn coder"
    })
}

async fn perform(scratch: &Scratch, watched: bool) -> Result<Vec<Message>> {
    let lead = assemble(scratch, watched).await?;
    let mut viewer = None;
    if watched {
        let mut client = tokio::process::Command::from(scratch.tmux.client());
        client.args(["attach-session", "-t", "=lead"]).env_remove("TMUX").kill_on_drop(true);
        viewer = Some(client.spawn().cannot("run", &scratch.tmux.program)?);
    }

    let (context, me) = (&scratch.context, Name::me());
    let mut mailbox = context.mailbox(&me);
    mailbox.send(Draft::new(lead.into(), Content::text(JOB))).await?;
    let answered = async {
        let mut seen = 0;
        loop {
            seen = mailbox.await_change(seen).await?;
            if let Some(answer) = mailbox.inbox(None, 1).await?.items.first() {
                return mailbox.fetched(answer.id).await;
            }
        }
    };
    within(DONE_WITHIN, answered)
        .await?
        .ok_or_else(|| err!(Other, "the demo did not finish").hint("`amp doctor` looks for why"))?;
    if let Some(mut viewer) = viewer {
        let _ = tokio::time::timeout(LINGER, viewer.wait()).await;
        let _ = scratch.tmux(&["detach-client", "-s", "=lead"]);
        let _ = tokio::time::timeout(LINGER, viewer.wait()).await;
    }

    let mut exchange = Vec::new();
    for summary in context.broker().log(&Filter::default(), None, None).await?.items {
        // The answer can overtake the proof that its question was delivered.
        let mut sender = context.mailbox(&summary.from.address.name);
        let settled = sender.await_one(summary.id, Goal::Delivered);
        let status = within(LINGER, settled).await?.unwrap_or(summary.status);
        exchange.push(lookup::read(context, &me, Summary { status, ..summary }).await?);
    }
    Ok(exchange)
}

/// Starts the three agents and puts their panes side by side. Returns the lead.
async fn assemble(scratch: &Scratch, watched: bool) -> Result<Name> {
    let amp = daemon::executable().to_string_lossy();
    let variables = [("AMP", &*amp), ("PS1", "$ "), ("ENV", ""), ("PYTHON_BASIC_REPL", "1")];
    let shell = (r"^\$$", vec!["sh"]);
    let (calculator, title, program) = match programs::find(Path::new("python3"), None) {
        Some(_) => ("python", "python: a real REPL", ("^>>>$", vec!["python3", "-q"])),
        None => ("awk", "awk: another real shell", shell.clone()),
    };
    let mut lead = vec![&*amp, "demo", "--lead", calculator];
    lead.extend(watched.then_some("--slow"));

    let mut previous: Option<String> = None;
    for (name, title, (idle, command)) in [
        ("lead", "lead: scripted, no model", (lead::IDLE, lead)),
        ("shell", "shell: a real shell", shell),
        (calculator, title, program),
    ] {
        let (idle, raw) = (Some(idle.into()), name != "lead");
        let reader = ReaderOptions { idle, raw, ..ReaderOptions::default() };
        let name: Name = name.parse()?;
        scratch.spawn(&name, reader, &command, &variables).await?;
        let pane = agents::pane(&scratch.context, &name).await?.0.id;
        scratch.tmux(&["select-pane", "-t", &pane, "-T", title])?;
        if let Some(left) = previous.replace(pane.clone()) {
            scratch.tmux(&["join-pane", "-d", "-h", "-s", &pane, "-t", &left])?;
        }
    }
    scratch.tmux(&["set", "-g", "status", "off"])?;
    scratch.tmux(&["set", "-g", "pane-border-status", "top"])?;
    scratch.tmux(&["set", "-g", "pane-border-format", " #{pane_title} "])?;
    scratch.tmux(&["set-hook", "-g", "client-attached", "select-layout even-horizontal"])?;
    scratch.tmux(&["select-layout", "-t", "=lead:", "even-horizontal"])?;
    "lead".parse()
}

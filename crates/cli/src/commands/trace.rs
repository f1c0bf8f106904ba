use amp_mesh_api::{Context, views};
use amp_mesh_monitor::trace::{Hop, Trace, span};
use amp_mesh_protocol::Result;

use crate::print;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  amp trace 3f2a1c
  amp trace 3f2a1c --mermaid >trace.mmd")]
pub(crate) struct Args {
    /// The id of a message, a task or a run, or the start of it
    id: String,
    /// Print a Mermaid sequence diagram
    #[arg(long, conflicts_with = "json")]
    mermaid: bool,
}

pub(crate) async fn run(context: &Context, Args { id, mermaid }: Args) -> Result<()> {
    let trace = Trace::of(&context.home, &id).await?;
    print::report(&views::trace(&trace), || if mermaid { trace.mermaid() } else { text(&trace) })?;
    for host in &trace.silent {
        print::warning(&format!("{host} does not answer, so its steps may be missing"));
    }
    Ok(())
}

fn text(trace: &Trace) -> String {
    let (root, Trace { kind, state, .. }) = (trace.root(), trace);
    let (id, sent, took) = (root.id.short(), print::local_time(root.sent_at), span(trace.duration));
    let mut text = match trace.has_ended {
        true => format!("The {kind} {id} of {sent} is {state}, after {took}.\n"),
        false => format!(
            "The {kind} {id} of {sent} is still {state} after {took}; `amp why {id}` says what is next.\n"
        ),
    };
    // One table, so that the columns line up across messages.
    let steps = trace.hops.iter().flat_map(|hop| &hop.steps);
    let table = print::table(steps.map(|step| {
        let duration = step.duration.map(|it| span(it) + if step.lasts { "…" } else { "" });
        let why = Vec::from_iter(step.why.iter().map(|reason| reason.sentence())).join("; ");
        let offset = format!("  +{}", span(step.at.since(root.sent_at)));
        [offset, step.name.clone(), duration.unwrap_or_default(), step.host.clone(), why]
    }));
    let mut rows = table.split_inclusive('\n');
    for Hop { message, steps } in &trace.hops {
        let (from, to) = (message.writer(), message.to.address.shown());
        let head =
            format!("{}  {from} → {to}  {}  {}", message.id.short(), message.kind, message.gist());
        text.extend(["\n", head.trim_end(), "\n"]);
        text.extend(rows.by_ref().take(steps.len()));
    }
    text
}

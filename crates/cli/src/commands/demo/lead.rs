//! Stands in for a model: a prompt that gets mail typed into it, and a fixed plan.

use std::time::Duration;

use amp_mesh_api::Context;
use amp_mesh_mailbox::Draft;
use amp_mesh_protocol::{Content, Result};

use crate::print;

pub(super) const IDLE: &str = "^lead>$";

const THINKING: Duration = Duration::from_secs(2);

const MEASURE: &str = r#"ls -l /usr/bin/ | awk '/^-/ {print $5}' > sizes; "$AMP" send lead "$(wc -l < sizes) sizes are in ./sizes""#;

const SUM_IN_PYTHON: &str = r#"import os, subprocess; s = sorted(map(int, open("sizes"))); _ = subprocess.run([os.environ["AMP"], "send", "lead", f"{sum(s) / 1e6:.0f} MB in all, median {s[len(s) // 2] / 1e3:.0f} kB"])"#;

const SUM_IN_AWK: &str =
    r#"awk '{n += $1} END {printf "%.0f MB in all", n / 1e6}' sizes | "$AMP" send lead -"#;

pub(super) async fn run(context: &Context, calculator: &str, slow: bool) -> Result<()> {
    let mut mailbox = context.mailbox(&context.caller()?);
    let sum = if calculator == "python" { SUM_IN_PYTHON } else { SUM_IN_AWK };
    print::text("I am a script that stands in for a model.\n")?;
    for (to, order) in [("shell", Some(MEASURE)), (calculator, Some(sum)), ("me", None)] {
        let Some(heard) = prompt() else { return Ok(()) };
        print::text(&format!("\nWriting to {to}...\n\n"))?;
        if slow {
            tokio::time::sleep(THINKING).await;
        }
        let text = order.map_or_else(|| format!("They weigh {heard}."), String::from);
        mailbox.send(Draft::new(to.parse()?, Content::text(text))).await?;
    }
    while prompt().is_some() {}
    Ok(())
}

/// The body of the next message that is typed in, which stands between two pairs of brackets.
fn prompt() -> Option<String> {
    print::verbatim("lead> ").ok()?;
    let line = std::io::stdin().lines().next()?.ok()?;
    let body = line.rsplit_once(" [amp end").and_then(|(mail, _)| mail.split_once("] "));
    Some(body.map_or(&*line, |(_, body)| body).to_owned())
}

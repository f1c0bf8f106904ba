//! Asking the person before a CLI's own configuration is changed.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use amp_mesh_protocol::Result;
use amp_mesh_sidecar::programs;
use amp_mesh_sidecar::provider::{Provider, Setup};

use crate::context::Context;
use crate::print;

/// Before a launch: offers a missing set-up to a person at a terminal. Returns a warning if it is
/// still missing.
pub fn offer(context: &Context, by_person: bool, provider: &Provider) -> Result<Option<String>> {
    let installed = provider.program().and_then(|program| programs::find(Path::new(program), None));
    let missing = provider.setup(&context.home).filter(|it| installed.is_some() && !it.is_done());
    let Some(setup) = missing else { return Ok(None) };
    if by_person && has_terminal() {
        print::note(&setup.about()?);
        if agrees() {
            return apply(context, &setup).map(|()| None);
        }
    }
    let name = provider.name();
    Ok(Some(format!(
        "{name} is not set up, so this agent gets neither amp's hooks nor its tools; the person can \
         change that with `amp provider setup {name}`"
    )))
}

pub fn apply(context: &Context, setup: &Setup) -> Result<()> {
    context.home.prepare()?;
    setup.apply()
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Without a terminal, nobody has agreed.
pub fn agrees() -> bool {
    let mut answer = String::new();
    has_terminal()
        && write!(io::stderr(), "Go ahead? [y/N] ").is_ok()
        && io::stdin().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

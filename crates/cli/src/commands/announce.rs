//! How `spawn`, `adopt` and `resume` report their agent.

use amp_mesh_api::context::Context;
use amp_mesh_api::listing;
use amp_mesh_protocol::{AgentState, Name};

use crate::print;

pub(super) async fn announce(context: &Context, name: &Name) {
    let listing = listing::describe(context, name.clone()).await;
    print::report(&listing, || {
        let Some(pane) = &listing.pane else { return format!("{name} is {}", listing.state) };
        let branch = listing.branch.as_ref().map(|branch| format!(" on branch {branch}"));
        let started =
            format!("{name} is in pane {pane}{}, {}", branch.unwrap_or_default(), listing.state);
        match listing.state {
            AgentState::Blocked => format!("{started}: {}; `amp attach {name}`", listing.rule),
            _ => started,
        }
    });
}

//! What a program that has ended left in its pane.

use amp_mesh_host::{Card, Home};
use amp_mesh_protocol::{Name, Party};

use super::Agent;
use crate::tmux::Pane;

const LAST_LINES: usize = 15;
const BEFORE_OUTPUT: &str = "; its last output:";

/// The result of a task whose worker has exited.
pub async fn of_agent(home: &Home, name: &Name) -> String {
    let words = match Agent::load(home, name).ok().and_then(|agent| agent.binding) {
        Some(binding) => of(&binding.pane).await,
        None => String::new(),
    };
    format!("Before it reported, {name} exited{words}")
}

/// The pane's exit status and last output, if known, worded to follow "the program ended".
pub async fn of(pane: &Pane) -> String {
    let status = pane.exit_status().await;
    let status = status.map(|status| format!(" with status {status}")).unwrap_or_default();
    // The pane's id may belong to somebody else's pane by now.
    let output = match pane.snapshot().await {
        Ok(Some(_)) => pane.scrollback().await.unwrap_or_default(),
        _ => String::new(),
    };
    let is_output = |line: &&str| !line.is_empty() && !line.starts_with("Pane is dead");
    let lines: Vec<_> = output.lines().map(str::trim_end).filter(is_output).collect();
    let lines = lines.iter().skip(lines.len().saturating_sub(LAST_LINES));
    let output: String = lines.map(|line| format!("\n  {line}")).collect();
    let said = if output.is_empty() { "" } else { BEFORE_OUTPUT };
    format!("{status}{said}{output}")
}

/// A screen is shown to another host only if the agent was spawned for that host.
pub(crate) fn fit_for(caller: &Party, card: &Card, mut words: String) -> String {
    let parent = card.lineage.as_ref().and_then(|lineage| lineage.parent.as_ref());
    if caller.address.host.is_some() && parent.is_none_or(|parent| parent.key != caller.key) {
        words.truncate(words.find(BEFORE_OUTPUT).unwrap_or(words.len()));
    }
    words
}

//! Whether an agent's CLI has reached our MCP server. Without it, the agent looks well and cannot
//! answer.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::{Home, files};
use amp_mesh_protocol::{AgentState, Name, Timestamp};

use super::Agent;

/// Some CLIs show their prompt first, and start their servers behind it.
const CONNECTS_WITHIN: Duration = Duration::from_secs(5);

/// Holds the launch that was served.
fn marker(home: &Home, name: &Name) -> PathBuf {
    home.mailbox(name).path().join("handshake")
}

pub fn record(home: &Home, name: &Name) {
    if let Ok(Agent { binding: Some(binding), .. }) = Agent::load(home, name) {
        let _ = files::write(&marker(home, name), binding.pane.launch.to_string().as_bytes());
    }
}

/// `None` for an agent that has no tools, or that may yet connect them.
pub fn is_complete(home: &Home, name: &Name, state: AgentState) -> Option<bool> {
    let agent = Agent::load(home, name).ok()?;
    let binding = agent.live_binding()?;
    if fs::read_to_string(marker(home, name)).is_ok_and(|it| it == binding.pane.launch.to_string())
    {
        return Some(true);
    }
    let is_overdue = matches!(state, AgentState::Idle | AgentState::Busy | AgentState::Draft)
        && Timestamp::now().since(binding.since) > CONNECTS_WITHIN;
    (is_overdue && agent.provider(home).ok()?.has_mcp()).then_some(false)
}

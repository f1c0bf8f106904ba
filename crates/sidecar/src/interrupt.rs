//! Ending an agent's turn on request. Nothing else in amp presses these keys.

use std::time::{Duration, Instant};

use amp_mesh_host::Home;
use amp_mesh_protocol::{AgentState, Error, ErrorCode, Name, Result};

use crate::agent::Agent;
use crate::delivery::Keys;
use crate::observer::{Subject, View};

/// Two keys any closer are read as one escape sequence.
const BETWEEN_KEYS: Duration = Duration::from_millis(200);

/// A key is refused whenever the cursor has moved since the look, as it does while text streams.
const KEEP_TRYING: Duration = Duration::from_secs(3);

/// Presses the provider's keys, each only while the agent is busy, where they neither answer a
/// dialog nor clear a draft nor end the program. Returns whether it pressed any.
pub async fn interrupt(home: &Home, name: &Name) -> Result<bool> {
    let agent = Agent::load(home, name)?;
    let (provider, Some(binding)) = (agent.provider(home)?, agent.live_binding()) else {
        return Ok(false);
    };
    let subject = Subject {
        binding,
        provider: Ok(&provider),
        claim: None,
        fold: None,
        unrecognised: false,
        unready: false,
        plugin_listens: false,
    };
    let (keys, mut pressed) = (provider.interrupt_keys(), 0);
    let deadline = Instant::now() + KEEP_TRYING;
    while let Some(key) = keys.get(pressed) {
        let view = View::new(&subject, binding.snapshot().await);
        let Some(seen) = view.snapshot.filter(|_| view.sight.state == AgentState::Busy) else {
            break;
        };
        match binding.pane.repeat_key(&seen, key, 1).await {
            Keys::Sent => pressed += 1,
            Keys::Refused if Instant::now() < deadline => continue,
            _ => {
                return Err(Error::new(ErrorCode::Tmux, format!("the key did not reach {name}"))
                    .hint(format!("turn off synchronize-panes, or `amp attach {name}`")));
            }
        }
        if pressed < keys.len() {
            tokio::time::sleep(BETWEEN_KEYS).await;
        }
    }
    Ok(pressed > 0)
}

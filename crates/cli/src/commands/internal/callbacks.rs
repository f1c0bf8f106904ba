//! What an agent's CLI runs from its hooks and its plugin.

use std::io::Read;

use amp_mesh_host::Home;
use amp_mesh_protocol::{Nonce, Result};
use amp_mesh_sidecar::agent::identity::LaunchToken;
use amp_mesh_sidecar::hook::{self, inlet};
use serde_json::json;

use super::hand_over;

/// More than any prompt that a model would take.
const HOOK_INPUT_BYTES: u64 = 64 << 20;

pub(super) async fn hook(home: &Home, token: &str, event: Option<&str>) -> Option<()> {
    let mut input = Vec::new();
    std::io::stdin().take(HOOK_INPUT_BYTES).read_to_end(&mut input).ok()?;
    let token = LaunchToken::decode(token, home).ok()??;
    // An event that is named needs no JSON.
    let payload = serde_json::from_slice(&input).ok().or_else(|| event.map(|_| json!({})))?;
    hook::run(home, &token, event, &payload, hand_over).await.ok()
}

pub(super) async fn plugin(home: &Home, token: &str, refused: Option<Nonce>) -> Result<()> {
    let Some(token) = LaunchToken::decode(token, home)? else { return Ok(()) };
    let refused = match refused {
        Some(claim) => Some(claim),
        None => {
            let offer = inlet::await_mail(home, &token).await?;
            offer.filter(|it| !hand_over(&format!("{}\n", json!(it)))).map(|offer| offer.claim)
        }
    };
    refused.map_or(Ok(()), |claim| inlet::refuse(home, &token, claim))
}

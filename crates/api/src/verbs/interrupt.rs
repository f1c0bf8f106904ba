use std::time::Duration;

use amp_mesh_mailbox::Presence;
use amp_mesh_protocol::{Address, AgentState, Name, Result, err};
use amp_mesh_sidecar::interrupt::interrupt;
use serde::{Deserialize, Serialize};

use super::{Caller, Verb};
use crate::{Context, presence, within};

const STOPS_WITHIN: Duration = Duration::from_secs(10);

/// Ends an agent's turn with its CLI's own key. One that is not busy is left alone.
#[derive(Serialize, Deserialize)]
pub struct Interrupt {}

#[derive(Serialize, Deserialize)]
pub struct Interrupted {
    name: Name,
    interrupted: bool,
    state: AgentState,
    rule: String,
}

impl Verb for Interrupt {
    const NAME: &str = "interrupt";
    type Outcome = Interrupted;

    async fn perform(self, context: &Context, _: &Caller, name: &Name) -> Result<Interrupted> {
        let waiting = context.mailbox(name).counts().await?.pending;
        // Its sidecar gives the pane the epoch that guards every key.
        presence::local(context, name, false).await?;
        let is_busy = || async {
            presence::local(context, name, false).await.is_ok_and(|it| it.state == AgentState::Busy)
        };
        let interrupted = interrupt(&context.home, name, is_busy).await?;
        // Waiting mail starts the next turn at once, and then no pause need ever show.
        if interrupted && waiting == 0 {
            let others = AgentState::all_but(&[AgentState::Busy]);
            if within(STOPS_WITHIN, context.mailbox(name).await_presence(&others)).await?.is_none()
            {
                return Err(err!(TimedOut, "{name} got the keys, and is still busy")
                    .hint(format!("`amp peek {name}` shows it, and `amp stop {name}` ends it")));
            }
        }
        let Presence { state, rule, .. } = presence::local(context, name, false).await?;
        Ok(Interrupted { name: name.clone(), interrupted, state, rule })
    }

    fn describe(outcome: &Interrupted, agent: &Address) -> String {
        let Interrupted { interrupted, state, rule, .. } = outcome;
        match (interrupted, state) {
            (true, AgentState::Draft) => {
                format!(
                    "{agent} is interrupted, and its prompt may be back in the box: `amp why {agent}`"
                )
            }
            (true, _) => format!("{agent} is interrupted"),
            (false, _) => {
                format!("nothing was pressed; {}", presence::in_words(agent, *state, rule))
            }
        }
    }
}

use amp_mesh_host::Lifecycle;
use amp_mesh_protocol::{Address, AgentState, Name, Result, err};
use serde::{Deserialize, Serialize};

use super::{Caller, Verb};
use crate::{Context, agents};

/// Ends an agent's program, and keeps its mail. Its tasks wait until it is resumed.
#[derive(Serialize, Deserialize)]
pub struct Stop {}

#[derive(Serialize, Deserialize)]
pub struct Stopped {
    name: Name,
    state: AgentState,
}

impl Verb for Stop {
    const NAME: &str = "stop";
    type Outcome = Stopped;

    async fn perform(self, context: &Context, _: &Caller, name: &Name) -> Result<Stopped> {
        if Lifecycle::is(&context.home, name, |it| it.approval.is_some()) {
            return Err(err!(Conflict, "\"{name}\" has not started: it waits for approval")
                .hint("remove it, or the person can deny it"));
        }
        agents::stop(context, name).await?;
        Ok(Stopped { name: name.clone(), state: AgentState::Stopped })
    }

    fn describe(_: &Stopped, agent: &Address) -> String {
        format!("{agent} is stopped, and its mail is kept")
    }
}

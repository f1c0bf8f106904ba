use amp_mesh_host::{Environment, Phase};
use amp_mesh_mailbox::brakes::{Adjustment, Brake};
use amp_mesh_protocol::{Address, Error, Name, Result, err};
use amp_mesh_sidecar::agent::{Agent, Record};
use amp_mesh_tasks::task::Side;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Caller, Verb};
use crate::listing::{self, Listing};
use crate::planned_agent::{STARTS_AT_ONCE, environment};
use crate::{Context, adoption, agents, rights};

/// Starts an agent's program again, with the caller's environment, and lifts a pause.
#[derive(Default, Serialize, Deserialize)]
pub struct Resume {
    /// Where an adopted agent's program runs now, if not in its old pane.
    pub pane: Option<String>,
}

impl Verb for Resume {
    const NAME: &str = "resume";
    type Outcome = Listing;

    async fn perform(self, context: &Context, caller: &Caller, name: &Name) -> Result<Listing> {
        let (agent, mut mailbox, by) =
            (Agent::load(&context.home, name)?, context.mailbox(name), caller.address());
        // An agent whose store cannot be read would run, and never get or send a message.
        mailbox.counts().await?;
        let has_ended = agents::has_ended(context, name).await?;
        if self.pane.is_some() && (agent.recipe.is_some() || !has_ended) {
            return Err(err!(Conflict, "--pane is for an adopted agent that has stopped")
                .hint(format!("`amp why {name}` shows its state")));
        }
        match caller {
            Caller::Host { may_start: false, .. } => {
                let host = by.host.as_ref().map(Name::as_str).unwrap_or_default();
                return Err(err!(NotAllowed, "{host} may not start agents here without the person's approval").hint(format!(
                    "on the agent's host, the person can run `amp resume {name}` or `amp mesh rights {host} --spawn allow`"
                )));
            }
            Caller::Command(by) | Caller::Tool(by) if has_ended => {
                rights::check_resume(context, by, name, &agent)?
            }
            _ => {}
        }
        if agent.recipe.is_none() && has_ended {
            adoption::resume(context, &by, name, agent, self.pane.as_deref()).await?;
        } else {
            let by_tool = matches!(caller, Caller::Tool(_));
            agents::resume(context, name, environment(context, &by, by_tool)).await?;
        }
        // It is the word that comes to mind after `amp pause`.
        if by.is_local(&Name::me()) && mailbox.brakes(&[]).await?.engaged.contains(&Brake::Paused) {
            mailbox.brakes(&[Adjustment::Release]).await?;
        }
        Ok(listing::describe(context, name.clone()).await)
    }

    fn describe(listing: &Listing, agent: &Address) -> String {
        listing.announcement(agent)
    }
}

/// What [`resume_all`] has done about one agent.
#[derive(Serialize)]
pub struct Resumed {
    #[serde(flatten)]
    pub agent: Listing,
    pub resumed: bool,
    pub error: Option<Error>,
}

/// Resumes the agents of this host that went down with the machine or with tmux, and with
/// `after_down` those that `amp down` has stopped. One that fails keeps no other from starting.
pub async fn resume_all(
    context: &Context,
    environment: &Environment,
    after_down: bool,
) -> Result<Vec<Resumed>> {
    context.broker().info().await?;
    Ok(resume_among(context, context.directory().agents(), environment, after_down).await)
}

pub(crate) async fn resume_among(
    context: &Context,
    names: Vec<Name>,
    environment: &Environment,
    after_down: bool,
) -> Vec<Resumed> {
    let resuming = stream::iter(names).map(async |name| {
        let resuming = async {
            let Some(record) = Record::find(&context.home, &name)? else { return Ok(false) };
            if !is_down(context, &name, &record, after_down).await? {
                return Ok(false);
            }
            if record.agent.recipe.is_none() {
                adoption::resume(context, &Name::me().into(), &name, record.agent, None).await?;
                return Ok(true);
            }
            agents::resume(context, &name, environment.clone()).await.map(|_| true)
        };
        let error = match resuming.await {
            Ok(false) => return None,
            // A worker whose task had ended has been removed meanwhile.
            Err(_) if !context.home.mailbox(&name).path().exists() => return None,
            outcome => outcome.err().map(|it| it.about(&name)),
        };
        let agent = listing::describe(context, name).await;
        Some(Resumed { agent, resumed: error.is_none(), error })
    });
    resuming.buffered(STARTS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

async fn is_down(
    context: &Context,
    name: &Name,
    record: &Record,
    after_down: bool,
) -> Result<bool> {
    let life = &record.lifecycle;
    let is_down = match life.phase {
        Phase::Lost | Phase::Launching => true,
        Phase::ShutDown => after_down,
        // Its sidecar may not have found that out yet.
        _ => record.is_lost().await,
    };
    if !is_down || (life.task.is_none() && life.kept_since.is_none()) {
        return Ok(is_down);
    }
    // A hired worker is of use only while it owes a task.
    Ok(!context.tasks(name).list(Some(Side::Worker)).await?.is_empty())
}

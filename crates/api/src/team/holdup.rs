//! Says in words what a task of a team is waiting for.

use std::fmt;

use amp_mesh_protocol::Name;
use amp_mesh_tasks::task::Task;
use amp_mesh_team::Query;
use amp_mesh_team::holdup::Holdup;

use super::{SOON, TeamClient, role};
use crate::{Context, format, presence, within};

/// The most steps of a run, tasks or members of a role that an explanation lists.
const LISTED: usize = 4;

pub struct Explanation {
    pub rule: String,
    pub advice: String,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Next: {}", self.rule, self.advice)
    }
}

/// `None` if the task's team does not answer, or knows of no holdup.
pub async fn explain(context: &Context, asker: &Name, task: &Task) -> Option<Explanation> {
    let team = TeamClient::existing(context, asker, task.worker.address.host.clone()).ok()??;
    let holdups: Vec<Holdup> = within(SOON, team.query(Query::Holdups(task.id))).await.ok()??;
    let (mut rules, mut advice) = (Vec::new(), None);
    for holdup in holdups.into_iter().take(LISTED) {
        let (rule, remedy) = words(&team, holdup).await;
        rules.extend((!rules.contains(&rule)).then_some(rule));
        advice = advice.or(remedy);
    }
    let advice = advice.unwrap_or_else(|| "nothing: it goes on by itself".into());
    (!rules.is_empty()).then(|| Explanation { rule: rules.join("; "), advice })
}

async fn words(team: &TeamClient<'_>, holdup: Holdup) -> (String, Option<String>) {
    let (rule, remedy) = match holdup {
        Holdup::Worker(worker) => {
            let worker = team.localise(&worker);
            let presence = presence::glance(team.context, &worker).await;
            let remedy = (!presence::works(&presence)).then(|| presence.advice.clone());
            return (format!("it is with {worker}, who is {}", presence.state), remedy);
        }
        Holdup::Hire(None) => return ("its worker is being hired".into(), None),
        Holdup::Hire(Some(cause)) => {
            (format!("it waits for a worker: {cause}"), "amp keeps trying".into())
        }
        Holdup::Tasks(tasks) => {
            let tasks = format::list(tasks.iter().take(LISTED).map(|id| id.short()));
            (format!("it waits for {tasks}"), "`amp why` with those ids says more".into())
        }
        Holdup::Pause => ("everything is paused".into(), "`amp unpause`".into()),
        Holdup::Claim => {
            ("it has no role, so it waits for a claim".into(), "`amp task claim`".into())
        }
        Holdup::Breakers(open) => (
            format!("the breaker is open for {}", format::list(open)),
            "see `amp breaker ls`".into(),
        ),
        Holdup::Member(role) => {
            let mut states = Vec::new();
            let roles = role::at_a_glance(Some(team)).await;
            for member in roles.get(&role).into_iter().flatten().take(LISTED) {
                let state = presence::glance(team.context, member).await.state;
                states.push(format!("{member} is {state}"));
            }
            let states = if states.is_empty() { "it has none".into() } else { states.join(", ") };
            let remedy = format!(
                "see `amp ls`, `amp brakes` and `amp breaker ls`; `amp role add {role} AGENT` adds one"
            );
            (format!("it waits for a member of \"{role}\" to be free ({states})"), remedy)
        }
    };
    (rule, Some(remedy))
}

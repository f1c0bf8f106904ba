//! Lists and answers all that waits for the person, on any host. Every front end comes through here.

use std::time::Duration;

use amp_mesh_monitor::{other_hosts, requests, this_host};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{
    Address, Answer, Decision, Error, ErrorCode, IdPrefix, Name, Request, RequestKind, Result,
    Source, err, excerpt,
};
use amp_mesh_tasks::task::ID_DIGITS;
use futures_util::future::join_all;

use crate::{Context, projects, remote, within};

/// Time for each of an answer's keys to be tried and seen.
const ANSWERED_WITHIN: Duration = Duration::from_secs(60);

/// The most characters of another host's word for who has answered.
const BY_CHARS: usize = 120;

/// Oldest first. A host or an agent that does not say is warned of.
pub async fn list(context: &Context) -> Result<Vec<Request>> {
    let (mut all, hosts) = (Vec::new(), other_hosts(&context.home));
    let abroad = join_all(hosts.iter().map(|host| requests::abroad(&context.home, host, None)));
    let (here, abroad) = tokio::join!(here(context), abroad);
    all.extend(here?);
    for (host, listed) in hosts.iter().zip(abroad) {
        match listed {
            Ok(requests) => all.extend(requests),
            Err(error) if matches!(error.code, ErrorCode::NotAllowed | ErrorCode::Unsupported) => {}
            Err(error) => context.warn(format!("what waits on {host} is not known: {error}")),
        }
    }
    all.sort_by_key(|it| it.asked_at);
    Ok(all)
}

async fn here(context: &Context) -> Result<Vec<Request>> {
    let listed = requests::here(&context.home, None).await?;
    context.warn_of_all(
        listed.silent.iter().map(|name| format!("{name} does not say whether it waits for you")),
    );
    Ok(listed.requests)
}

/// The one open request that `which` names. Only a spawn can be named by its agent, since an agent's
/// dialog may be another by the time that the answer comes.
pub async fn find(context: &Context, which: &str) -> Result<Request> {
    let which = which.trim();
    // Ids win over names, or an agent could name its worker after the id of a harmless request.
    let prefix = which.parse::<IdPrefix>().ok();
    let name =
        which.parse::<Address>().ok().filter(|_| prefix.is_none() || which.len() < ID_DIGITS);
    let directory = crate::here().unwrap_or_default();
    let agent =
        name.map(|it| projects::resolve(context, &Name::me(), &directory, &it).unwrap_or(it));
    let is_its = |it: &&Request| Some(&it.agent) == agent.as_ref();
    // A short id could be that of a later dialog too.
    let has_id = |it: &&Request| {
        prefix.as_ref().is_some_and(|prefix| prefix.range().contains(&it.id))
            && (which.len() >= ID_DIGITS || !it.is_a_dialog())
    };
    let choose = |all: &[Request]| {
        let by_id = Vec::from_iter(all.iter().filter(has_id));
        let by_name = all.iter().filter(is_its).find(|it| it.kind == RequestKind::Spawn);
        by_name.or(by_id.first().copied().filter(|_| by_id.len() == 1)).cloned()
    };
    // Another host that is slow to answer must not hold up the answer to a request of this one.
    if let Some(request) = choose(&requests::here(&context.home, None).await?.requests) {
        return Ok(request);
    }
    let all = list(context).await?;
    choose(&all).ok_or_else(|| match all.iter().find(is_its) {
        Some(request) => err!(
            UnknownMessage,
            "{which} {}, which needs its id:\n{}",
            request.wish(),
            request.in_full()
        )
        .hint(request.how_to_answer()),
        None => not_open(which, &all),
    })
}

fn not_open(which: &str, all: &[Request]) -> Error {
    let open =
        Vec::from_iter(all.iter().take(10).map(|it| format!("{} ({})", it.id.short(), it.agent)));
    let hint = match open.is_empty() {
        true => "nothing waits now; it may have been answered elsewhere, or withdrawn".into(),
        false => format!(
            "nothing was answered; `amp approvals` shows those that wait: {}",
            open.join(", ")
        ),
    };
    err!(UnknownMessage, "{which:?} names no one open request").hint(hint)
}

/// The caller has made sure that this is the person. `by` says who and where, and `source` is set if
/// the answer's words must reach a model as external text.
pub async fn answer(
    context: &Context,
    request: &Request,
    answer: Answer,
    by: String,
    source: Option<Source>,
) -> Result<()> {
    let (agent, mut decision) =
        (request.agent.name.clone(), Decision { request: request.id, answer, by, source });
    match &request.host {
        Some(host) => {
            remote::call(context, host, Call::Decide { agent, decision: Box::new(decision) }).await
        }
        None => {
            decision.by += &format!(" on {}", this_host(&context.home));
            decide(context, &agent, decision).await
        }
    }
}

/// For another host, which may answer here.
pub(crate) async fn answer_for(
    context: &Context,
    host: &Name,
    agent: &Name,
    decision: Decision,
) -> Result<()> {
    let by = format!("{} on {host}", excerpt(&decision.by, BY_CHARS));
    decide(context, agent, Decision { by, ..decision }).await
}

async fn decide(context: &Context, agent: &Name, decision: Decision) -> Result<()> {
    let mut person = context.tasks(&Name::me());
    if let Some(task) = person.requests().await?.iter().find(|it| it.id == decision.request) {
        return person.decide(task, &decision).await;
    }
    if context.directory().require_agent(agent).is_err() {
        return Err(decision.is_stale());
    }
    within(ANSWERED_WITHIN, context.mailbox(agent).decide(decision)).await?.map(drop).ok_or_else(
        || {
            err!(TimedOut, "{agent} has not said whether it took the answer")
                .hint("`amp approvals` shows what it asks now")
        },
    )
}

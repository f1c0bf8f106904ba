//! Roles, and the circuit breakers that guard their members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use amp_mesh_host::files;
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result, err};
use amp_mesh_team::role::{Enrol, Member};
use amp_mesh_team::{Query, Request};

use super::{SOON, TeamClient, usual_host};
use crate::Context;

/// How long a command waits for the roles of another host's team, if it cannot go on without them.
pub(crate) const NEEDED_WITHIN: Duration = Duration::from_secs(10);

/// The members that still exist, each with its roles.
pub async fn members(team: &TeamClient<'_>) -> Result<Vec<(Address, Vec<Name>)>> {
    let members: Vec<Member> = team.query(Query::Roles).await?;
    let present =
        |it: Member| Some((team.current_address(&it.agent)?, it.roles.into_iter().collect()));
    Ok(members.into_iter().filter_map(present).collect())
}

pub async fn all(team: &TeamClient<'_>) -> Result<BTreeMap<Name, Vec<Address>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (agent, roles) in members(team).await? {
        roles.into_iter().for_each(|role| all.entry(role).or_default().push(agent.clone()));
    }
    Ok(all)
}

/// Whether `role` exists. Fails if that cannot be known, since the name would otherwise be taken
/// for a profile. While another host's team is away, the roles that it last listed count.
pub(crate) async fn exists(team: Option<&TeamClient<'_>>, role: &Name) -> Result<bool> {
    let Some((team, host)) = team.and_then(|it| Some((it, it.inner.host.as_ref()?))) else {
        return Ok(visible(team, NEEDED_WITHIN).await?.contains_key(role));
    };
    let file = team.context.home.known_roles(host);
    let known: Option<BTreeSet<Name>> = files::read_json(&file).ok().flatten();
    let patience = if known.is_some() { SOON } else { NEEDED_WITHIN };
    let roles = match (team.within(patience, all(team)).await, known) {
        (Ok(roles), known) => {
            let roles = BTreeSet::from_iter(roles.into_keys());
            // An older list must not pass for this one.
            if known.as_ref() != Some(&roles) && files::write_json(&file, &roles).is_err() {
                let _ = files::remove(&file);
            }
            roles
        }
        // That team would also refuse this caller's task for a role.
        (Err(error), known) if error.code == ErrorCode::NotAllowed => {
            // A list that another caller was allowed to see is kept.
            if known.is_none() {
                let _ = files::write_json(&file, &BTreeSet::<Name>::new());
            }
            BTreeSet::new()
        }
        (Err(error), Some(known)) => {
            team.context.warn(format!("{error}, so amp goes by the roles that it last listed"));
            known
        }
        (Err(error), None) => {
            let message = format!("cannot tell whether \"{role}\" is a role: {error}");
            return Err(Error::new(error.code, message).hint(
                "try again later; to hire from a profile now, give --fresh or name a provider",
            ));
        }
    };
    Ok(roles.contains(role))
}

/// The roles and their members. Empty if there is no team, or the caller may not see them.
pub(crate) async fn visible(
    team: Option<&TeamClient<'_>>,
    patience: Duration,
) -> Result<BTreeMap<Name, Vec<Address>>> {
    let roles = match team {
        Some(team) if team.inner.host.is_some() => team.within(patience, all(team)).await,
        Some(team) => all(team).await,
        None => Ok(BTreeMap::new()),
    };
    match roles {
        Err(error) if error.code == ErrorCode::NotAllowed => Ok(BTreeMap::new()),
        other => other,
    }
}

/// For showing only, since it is also empty if the team is away.
pub async fn at_a_glance(team: Option<&TeamClient<'_>>) -> BTreeMap<Name, Vec<Address>> {
    visible(team, SOON).await.unwrap_or_default()
}

pub async fn enrol(
    team: &TeamClient<'_>,
    role: &Name,
    members: &[Address],
    wanted: bool,
) -> Result<()> {
    if wanted && (!role.is_agent() || team.context.directory().card(role).is_ok()) {
        return Err(err!(Conflict, "a task for \"{role}\" would go to the mailbox of that name")
            .hint("choose another name for the role"));
    }
    let mut agents = Vec::new();
    for member in members {
        member.name.require_agent()?;
        agents.push(team.party(member).await?.key);
    }
    team.ask(Request::Enrol(Enrol { role: role.clone(), agents, wanted })).await
}

/// Replaces each role in `names` with its members.
pub async fn expand(context: &Context, names: Vec<Address>) -> Result<Vec<Address>> {
    let is_known = |name: &Address| name.host.is_some() || context.resolve(name).is_ok();
    if names.iter().all(is_known) {
        return Ok(names);
    }
    let caller = context.caller()?;
    let team = TeamClient::existing(context, &caller, usual_host(context, &caller))?;
    let roles = visible(team.as_ref(), NEEDED_WITHIN).await?;
    let members = |name: Address| {
        roles.get(&name.name).filter(|_| !is_known(&name)).cloned().unwrap_or(vec![name])
    };
    Ok(names.into_iter().flat_map(members).collect())
}

//! Roles, and the circuit breakers that guard their members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use amp_mesh_host::files;
use amp_mesh_patterns::team::role::{Enrol, Member};
use amp_mesh_patterns::team::{Query, Request};
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};

use super::{Desk, SOON, usual_host};
use crate::context::Context;
use crate::print;

/// How long a command waits for the roles of another host's team, if it cannot go on without them.
pub(crate) const NEEDED_WITHIN: Duration = Duration::from_secs(10);

/// Those that still exist, each with its roles.
pub async fn members(desk: &Desk<'_>) -> Result<Vec<(Address, Vec<Name>)>> {
    let members: Vec<Member> = desk.query(Query::Roles).await?;
    let present = |it: Member| Some((desk.whereabouts(&it.agent)?, it.roles.into_iter().collect()));
    Ok(members.into_iter().filter_map(present).collect())
}

pub async fn all(desk: &Desk<'_>) -> Result<BTreeMap<Name, Vec<Address>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (agent, roles) in members(desk).await? {
        roles.into_iter().for_each(|role| all.entry(role).or_default().push(agent.clone()));
    }
    Ok(all)
}

/// Fails if that cannot be known, since the name would otherwise pass for a profile's. While
/// another host's team is away, the roles that it last listed count.
pub(crate) async fn exists(desk: Option<&Desk<'_>>, role: &Name) -> Result<bool> {
    let Some((desk, host)) = desk.and_then(|desk| Some((desk, desk.team.host.as_ref()?))) else {
        return Ok(visible(desk, NEEDED_WITHIN).await?.contains_key(role));
    };
    let file = desk.context.home.known_roles(host);
    let known: Option<BTreeSet<Name>> = files::read_json(&file).ok().flatten();
    let patience = if known.is_some() { SOON } else { NEEDED_WITHIN };
    let roles = match (desk.within(patience, all(desk)).await, known) {
        (Ok(roles), known) => {
            let roles = BTreeSet::from_iter(roles.into_keys());
            // An older list must not pass for this one.
            if known.as_ref() != Some(&roles) && files::write_json(&file, &roles).is_err() {
                let _ = files::remove(&file);
            }
            roles
        }
        // It would take no task for a role from this caller either.
        (Err(error), known) if error.code == ErrorCode::NotAllowed => {
            // A list that another caller was allowed to see is kept.
            if known.is_none() {
                let _ = files::write_json(&file, &BTreeSet::<Name>::new());
            }
            BTreeSet::new()
        }
        (Err(error), Some(known)) => {
            print::warnings([format!("{error}, so amp goes by the roles that it last listed")]);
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

/// None if there is no team, or it does not let us see.
pub(crate) async fn visible(
    desk: Option<&Desk<'_>>,
    patience: Duration,
) -> Result<BTreeMap<Name, Vec<Address>>> {
    let roles = match desk {
        Some(desk) if desk.team.host.is_some() => desk.within(patience, all(desk)).await,
        Some(desk) => all(desk).await,
        None => Ok(BTreeMap::new()),
    };
    match roles {
        Err(error) if error.code == ErrorCode::NotAllowed => Ok(BTreeMap::new()),
        other => other,
    }
}

/// For showing only, since it is also empty if the team is away.
pub async fn at_a_glance(desk: Option<&Desk<'_>>) -> BTreeMap<Name, Vec<Address>> {
    visible(desk, SOON).await.unwrap_or_default()
}

pub async fn enrol(desk: &Desk<'_>, role: &Name, members: &[Address], wanted: bool) -> Result<()> {
    if wanted && (!role.is_agent() || desk.context.directory().card(role).is_ok()) {
        let message = format!("a task for \"{role}\" would go to the mailbox of that name");
        return Err(
            Error::new(ErrorCode::Conflict, message).hint("choose another name for the role")
        );
    }
    let mut agents = Vec::new();
    for member in members {
        member.name.require_agent()?;
        agents.push(desk.party(member).await?.key);
    }
    desk.ask(Request::Enrol(Enrol { role: role.clone(), agents, wanted })).await
}

/// `names`, with the members of a role in its place.
pub async fn expand(context: &Context, names: Vec<Address>) -> Result<Vec<Address>> {
    let is_known = |name: &Address| name.host.is_some() || context.resolve(name).is_ok();
    if names.iter().all(is_known) {
        return Ok(names);
    }
    let caller = context.caller()?;
    let desk = Desk::existing(context, &caller, usual_host(context, &caller))?;
    let roles = visible(desk.as_ref(), NEEDED_WITHIN).await?;
    let members = |name: Address| {
        roles.get(&name.name).filter(|_| !is_known(&name)).cloned().unwrap_or(vec![name])
    };
    Ok(names.into_iter().flat_map(members).collect())
}

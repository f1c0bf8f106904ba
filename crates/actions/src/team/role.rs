//! Roles, and the circuit breakers that guard their members.

use std::collections::BTreeMap;

use amp_mesh_patterns::team::role::{Enrol, Member};
use amp_mesh_patterns::team::{Query, Request};
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};

use super::{Desk, SOON, usual_host};
use crate::context::Context;
use crate::within;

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

pub(crate) async fn exists(desk: Option<&Desk<'_>>, role: &Name) -> bool {
    at_a_glance(desk).await.contains_key(role)
}

/// None if the team is away, or does not let us see.
pub async fn at_a_glance(desk: Option<&Desk<'_>>) -> BTreeMap<Name, Vec<Address>> {
    let Some(desk) = desk else { return BTreeMap::new() };
    let roles = match desk.team.host {
        Some(_) => within(SOON, all(desk)).await.ok().flatten(),
        None => all(desk).await.ok(),
    };
    roles.unwrap_or_default()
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
    let roles =
        at_a_glance(Desk::existing(context, &caller, usual_host(context, &caller))?.as_ref()).await;
    let members = |name: Address| {
        roles.get(&name.name).filter(|_| !is_known(&name)).cloned().unwrap_or(vec![name])
    };
    Ok(names.into_iter().flat_map(members).collect())
}

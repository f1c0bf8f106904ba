//! Who is on the team, and in which roles.

use std::collections::BTreeSet;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{
    MessageId, Name, Named, Party, Project, PublicKey, Result, Timestamp, err, limits,
};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::{Context, Declaration, project};

const MEMBERS: Book<Member> = Book::named("team/member");

#[derive(Debug, Serialize, Deserialize)]
pub struct Enrol {
    pub role: Name,
    pub agents: Vec<PublicKey>,
    pub wanted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub agent: Party,
    pub roles: BTreeSet<Name>,
    /// The team file that declared this member, and the roles that it gave.
    declared: Option<(String, BTreeSet<Name>)>,
    #[serde(default)]
    project: Option<Project>,
    /// Among equals, work goes to whoever has gone without it longest.
    pub(super) fed_at: Timestamp,
}

fn id(agent: PublicKey) -> MessageId {
    MessageId::derived(&agent)
}

impl Member {
    fn of(store: &Transaction, agent: Party) -> Outcome<Self> {
        let known = MEMBERS.get(store, id(agent.key))?;
        if known.is_none() {
            MEMBERS.check_room(store, 1, limits::TEAM_ENTRIES, "members")?;
        }
        let (roles, declared, project, fed_at) = Default::default();
        Ok(known.unwrap_or(Self { agent, roles, declared, project, fed_at }))
    }

    pub fn project(&self) -> Option<Project> {
        project::or_of_file(&self.project, self.declared.as_ref().map(|(file, _)| file))
    }

    /// Whether it is one of those that a role which was [found](find) stands for.
    pub fn has(&self, role: &Named<()>) -> bool {
        self.roles.contains(&role.name) && self.project().is_none_or(|it| Some(it) == role.project)
    }

    pub(super) fn save(&self, store: &mut Transaction) -> Outcome<()> {
        match self.roles.is_empty() && self.declared.is_none() {
            true => MEMBERS.remove(store, id(self.agent.key)),
            false => MEMBERS.put(store, id(self.agent.key), self),
        }
    }
}

pub(super) fn members(store: &Transaction) -> Outcome<Vec<Member>> {
    let mut members = MEMBERS.all(store)?;
    members.sort_by(|a, b| a.agent.cmp(&b.agent));
    Ok(members)
}

/// Whether `who` is on this host, is a member, or is on a host that has the team right.
pub(super) fn is_on_team(cx: &Context, who: &Party) -> Outcome<bool> {
    let has_right = who.address.host.as_ref().is_none_or(|host| cx.world.sharing.contains(host));
    Ok(has_right || MEMBERS.get(cx.store, id(who.key))?.is_some())
}

pub(super) fn roles_of(store: &Transaction, agent: PublicKey) -> Outcome<BTreeSet<Name>> {
    Ok(MEMBERS.get(store, id(agent))?.map(|member| member.roles).unwrap_or_default())
}

pub(super) fn project_of(store: &Transaction, agent: PublicKey) -> Outcome<Option<Project>> {
    Ok(MEMBERS.get(store, id(agent))?.and_then(|member| member.project()))
}

/// The role that somebody in the project `asker` means. From a project, another's needs its whole name.
pub fn find(members: &[Member], role: &Name, asker: Option<&Project>) -> Result<Option<Named<()>>> {
    let roles_of = |member: &Member| {
        let (project, names) = (member.project(), member.roles.clone());
        names.into_iter().map(move |name| Named { project: project.clone(), name, value: () })
    };
    let all = members.iter().flat_map(roles_of).filter(|it| !it.is_strangers(role, asker));
    Named::choose(all.collect(), role, asker)
}

pub(super) fn require(
    store: &Transaction,
    role: &Name,
    asker: Option<&Project>,
) -> Outcome<Named<()>> {
    let error = || err!(UnknownAddress, "nobody has the role \"{role}\"");
    let found = find(&members(store)?, role, asker)?;
    Ok(found.ok_or_else(|| error().hint(format!("`amp role add {role} AGENT` gives it")))?)
}

pub(super) fn enrol(
    cx: &mut Context,
    asker: &Party,
    project: Option<Project>,
    wish: Enrol,
) -> Outcome<()> {
    let cards: Vec<_> =
        wish.agents.iter().map(|key| cx.world.agent(*key)).collect::<Outcome<_>>()?;
    if !asker.address.name.is_me() && cards.iter().any(|card| card.host.is_some()) {
        let error = err!(NotAllowed, "only the person can give a role to another host's agent");
        return Err(error.hint("a member may use the board and the notes, so ask them").into());
    }
    forget_the_removed(cx)?;
    for card in cards {
        let mut member = Member::of(cx.store, card.party())?;
        member.project = member.project().or(project.clone());
        member.roles.retain(|role| *role != wish.role);
        member.roles.extend(wish.wanted.then(|| wish.role.clone()));
        member.save(cx.store)?;
    }
    Ok(())
}

pub(super) fn declare(
    cx: &mut Context,
    project: &Option<Project>,
    wish: &Declaration,
) -> Outcome<()> {
    forget_the_removed(cx)?;
    for mut member in members(cx.store)? {
        if let Some((_, roles)) = member.declared.take_if(|(file, _)| *file == wish.source) {
            member.roles.retain(|role| !roles.contains(role));
            member.save(cx.store)?;
        }
    }
    for (agent, roles) in &wish.members {
        let mut member = Member::of(cx.store, cx.world.agent(*agent)?.party())?;
        member.roles.extend(roles.clone());
        member.project.clone_from(project);
        member.declared = Some((wish.source.clone(), roles.iter().cloned().collect()));
        member.save(cx.store)?;
    }
    Ok(())
}

fn forget_the_removed(cx: &mut Context) -> Outcome<()> {
    let mut removed = members(cx.store)?;
    removed.retain(|member| cx.world.party(&member.agent).is_none());
    removed.iter().try_for_each(|member| MEMBERS.remove(cx.store, id(member.agent.key)))
}

//! Orders the agents as a tree by who spawned whom. Branches that need a person come first.

use std::collections::{BTreeMap, BTreeSet};

use amp_mesh_monitor::Agent;
use amp_mesh_protocol::Address;

/// A deeper agent is indented no further.
const DEEPEST: usize = 8;

pub(super) struct Row {
    pub address: Address,
    /// The tree lines that are drawn before the name.
    pub branch: String,
}

pub(super) fn rows(
    agents: &BTreeMap<Address, Agent>,
    is_needy: impl Fn(&Agent) -> bool,
) -> Vec<Row> {
    let parent = |agent: &Agent| agents.get(agent.parent.as_ref()?);
    let mut urgent = BTreeSet::new();
    for needy in agents.values().filter(|agent| is_needy(agent)) {
        let mut line = std::iter::successors(Some(needy), |agent| parent(agent));
        while line.next().is_some_and(|agent| urgent.insert(&agent.address)) {}
    }
    let mut sorted = Vec::from_iter(agents.values());
    sorted.sort_by_key(|Agent { address, .. }| {
        (!urgent.contains(address), &address.host, numbered(address.name.as_str()))
    });
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for agent in &sorted {
        children.entry(parent(agent).map(|it| &it.address)).or_default().push(*agent);
    }

    // All agents follow the roots, since another host may report a cycle, which has no root.
    let starts = children.get(&None).into_iter().flatten().chain(&sorted).rev();
    let mut stack = Vec::from_iter(starts.map(|agent| (*agent, String::new(), "", "")));
    let (mut rows, mut listed) = (Vec::new(), BTreeSet::new());
    while let Some((Agent { address, .. }, indent, twig, below)) = stack.pop() {
        if !listed.insert(address) {
            continue;
        }
        rows.push(Row { address: address.clone(), branch: format!("{indent}{twig}") });
        let own = children.get(&Some(address)).into_iter().flatten();
        for (from_last, child) in own.rev().enumerate() {
            let (twig, further) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            let indent = indent.chars().chain(below.chars()).take(2 * DEEPEST).collect();
            stack.push((child, indent, twig, further));
        }
    }
    rows
}

/// A sort key by which `worker-2` comes before `worker-10`.
fn numbered(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|ch: char| ch.is_ascii_digit()), name.len(), name)
}

#[cfg(test)]
mod tests {
    use amp_mesh_mailbox::{Overview, Presence};
    use amp_mesh_protocol::{AgentState, Timestamp};

    use super::*;

    #[test]
    fn a_branch_that_needs_a_person_comes_first_and_nobody_is_lost() {
        let family = "a< b< c<b d<b e<d@x d@x<b orphan<gone p@x<q@x q@x<p@x";
        let agents = family.split(' ').map(|pair| {
            let (name, parent) = pair.split_once('<').unwrap();
            let presence = Presence::new(AgentState::Idle, String::new(), String::new());
            let (address, overview) =
                (name.parse::<Address>().unwrap(), Overview::of(presence, Timestamp(0)));
            (
                address.clone(),
                Agent {
                    address,
                    parent: parent.parse().ok(),
                    overview,
                    workplace: Default::default(),
                    is_token: false,
                    stale: false,
                },
            )
        });
        let rows = rows(&agents.collect(), |agent| agent.address.name.as_str() == "e");
        let drawn = Vec::from_iter(rows.iter().map(|row| format!("{}{}", row.branch, row.address)));
        assert_eq!(drawn, ["b", "├ d@x", "│ └ e", "├ c", "└ d", "a", "orphan", "p@x", "└ q@x"]);
    }
}

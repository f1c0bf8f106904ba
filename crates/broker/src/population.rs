//! Whether an agent may spawn another.

use amp_mesh_host::{Config, Consent, Directory, Home, Lineage};
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};

/// The lineage of a new child of `parent`. A broken config file refuses it, since the file may be
/// the one that forbids it.
pub(crate) fn admit_child(home: &Home, parent: &Address) -> Result<Lineage> {
    let (policy, directory) = (Config::load(home)?.spawn, Directory(home));
    let refuse = |message: String, hint| Err(Error::new(ErrorCode::NotAllowed, message).hint(hint));
    // Another host has rights of its own.
    if policy.by_agents == Consent::Deny && parent.host.is_none() {
        let message = "agents may not spawn agents here (spawn.by_agents is \"deny\")";
        return refuse(message.into(), "give the work to a running agent, or ask the person");
    }

    let parent = directory.find(parent)?;
    let depth = parent.depth().saturating_add(1);
    if depth > policy.max_depth {
        let message = format!(
            "\"{}\" is at the limit of the spawn depth (spawn.max_depth is {})",
            parent.name, policy.max_depth
        );
        return refuse(message, "do the work yourself, or give it to a running agent");
    }

    let may_be_spawned =
        |name: &&Name| directory.card(name).ok().is_none_or(|it| it.lineage.is_some());
    if directory.list()?.iter().filter(may_be_spawned).count() >= policy.max_agents {
        let message = format!(
            "agents have spawned as many agents as the limit allows (spawn.max_agents is {})",
            policy.max_agents
        );
        let hint = "wait for a worker to finish; `amp rm` clears away failed ones";
        return Err(Error::new(ErrorCode::Busy, message).hint(hint));
    }
    Ok(Lineage { parent: Some(parent.party()), depth })
}

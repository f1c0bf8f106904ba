//! Which parts of a role a provider's launch can honour, and the warnings for the other parts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::builtin;
use super::permissions::Permissions;
use super::role::{Ability, Role};
use super::template::Template;

/// The name of our own MCP server. A role's server cannot have this name.
pub(super) const OUR_SERVER: &str = "amp";

/// The `[role]` table. It promises what the `launch` template does.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Support {
    prompt: bool,
    mcp_servers: bool,
    pub(super) denies_user_servers: bool,
    pub(super) allow: bool,
    /// The profile keys that are used. `map.key` is one key of a map.
    options: Vec<String>,
    /// The program's own names for what makes up each ability that it can be denied.
    pub(super) deny: BTreeMap<Ability, Vec<String>>,
    pub(super) permissions: Permissions,
    /// Gives one line for each further part of a role that the launch cannot honour.
    pub(super) shortfalls: Option<Template>,
    /// The same, for the parts without which the role cannot be done.
    pub(super) unfit: Option<Template>,
}

#[derive(Serialize)]
struct Variables<'a> {
    name: &'a str,
    role: &'a Role,
    set_up: bool,
}

impl Support {
    /// `key` may be a map of which some keys are used, or one of those as `map.key`.
    pub(super) fn uses(&self, key: &str) -> bool {
        self.options.iter().any(|it| {
            let is_in = |map: &str, name: &str| name.split_once('.').is_some_and(|it| it.0 == map);
            it == key || is_in(key, it) || is_in(it, key)
        })
    }

    pub(super) fn names_of(&self, denied: &BTreeSet<Ability>) -> Vec<&str> {
        let names = denied.iter().filter_map(|ability| self.deny.get(ability)).flatten();
        names.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The shortfalls that keep an agent from doing its role. The others only leave it more able.
    pub(super) fn unfitness(&self, name: &str, role: &Role, set_up: bool) -> Vec<String> {
        let mut found = Vec::new();
        if role.prompt.as_ref().is_some_and(|prompt| !prompt.is_empty()) && !self.prompt {
            found.push(format!("{name} cannot be given the profile's prompt"));
        }
        for server in role.mcp_servers.keys().filter(|it| !self.mcp_servers || *it == OUR_SERVER) {
            found.push(format!("{name} cannot be given the MCP server {server:?}"));
        }
        found.extend(lines_of(self.unfit.as_ref(), &Variables { name, role, set_up }));
        found
    }

    pub(super) fn shortfalls(&self, name: &str, role: &Role, set_up: bool) -> Vec<String> {
        let mut found = self.unfitness(name, role, set_up);
        let (enforced, unenforced): (Vec<Ability>, _) =
            role.denied.iter().partition(|ability| self.deny.contains_key(ability));
        found
            .extend(unenforced.iter().map(|it| format!("{name} cannot be denied {}", it.as_str())));
        if role.denies_user_servers && !self.denies_user_servers {
            found.push(format!("{name} keeps the MCP servers of your own settings"));
        }
        if !enforced.contains(&Ability::ExecuteBash) && !enforced.is_empty() {
            let denied = Vec::from_iter(enforced.iter().map(|it| it.as_str())).join(", ");
            found.push(format!(
                "{name} keeps its shell, whose commands may get around the denial of {denied}"
            ));
        }
        if !role.allow.is_empty() && !self.allow {
            found.push(format!("{name} takes no rules, so it may still ask before {}", role.allow));
        }
        let ignored = self.ignored(role).filter(|key| !is_for_another(name, key));
        found.extend(ignored.map(|key| format!("{name} ignores the profile's `{key}`")));
        found.extend(lines_of(self.shortfalls.as_ref(), &Variables { name, role, set_up }));
        found
    }

    fn ignored(&self, role: &Role) -> impl Iterator<Item = String> {
        let keys = role.options.iter().flat_map(|(key, value)| {
            let by_key = self.options.iter().any(|it| it.starts_with(&format!("{key}.")));
            match value.as_object().filter(|_| by_key) {
                Some(map) => map.keys().map(|inner| format!("{key}.{inner}")).collect(),
                None => vec![key.clone()],
            }
        });
        keys.filter(|key| !self.options.contains(key))
    }
}

fn lines_of(template: Option<&Template>, variables: &Variables) -> Vec<String> {
    match template.map(|it| it.text(variables)) {
        Some(Ok(text)) => {
            text.lines().map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
        }
        Some(Err(error)) => vec![format!("what else {} lacks is unknown: {error}", variables.name)],
        None => Vec::new(),
    }
}

/// Whether `key` starts with another provider's name, so that ignoring it needs no warning. A
/// profile's author may expect any other key to work with every provider.
fn is_for_another(name: &str, key: &str) -> bool {
    let Some(end) = key.find(|ch: char| !ch.is_ascii_lowercase()) else { return false };
    key[..end] != *name && builtin::source(&key[..end]).is_some()
}

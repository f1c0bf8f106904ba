//! Works out what an agent is denied, from the profile's keys about tools.
//!
//! amp allows a kind of tool wholly or not at all, so a rule that is finer than that denies the
//! whole kind. Where several keys speak, the agent gets only what all of them allow.

use std::collections::BTreeSet;

use amp_mesh_protocol::{Error, Result};
use amp_mesh_providers::Ability;
use amp_mesh_providers::Ability::*;
use serde_json::Value;

use super::tool_names::Tool;
use crate::front_matter::{Field, Fields, Place, spelling};

const SUPERVISOR: &str = "supervisor";

const ROLES: [(&str, &[Ability]); 4] = [
    (SUPERVISOR, &[FsRead, FsList]),
    ("reviewer", &[FsRead, FsList]),
    ("developer", &Ability::ALL),
    ("tester", &Ability::ALL),
];

const PERMISSIONS: &str = "expected tools that are each `allow`, `ask` or `deny`";

#[derive(Default)]
pub(super) struct Tools {
    pub denied: BTreeSet<Ability>,
    pub denies_user_servers: bool,
    pub is_supervisor: bool,
    pub warnings: Vec<String>,
    /// Why the profile cannot be launched: its agent would have more rights than the file allows.
    pub obstacle: Option<Error>,
}

pub(super) fn is_role(name: &str) -> bool {
    ROLES.iter().any(|(role, _)| role.eq_ignore_ascii_case(name))
}

impl Tools {
    pub(super) fn take_from(fields: &mut Fields) -> Result<Self> {
        let mut tools = Self::default();
        for key in ["allowedTools", "tools"].into_iter().filter(|key| fields.is_blank(key)) {
            tools.warn(format!("`{key}` has no value, and limits nothing; [] allows no tool"));
        }
        if let Some((role, place)) = fields.text("role")? {
            tools.role(&role, &place);
        }
        if let Some(allowed) = fields.read("allowedTools", Field::names)? {
            tools.denied.clear();
            tools.allow_only(&allowed);
        }
        match fields.take("tools") {
            Some(map) if map.value.is_object() => tools.permissions(map)?,
            Some(list) => {
                let names = list.names()?;
                let is_served = |name: &String| {
                    name == "*"
                        || (name != "@builtin"
                            && (name.starts_with('@') || Tool::named(name) == Tool::Server))
                };
                tools.denies_user_servers = !names.iter().any(is_served);
                // In CAO's `allowedTools` the same word allows nothing.
                let whole = |name: String| if name == "@builtin" { "*".into() } else { name };
                tools.allow_only(&Vec::from_iter(names.into_iter().map(whole)));
            }
            None => {}
        }
        fields.read("permission", |field| tools.permissions(field))?;
        fields.read("deniedTools", |field| tools.deny_each(field))?;
        if fields.take("readonly").is_some_and(|field| field.value != false) {
            tools.denied.extend([FsWrite, ExecuteBash]);
        }
        if let Some(hooks) = fields.get("hooks")
            && hooks.fields()?.get("PreToolUse").is_some()
        {
            let error = hooks.place.broken("amp cannot run the hook that guards its tools");
            tools.obstacle = Some(error.hint("deny those tools instead, and take the hook out"));
        }
        Ok(tools)
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    fn role(&mut self, role: &str, place: &Place) {
        self.is_supervisor = role.eq_ignore_ascii_case(SUPERVISOR);
        match ROLES.iter().find(|(name, _)| name.eq_ignore_ascii_case(role)) {
            Some((_, abilities)) => self.keep_only(abilities),
            None => {
                let names = ROLES.map(|(name, _)| name).join(", ");
                let hint =
                    format!("use one of {names}, or list the tools in `allowedTools` instead");
                self.obstacle = Some(place.broken(format!("no role is named {role:?}")).hint(hint));
            }
        }
    }

    fn keep_only(&mut self, granted: &[Ability]) {
        self.denied.extend(Ability::ALL.into_iter().filter(|ability| !granted.contains(ability)));
    }

    fn allow_only(&mut self, names: &[String]) {
        let whole = |name: &String| if let Tool::Whole(it) = Tool::named(name) { it } else { &[] };
        let granted = Vec::from_iter(names.iter().flat_map(whole).copied());
        self.keep_only(&granted);
        for name in names {
            match Tool::named(name) {
                Tool::Part(abilities) if abilities.iter().any(|it| !granted.contains(it)) => {
                    self.warn_of_a_part(name, abilities);
                }
                Tool::Unknown if name.starts_with('@') => {
                    self.warn(format!(
                        "{name} cannot be singled out: a server gives all its tools"
                    ));
                }
                Tool::Unknown => {
                    self.warn(format!("the tool {name:?} is unknown, and allows nothing"))
                }
                _ => {}
            }
        }
    }

    fn deny_each(&mut self, list: Field) -> Result<()> {
        let place = list.place.clone();
        list.names()?.iter().for_each(|name| self.deny(name, true, &place));
        Ok(())
    }

    /// `is_whole` is false if the file allows some uses of the tool, or wants it to ask first.
    fn deny(&mut self, name: &str, is_whole: bool, place: &Place) {
        match Tool::named(name) {
            Tool::Whole([]) | Tool::Part([]) => {
                self.warn(format!("{name} cannot be limited, and stays as the CLI has it"));
            }
            Tool::Whole(abilities) if is_whole => self.denied.extend(abilities),
            Tool::Whole(abilities) | Tool::Part(abilities) => {
                self.denied.extend(abilities);
                self.warn_of_a_part(name, abilities);
            }
            Tool::Server | Tool::Unknown => {
                let hint = "correct the name, or deny it with the CLI's own flag in `args`";
                let error = place.broken(format!("amp cannot deny the tool {name:?}"));
                self.obstacle = Some(error.hint(hint));
            }
        }
    }

    fn warn_of_a_part(&mut self, name: &str, abilities: &[Ability]) {
        let kinds = Vec::from_iter(abilities.iter().map(|it| it.as_str())).join(", ");
        self.warn(format!(
            "amp cannot keep the finer rule for {name}, so all of {kinds} is denied; a rule that \
             plainly allows it gives all of it"
        ));
    }

    /// Reads permissions in any of OpenCode's formats, or as the lists in Claude Code's settings.
    fn permissions(&mut self, field: Field) -> Result<()> {
        let mut rules = Vec::new();
        match &field.value {
            Value::Array(list) => {
                for rule in list {
                    let tool = rule["action"].as_str().ok_or(field.place.broken(PERMISSIONS))?;
                    let effect = match rule["resource"].as_str() {
                        None | Some("*") => rule["effect"].clone(),
                        Some(resource) => serde_json::json!({resource: rule["effect"]}),
                    };
                    rules.push((tool.to_owned(), effect));
                }
            }
            Value::Object(_) => {
                for (key, entry) in field.entries()? {
                    match (&*spelling(&key), entry.value.is_array()) {
                        ("deny", true) => self.deny_each(entry)?,
                        ("ask", true) => {
                            rules.extend(entry.names()?.into_iter().map(|it| (it, "ask".into())));
                        }
                        ("allow", true) => {}
                        _ => rules.push((key, entry.value)),
                    }
                }
            }
            effect => rules.push(("*".into(), effect.clone())),
        }
        let mut allowed = Vec::new();
        let mut has_default = false;
        for (tool, effect) in rules {
            match (Effect::of(&effect).ok_or(field.place.broken(PERMISSIONS))?, tool == "*") {
                (Effect::Allow, true) => {}
                (Effect::Allow, false) if effect.is_object() && effect["*"].is_null() => {}
                (Effect::Allow, false) => allowed.push(tool),
                (Effect::Deny, true) => has_default = true,
                (Effect::Partly, true) => {
                    has_default = true;
                    self.warn("only the tools that are plainly allowed are kept".into());
                }
                (effect, false) => self.deny(&tool, effect == Effect::Deny, &field.place),
            }
        }
        if has_default {
            self.allow_only(&allowed);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Allow,
    Deny,
    /// Only after asking, or only for some commands or paths.
    Partly,
}

impl Effect {
    fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(is_allowed) => Some(if *is_allowed { Self::Allow } else { Self::Deny }),
            Value::String(word) => match &*word.trim().to_lowercase() {
                "allow" | "true" | "yes" => Some(Self::Allow),
                "deny" | "false" | "no" => Some(Self::Deny),
                "ask" => Some(Self::Partly),
                _ => None,
            },
            Value::Object(patterns) => {
                let effects: Vec<_> = patterns.values().map(Self::of).collect::<Option<_>>()?;
                let are_all = |effect| effects.iter().all(|it| *it == effect);
                Some(match (are_all(Self::Allow), are_all(Self::Deny)) {
                    (true, _) => Self::Allow,
                    (_, true) if patterns.contains_key("*") => Self::Deny,
                    _ => Self::Partly,
                })
            }
            _ => None,
        }
    }
}

//! From the tools that a profile allows to what its agent is denied.

use std::collections::BTreeSet;

use amp_mesh_protocol::Result;
use amp_mesh_sidecar::provider::Ability::{self, *};

use crate::front_matter::Place;

const ROLES: [(&str, &[Ability]); 4] = [
    ("supervisor", &[FsRead, FsList]),
    ("reviewer", &[FsRead, FsList]),
    ("developer", &Ability::ALL),
    ("tester", &Ability::ALL),
];

/// `allowed` replaces the role's own set. With neither, nothing is denied.
pub(super) fn denied(
    role: Option<(String, Place)>,
    allowed: Option<Vec<String>>,
    refused: &[String],
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<Ability>> {
    let mut granted = match role {
        Some((role, place)) => of_role(&role, &place)?.to_vec(),
        None => Ability::ALL.to_vec(),
    };
    if let Some(allowed) = allowed {
        granted.clear();
        for tool in &allowed {
            match abilities(tool) {
                Some(abilities) => granted.extend(abilities),
                None if tool.starts_with('@') && !tool.contains('/') => {}
                None if tool.starts_with('@') => {
                    warnings.push(format!(
                        "{tool} cannot be singled out: a server gives all its tools"
                    ));
                }
                None => warnings.push(format!("the tool {tool:?} is unknown, and allows nothing")),
            }
        }
    }
    for tool in refused {
        match abilities(tool) {
            Some(abilities) => granted.retain(|it| !abilities.contains(it)),
            None => warnings.push(format!("the tool {tool:?} is unknown, and is NOT denied")),
        }
    }
    Ok(Ability::ALL.into_iter().filter(|ability| !granted.contains(ability)).collect())
}

fn of_role(role: &str, place: &Place) -> Result<&'static [Ability]> {
    let known = ROLES.iter().find(|(name, _)| name.eq_ignore_ascii_case(role));
    known.map(|(_, abilities)| *abilities).ok_or_else(|| {
        let names = ROLES.map(|(name, _)| name).join(", ");
        let hint = format!("use one of {names}, or list the tools in `allowedTools` instead");
        place.broken(format!("no role is named {role:?}")).hint(hint)
    })
}

/// Takes the names that CLIs commonly use as well.
fn abilities(tool: &str) -> Option<&'static [Ability]> {
    Some(match tool.to_lowercase().as_str() {
        "*" => &Ability::ALL,
        "fs_*" => &[FsRead, FsList, FsWrite],
        "fs_read" | "read" => &[FsRead],
        "fs_list" | "glob" | "grep" | "ls" => &[FsList],
        "fs_write" | "write" | "edit" => &[FsWrite],
        "execute_bash" | "bash" | "shell" => &[ExecuteBash],
        "web_fetch" | "webfetch" | "websearch" => &[WebFetch],
        _ => return None,
    })
}

//! What a CLI's arguments and options mean for what it may do.

use amp_mesh_protocol::{Result, err};
use regex::RegexSet;
use serde::Deserialize;

use super::mistakes::FORMAT_HINT;

/// The `[role.permissions]` table. Its patterns match a whole setting, written as `--flag=value` or
/// `key=value`. They are compiled only when one agent starts another.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// Settings that give no right, so any worker may have them.
    pub harmless: SettingPatterns,
    /// Settings that may make the CLI stricter, so a worker on the same CLI gets its hirer's.
    pub inherited: SettingPatterns,
    /// Inherited settings that forbid something which another CLI would allow.
    pub confining: SettingPatterns,
    /// Settings with which the CLI runs any command without asking.
    pub unrestricted: SettingPatterns,
    /// The names of the variables that can relax the CLI.
    pub variables: SettingPatterns,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct SettingPatterns(Vec<String>);

impl SettingPatterns {
    /// The `items` whose `text` matches one of the patterns.
    pub fn select<'a, T>(&self, items: &'a [T], text: fn(&T) -> &str) -> Result<Vec<&'a T>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let set = RegexSet::new(self.0.iter().map(|pattern| format!(r"(?s)\A(?:{pattern})\z")));
        let set = set.map_err(|cause| {
            err!(BadConfig, "a pattern in a provider's [role.permissions] is wrong: {cause}")
                .hint(FORMAT_HINT)
        })?;
        Ok(items.iter().filter(|item| set.is_match(text(item))).collect())
    }
}

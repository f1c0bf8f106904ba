//! The MCP servers of a profile.

use std::collections::BTreeMap;

use amp_mesh_protocol::Result;
use amp_mesh_providers::McpServer;

use super::name;
use crate::front_matter::Field;

/// Keys by which CLIs take only some of a server's tools.
const FILTERS: [&str; 4] = ["tools", "includeTools", "excludeTools", "disabledTools"];

/// Reads the servers, leaving out amp's own, which every launch adds anyway.
pub(super) fn read(
    field: Field,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, McpServer>> {
    let entries = match field.items() {
        // Claude Code's list also names servers of the user's own, which stay in any case.
        Some(items) => items.iter().flat_map(Field::entries).flatten().collect(),
        None => field.entries()?,
    };
    let mut servers = BTreeMap::new();
    for (name, entry) in entries {
        let mut keys = entry.fields()?;
        let server = McpServer {
            command: keys.text("command")?.map(|it| it.0),
            args: keys.read("args", Field::list)?.unwrap_or_default(),
            env: keys.read("env", Field::texts)?.unwrap_or_default(),
            url: keys.text("url")?.map(|it| it.0),
            headers: keys.read("headers", Field::texts)?.unwrap_or_default(),
        };
        let is = |key, value| keys.get(key).is_some_and(|it| it.value == serde_json::json!(value));
        if is_the_bus(&name, &server) || is("disabled", true) || is("enabled", false) {
            continue;
        }
        if server.command.is_some() == server.url.is_some() {
            return Err(entry.place.broken("a server needs either a `command` or a `url`"));
        }
        let mut filters = FILTERS.into_iter().filter_map(|key| keys.get(key));
        if let Some(filter) = filters.find(|it| it.value != serde_json::json!(["*"])) {
            let key = &filter.place.key;
            warnings.push(format!(
                "amp cannot keep `{key}`, so that server is left out; without the key it gives \
                 all its tools"
            ));
            continue;
        }
        servers.insert(name::checked(name, &entry.place)?, server);
    }
    Ok(servers)
}

/// Whether this is amp's own server, or CAO's, which `amp mcp` replaces.
fn is_the_bus(name: &str, server: &McpServer) -> bool {
    let is_caos = |word: &str| word.rsplit('/').next() == Some("cao-mcp-server");
    name == "amp"
        || is_caos(name)
        || server.command.iter().chain(&server.args).any(|it| is_caos(it))
}

//! CAO's server, and the calls that its own tools make to it.

use std::io::{Read, Write};
use std::net::TcpStream;

use amp_mesh_tests::real::peer_tool;
use amp_mesh_tests::{Json, Lab, until};
use serde_json::Value;

use super::Agent;

const ADDRESS: &str = "127.0.0.1:9889";

/// A profile as CAO makes them by default, whose agent skips all permission dialogs.
pub(super) const UNASKING: &str = "unasking";
const ASKING: &str = "asking";

pub(super) fn install(lab: &mut Lab) {
    // Claude Code does not skip its dialogs for root.
    lab.run_as_ordinary_user();
    lab.set("FASTMCP_CHECK_FOR_UPDATES", "off");
    for program in ["cao", "cao-server", "cao-mcp-server"] {
        lab.install(program, &peer_tool(program));
    }
    let servers = "mcpServers: {cao-mcp-server: {type: stdio, command: cao-mcp-server, args: []}}";
    for (name, mode) in [(UNASKING, ""), (ASKING, "permissionMode: default\n")] {
        let keys =
            format!("name: {name}\ndescription: bench\nrole: developer\nprovider: claude_code");
        let path = format!("user/.aws/cli-agent-orchestrator/agent-store/{name}.md");
        lab.write(path, format!("---\n{keys}\n{mode}{servers}\n---\nYou are an agent.\n"));
    }
    let settings = "user/.claude/settings.json";
    let mut allowed: Value =
        serde_json::from_slice(&std::fs::read(lab.path(settings)).unwrap()).unwrap();
    allowed["permissions"]["allow"][0] = "mcp__cao-mcp-server".into();
    lab.write(settings, allowed.to_string());
    serve(lab);
}

pub(super) fn serve(lab: &Lab) {
    lab.run("sh -c").arg("cao-server >>cao.log 2>&1 </dev/null &").ok();
    until("CAO answers", || call("GET /health", &[]).is_some());
}

pub(super) fn spawn(lab: &Lab) -> Agent {
    let dir = lab.path("work").display().to_string();
    let query =
        [("provider", "claude_code"), ("agent_profile", ASKING), ("working_directory", &dir)];
    let terminal = call("POST /sessions", &query).expect("CAO starts an agent");
    let pane = format!("{}:{}", terminal.text("session_name"), terminal.text("name"));
    Agent { id: terminal.text("id").into(), pane }
}

pub(super) fn send(agent: &Agent, text: &str) -> bool {
    let request = format!("POST /terminals/{}/inbox/messages", agent.id);
    call(&request, &[("sender_id", "00000001"), ("message", text)]).is_some()
}

/// Without curl, whose start would take as long as the call.
fn call(request: &str, query: &[(&str, &str)]) -> Option<Value> {
    let escape = |byte: u8| match byte {
        b' ' => "+".into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    let pair = |(key, value): &(&str, &str)| {
        format!("{key}={}", String::from_iter(value.bytes().map(escape)))
    };
    let query = Vec::from_iter(query.iter().map(pair)).join("&");
    let (mut stream, mut answer) = (TcpStream::connect(ADDRESS).ok()?, String::new());
    stream
        .write_all(format!("{request}?{query} HTTP/1.0\r\nHost: {ADDRESS}\r\n\r\n").as_bytes())
        .ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    head.starts_with("HTTP/1.1 2").then(|| serde_json::from_str(body).ok())?
}

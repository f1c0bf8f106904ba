//! What a team shares, through the MCP server.

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::{Json, Lab, assert_has};
use serde_json::json;

use crate::mcp::server_of;

#[test]
fn a_model_uses_the_board_reservations_and_notes() {
    let lab = Lab::new();
    let (lead, worker) = (lab.fake("lead", &[]), lab.busy_fake("worker"));
    let (mut leads, mut workers) = (server_of(&lab, &lead), server_of(&lab, &worker));
    let first = leads
        .call("board", json!({"action": "add", "text": "first", "role": "", "after": [""]}))
        .unwrap();
    leads
        .call("board", json!({"action": "add", "text": "x".repeat(9000), "after": [first["task"]]}))
        .unwrap();
    assert_has(leads.call("board", json!({"action": "steal"})).unwrap_err(), "add, claim");

    let claim = json!({"action": "claim"});
    assert_eq!(workers.call("board", claim.clone()).unwrap()["text"], "first");
    assert_has(workers.call("board", claim.clone()).unwrap_err(), "no task is free");
    assert_eq!(workers.call("whoami", json!({})).unwrap()["owes"].column("from"), ["lead"]);
    workers.call("send_message", json!({"message": "halfway"})).unwrap();
    assert_has(lead.await_prompt("halfway"), "from worker (");
    assert_eq!(
        workers.call("done", json!({"result": "the-result"})).unwrap()["task"],
        first["task"]
    );
    lead.await_prompt("the-result");
    assert_has(workers.call("board", claim).unwrap().text("text"), "read_message");
    workers.call("board", json!({"action": "release"})).unwrap();
    assert_eq!(
        leads.call("board", json!({"action": "list"})).unwrap()["tasks"].column("state"),
        ["open"]
    );

    leads.call("reserve", json!({"paths": ["src"]})).unwrap();
    assert_eq!(
        workers.call("reserve", json!({"paths": ["src/a.rs"]})).unwrap()["conflicts"]
            .column("holder"),
        ["lead"]
    );
    leads.call("reserve", json!({"release": true})).unwrap();
    assert_eq!(
        leads.call("reserve", json!({})).unwrap()["reservations"].column("holder"),
        ["worker"]
    );

    workers
        .call("notes", json!({"action": "save", "text": "Ports\nThe tests need 8080."}))
        .unwrap();
    let found = leads.call("notes", json!({"action": "search", "text": "port"})).unwrap();
    let note =
        leads.call("notes", json!({"action": "read", "id": found["notes"][0]["id"]})).unwrap();
    assert_eq!(note["text"], "Ports\nThe tests need 8080.");
}

#[test]
fn a_model_publishes_watches_plans_and_runs_pipelines() {
    let lab = Lab::new();
    let (lead, worker) =
        (lab.fake("lead", &[]), lab.fake("worker", &[Steer::Report("worked".into())]));
    let (mut leads, mut workers) = (server_of(&lab, &lead), server_of(&lab, &worker));
    leads.call("subscribe", json!({"to": "#news"})).unwrap();
    workers
        .call(
            "send_message",
            json!({"receiver_id": "#news", "message": "published", "quiet": true}),
        )
        .unwrap();
    workers.call("send_message", json!({"receiver_id": "*", "message": "to-all"})).unwrap();
    assert_has(lead.await_prompt("to-all"), "published");
    leads.call("subscribe", json!({"to": "worker"})).unwrap();
    lead.await_prompt("worker is idle");
    leads
        .call(
            "send_message",
            json!({"receiver_id": "lead", "message": "check in", "delay": "200ms"}),
        )
        .unwrap();
    lead.await_prompt("check in");

    lab.amp("role add coder worker").ok();
    assert_eq!(
        leads.call("list_agents", json!({})).unwrap()["roles"],
        json!({"coder": ["worker"]})
    );
    let run =
        json!({"agent_profile": "coder -> map(worker)", "message": "do it", "lines": ["a", "b"]});
    assert_eq!(
        leads.call("handoff", run).unwrap()["output"],
        "--- a ---\nworked\n\n--- b ---\nworked"
    );

    let flow = json!({"action": "add", "name": "daily", "cron": "@daily", "agent_profile": "coder", "message": "sweep"});
    leads.call("schedule", flow).unwrap();
    assert_eq!(
        workers.call("schedule", json!({"action": "list"})).unwrap()["schedules"].column("to"),
        ["coder"]
    );
    leads.call("schedule", json!({"action": "remove", "name": "daily"})).unwrap();
    assert_has(leads.call("pause", json!({"agent": "worker"})).unwrap_err(), "that it has spawned");
    assert_eq!(
        workers.call("pause", json!({"agent": "worker"})).unwrap()["brakes"],
        json!(["paused"])
    );
}

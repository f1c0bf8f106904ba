//! The MCP server, over standard input and output.

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::{Json, Lab, Mcp, assert_has};
use serde_json::json;

use crate::{numbered, short};

/// The server as an agent's CLI would start it.
pub(crate) fn server_of(lab: &Lab, fake: &Fake) -> Mcp {
    Mcp::connect(lab.amp("mcp").env("AMP_MESH_LAUNCH", &fake.launch().env["AMP_MESH_LAUNCH"]))
}

#[test]
fn p6_the_server_lists_its_tools_and_ends_with_its_input() {
    let lab = Lab::new();
    let mut mcp = Mcp::connect(lab.amp("mcp"));
    assert_eq!(mcp.greeting["serverInfo"]["name"], "amp");
    let tools = &mcp.request("tools/list", json!({}))["result"]["tools"];
    for name in ["send_message", "read_message", "inbox", "list_agents"] {
        assert!(!tools.named(name).text("description").is_empty());
    }
    assert_eq!(mcp.close(), Some(0));
}

#[test]
fn m1_the_sender_comes_from_the_launch_and_not_from_the_model() {
    let lab = Lab::new();
    let (a, b) = (lab.fake("a", &[]), lab.fake("b", &[]));
    let mut mcp = server_of(&lab, &a);
    let question = lab.deliver("a", "tell b");
    let arguments = json!({
        "receiver_id": "b", "message": "hello b", "reply_to": short(&question),
        "priority": "high", "subject": "Greeting", "sender_id": "me", "from": "me",
    });
    let sent = mcp.call("send_message", arguments).unwrap();
    assert_eq!(sent["success"], true);
    b.assert_delivered_once(sent.text("message_id"), "hello b");
    let status = lab.status(sent.text("message_id"));
    let keys = ["from", "origin", "priority", "subject", "reply_to"];
    assert_eq!(keys.map(|key| status.text(key)), ["a", "agent", "high", "Greeting", &question]);
}

#[test]
fn a_mistake_is_an_error_that_the_model_can_act_on() {
    let lab = Lab::new();
    lab.fake("reviewer", &[]);
    let mut mcp = server_of(&lab, &lab.fake("a", &[]));
    let misspelt = mcp.call("send_message", json!({"receiver_id": "reveiwer", "message": "hi"}));
    assert_has(misspelt.unwrap_err(), "reviewer");
    assert_has(mcp.call("send_message", json!({"message": "hi"})).unwrap_err(), "receiver_id");
    assert_has(mcp.call("read_message", json!({"id": "0123456789"})).unwrap_err(), "0123456789");
    assert_has(mcp.call("list_agents", json!({})).unwrap().to_string(), "reviewer");
}

#[test]
fn a_long_message_is_read_in_pages() {
    let lab = Lab::new();
    let mut mcp = server_of(&lab, &lab.busy_fake("a"));
    let body = numbered("grüße-日本語-", 4000).join(" ");
    let id = lab.send("a --wait stored", &body);
    assert_has(mcp.call("inbox", json!({})).unwrap().to_string(), short(&id));

    let (mut pages, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = mcp.call("read_message", json!({"id": short(&id), "offset": offset})).unwrap();
        pages.push(page.text("body").to_owned());
        offset = page["next_offset"].clone();
        assert!(pages.len() < 100, "the pages never end");
    }
    assert!(pages.len() > 1 && pages.concat() == body);
    assert_eq!(lab.await_status(&id, "delivered")["evidence"], "fetch");
}

#[test]
fn a_large_inbox_is_listed_in_pages() {
    let lab = Lab::new();
    let mut mcp = server_of(&lab, &lab.busy_fake("a"));
    let sent = lab.send_lines("a", numbered("m-", 300)).exits(0).json_lines();
    let last = short(sent[299].text("id"));
    assert!(!mcp.call("inbox", json!({})).unwrap().to_string().contains(last));
    assert_has(mcp.call("inbox", json!({"offset": 299})).unwrap().to_string(), last);
}

#[test]
fn the_server_outlives_its_sidecar() {
    let lab = Lab::new();
    let mut mcp = server_of(&lab, &lab.fake("a", &[]));
    for body in ["before", "after"] {
        let sent = mcp.call("send_message", json!({"receiver_id": "me", "message": body})).unwrap();
        assert_eq!(lab.await_my_mail(|status| status["id"] == sent["message_id"])["body"], body);
        lab.sidecar("a").kill();
    }
}

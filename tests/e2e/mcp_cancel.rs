//! Waits that a client cancels or hangs up on.

use amp_mesh_tests::http::Web;
use amp_mesh_tests::{Json, Lab, Mcp, Stream, assert_has, real, until};
use serde_json::{Value, json};

use crate::short;

/// An official MCP client. Dropping it kills it.
struct Sdk(Stream);

impl Sdk {
    fn start(lab: &Lab, sdk: u8, protocol: &str, mut server: Value) -> Self {
        lab.require("node");
        (server["sdk"], server["protocol"]) = (sdk.into(), protocol.into());
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/mcp-sdk/client.cjs");
        let node = lab.run("node").arg(script).arg(server.to_string());
        Self(node.env("NODE_PATH", real::mcp_sdks()).stream())
    }

    fn step(&mut self, step: &str, argument: Value) -> Value {
        self.0.write(&json!([step, argument]));
        self.0.find(|_| true)
    }

    fn begin(&mut self, tool: &str, arguments: Value) {
        self.step("begin", json!({"name": tool, "arguments": arguments}));
    }

    fn cancel(&mut self) {
        self.step("cancel", Value::Null);
    }

    fn result(&mut self) -> Value {
        self.step("result", Value::Null)
    }

    /// Asserts that a message still waits, and that the next wait returns it.
    #[track_caller]
    fn assert_kept(&mut self, lab: &Lab, id: &str) {
        assert_eq!(lab.status(id)["state"], "stored");
        self.begin("wait", json!({}));
        assert_eq!(self.result()["mail"]["id"], id);
        lab.await_status(id, "delivered");
    }

    #[track_caller]
    fn assert_a_cancelled_wait_takes_nothing(&mut self, lab: &Lab) {
        self.begin("wait", json!({}));
        self.cancel();
        self.assert_kept(lab, &lab.send("head --wait stored", "after the cancellation"));
    }
}

/// Gives `head` a token, and returns where its clients connect.
fn over_http(lab: &Lab) -> (Web<'_>, Value) {
    let web = lab.web("");
    let token = lab.amp("web token add head --scope mcp,send,tasks").json()["token"].take();
    (web.bearing(token.as_str()), json!({"url": format!("{}/mcp", web.url), "token": token}))
}

#[test]
fn l9_a_wait_that_is_cancelled_over_http_takes_no_mail_in_any_protocol() {
    let lab = Lab::new();
    let (_, server) = over_http(&lab);
    for protocol in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        Sdk::start(&lab, 2, protocol, server.clone()).assert_a_cancelled_wait_takes_nothing(&lab);
    }

    // Two clients share the token, and give their calls the same number.
    let [mut first, mut second] = [1, 1].map(|sdk| Sdk::start(&lab, sdk, "", server.clone()));
    first.begin("wait", json!({}));
    second.begin("wait", json!({}));
    first.cancel();
    let id = lab.send("head", "for the second");
    assert_eq!(second.result()["mail"]["id"], id);
}

#[test]
fn l9_a_cancelled_handoff_keeps_its_result_and_a_client_that_dies_takes_nothing() {
    let lab = Lab::new();
    let ((web, server), coder) = (over_http(&lab), lab.fake("coder", &[]));
    let mut client = Sdk::start(&lab, 1, "", server.clone());
    client.begin("handoff", json!({"agent_profile": "coder", "message": "the work"}));
    coder.await_prompt("the work");
    client.cancel();
    let task = coder.amp("done the-result --json").exits(0).json();
    let shown = web.get(&format!("/bus/tasks/{}?wait=30", task.text("task")));
    assert_eq!(shown["result"], "the-result");
    // The long polls of the HTTP API show mail without taking it.
    let inbox = web.get("/bus/inbox?wait=30");
    client.assert_kept(&lab, inbox[0].text("id"));

    client.begin("wait", json!({}));
    drop(client);
    let id = lab.send("head --wait stored", "after the death");
    Sdk::start(&lab, 1, "", server).assert_kept(&lab, &id);
}

#[test]
fn l9_a_wait_on_stdio_takes_no_mail_once_its_client_has_cancelled_or_died() {
    let lab = Lab::new();
    for (sdk, protocol) in [(1, ""), (2, "2026-07-28")] {
        let mut client =
            Sdk::start(&lab, sdk, protocol, json!({"command": ["mcp", "--as", "head"]}));
        client.assert_a_cancelled_wait_takes_nothing(&lab);
        client.begin("wait", json!({}));
        drop(client);
        let id = lab.send("head --wait stored", "after the death");
        until("the server has ended", || lab.processes_with("mcp --as head").is_empty());
        assert_eq!(lab.status(&id)["state"], "stored");
        let mail = Mcp::connect(lab.amp("mcp --as head")).call("wait", json!({})).unwrap();
        assert_eq!((mail["mail"].text("id"), &mail["more_mail"]), (&*id, &json!(0)));
    }
}

#[test]
fn l9_mail_in_an_answer_that_cannot_be_written_is_pointed_out() {
    let lab = Lab::new();
    let mut next = Mcp::connect(lab.amp("mcp --as head"));
    // `head` takes the greeting, and closes the server's output while its input stays open.
    let script = "amp mcp --as head | { head -n 1; exec <&-; echo 0; }";
    let mut deaf = lab.run("sh -c").arg(script).stream();
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    deaf.write(&json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}));
    deaf.find(|line| *line == 0);
    deaf.write(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let wait = json!({"name": "wait", "arguments": {}});
    deaf.write(&json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": wait}));
    let id = lab.deliver("head", "unheard");

    let pointer = next.call("wait", json!({"timeout": 30})).unwrap();
    assert_has(pointer["mail"].text("body"), format!("read_message(id=\"{}\")", short(&id)));
    assert_eq!(next.call("read_message", json!({"id": id})).unwrap()["body"], "unheard");
}

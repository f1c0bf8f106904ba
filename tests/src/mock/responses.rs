//! A reply in the events of the Responses API, which Codex speaks.

use serde_json::{Value, json};

use super::{ANSWER, Reply};

pub(super) fn events((reply, number): (Reply, usize)) -> Vec<Value> {
    let call = |name: &str, arguments: Value| {
        json!({
            "type": "function_call", "call_id": format!("call_{number}"),
            "name": name, "arguments": arguments.to_string(),
        })
    };
    let item = match reply {
        Reply::Text | Reply::Hold => json!({
            "type": "message", "role": "assistant", "id": format!("msg_{number}"),
            "content": [{"type": "output_text", "text": ANSWER}],
        }),
        Reply::Tool(name, arguments) => {
            let mut item = call(name, arguments);
            item["namespace"] = json!("mcp__amp");
            item
        }
        Reply::Shell(command) => {
            let arguments = json!({
                "cmd": command, "sandbox_permissions": "require_escalated",
                "justification": "May I?",
            });
            call("exec_command", arguments)
        }
    };
    vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": format!("resp_{number}")}}),
    ]
}

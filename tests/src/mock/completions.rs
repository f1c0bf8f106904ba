//! A reply in the chunks of the Chat Completions API, which OpenCode, Copilot CLI and Aider speak.

use serde_json::{Value, json};

use super::{ANSWER, Reply, Turn};

pub(super) fn events(Turn { reply, number, tools }: Turn) -> Vec<Value> {
    let say = |text: &str| (json!({"role": "assistant", "content": text}), "stop");
    let call = |name: &str, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        let id = format!("call_{number}");
        let call = json!({"index": 0, "id": id, "type": "function", "function": function});
        (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
    };
    let (delta, finish_reason) = match reply {
        Reply::Text | Reply::Hold | Reply::Error(_) => say(ANSWER),
        Reply::Say(text) => say(&text),
        Reply::Tool(name, arguments) => {
            let hyphenated = format!("amp-{name}");
            call(
                &if tools.contains(&hyphenated) { hyphenated } else { format!("amp_{name}") },
                arguments,
            )
        }
        Reply::Call(name, arguments) => call(name, arguments),
        Reply::Background(command) => {
            call("bash", json!({"command": command, "description": "Run it", "mode": "async"}))
        }
        // A model without tools can only suggest a command.
        Reply::Shell(command) if tools.is_empty() => say(&format!("```bash\n{command}\n```\n")),
        Reply::Shell(command) => call("bash", json!({"command": command, "description": "Run it"})),
    };
    let chunk = |choice: Value| json!({"id": format!("chat_{number}"), "object": "chat.completion.chunk", "choices": [choice]});
    vec![
        chunk(json!({"index": 0, "delta": delta})),
        chunk(json!({"index": 0, "delta": {}, "finish_reason": finish_reason})),
    ]
}

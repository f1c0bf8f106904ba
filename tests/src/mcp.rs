//! A minimal MCP client over standard input and output.

use serde_json::{Value, json};

use crate::run::parse;
use crate::{Json, Run, Stream};

pub struct Mcp {
    stream: Stream,
    last_id: u64,
    /// The server's answer to `initialize`.
    pub greeting: Value,
}

impl Mcp {
    pub fn connect(server: Run) -> Self {
        let mut mcp = Self { stream: server.stream(), last_id: 0, greeting: Value::Null };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        mcp.greeting = mcp.request("initialize", hello)["result"].take();
        mcp.stream.write(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        mcp
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.stream.write(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        self.stream.find(|answer| answer["id"] == id)
    }

    /// Calls a tool. An error is the text that the model would see.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        let answer = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        if let Some(error) = answer.get("error") {
            return Err(error.to_string());
        }
        let text = answer["result"]["content"][0].text("text");
        if answer["result"]["isError"] == true { Err(text.into()) } else { Ok(parse(text)) }
    }

    /// Closes the server's input, and returns its exit code.
    pub fn close(self) -> Option<i32> {
        self.stream.close()
    }
}

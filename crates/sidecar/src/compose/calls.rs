//! How an agent is told to reach amp: by its tools if it has them, and else by our command.

use std::path::Path;

use amp_mesh_protocol::{Address, MessageId};
use amp_mesh_providers::Provider;

pub(super) struct Calls<'a> {
    pub provider: &'a Provider,
    pub exe: &'a Path,
}

impl Calls<'_> {
    pub(super) fn reply(&self, to: &Address, id: MessageId) -> String {
        let id = id.short();
        let tool = format!("send_message(receiver_id=\"{to}\", reply_to=\"{id}\", message)");
        self.either(tool, &format!("reply {id} TEXT"))
    }

    pub(super) fn read(&self, id: MessageId) -> String {
        let id = id.short();
        self.either(format!("read_message(id=\"{id}\")"), &format!("read {id}"))
    }

    pub(super) fn done(&self, task: MessageId) -> String {
        let id = task.short();
        self.either(format!("done(task=\"{id}\", result)"), &format!("done --task {id} RESULT"))
    }

    /// Marks a call as a shell command, since an agent without tools has had no instructions.
    pub(super) fn kind(&self) -> &'static str {
        if self.provider.has_mcp() { "" } else { " (a shell command)" }
    }

    pub(super) fn failed(&self) -> &'static str {
        if self.provider.has_mcp() { "failed=true" } else { "--failed" }
    }

    fn either(&self, tool: String, arguments: &str) -> String {
        if self.provider.has_mcp() {
            return tool;
        }
        let exe = self.exe.to_string_lossy();
        format!("{} {arguments}", shlex::try_quote(&exe).unwrap_or_default())
    }
}

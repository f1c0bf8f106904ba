//! How an agent is told to reach amp: by its tools if it has them, and else by our command.

use std::path::Path;

use amp_mesh_patterns::task::Task;
use amp_mesh_protocol::{Address, MessageId};

use crate::provider::Provider;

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

    fn either(&self, tool: String, arguments: &str) -> String {
        if self.provider.has_mcp() {
            return tool;
        }
        format!("{} {arguments}", shlex::try_quote(&self.exe.to_string_lossy()).unwrap_or_default())
    }
}

/// For a worker that has stopped without a report. It never quotes the task.
pub(crate) fn reminder(provider: &Provider, exe: &Path, task: &Task) -> String {
    let calls = Calls { provider, exe };
    let (failed, wait) = match provider.has_mcp() {
        true => ("failed=true", " If you are waiting for mail, call wait()."),
        false => ("--failed", ""),
    };
    format!(
        "Reminder: task {} is still open, and {} has not seen your answer. Finish it and report \
         with {}, adding {failed} if it cannot be done.{wait}",
        task.id.short(),
        task.from(),
        calls.done(task.id),
    )
}

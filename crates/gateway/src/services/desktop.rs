//! The desktop's own notifications, through the program that it has for them.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use crate::adapter::{Adapter, Manner, Post, Posted, Trouble};

const ENDS_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Desktop;

/// The text is an argument, and never part of a script.
fn command(text: &str) -> Command {
    if cfg!(target_os = "macos") {
        let mut command = Command::new("osascript");
        let script =
            "on run argv\ndisplay notification (item 1 of argv) with title \"amp\"\nend run";
        command.args(["-e", script, "--", text]);
        return command;
    }
    // notify-send reads backslash escapes, and what shows the body reads markup.
    let body =
        text.replace('\\', "\\\\").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut command = Command::new("notify-send");
    command.args(["--app-name=amp", "--", "amp", &body]);
    command
}

#[async_trait]
impl Adapter for Desktop {
    fn manner(&self) -> Manner {
        Manner::up_to(4000)
    }

    async fn post(&self, post: &Post<'_>) -> Result<Posted, Trouble> {
        let mut command = command(post.text);
        let program = command.as_std().get_program().to_string_lossy().into_owned();
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let failed =
            |cause: &dyn std::fmt::Display| Trouble::Outage(format!("{program} fails: {cause}"));
        let output = tokio::time::timeout(ENDS_WITHIN, running).await.map_err(|it| failed(&it))?;
        match output.map_err(|cause| failed(&cause))? {
            output if output.status.success() => {
                Ok(Posted { rest: Duration::from_secs(1), ..Posted::default() })
            }
            output => Err(failed(&String::from_utf8_lossy(&output.stderr))),
        }
    }
}

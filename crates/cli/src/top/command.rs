//! Runs one of amp's own commands for the dashboard, as the person would in its terminal.

use std::process::{Output, Stdio};

use amp_mesh_host::{Home, daemon};
use amp_mesh_protocol::{Address, MessageId};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// What the person is asked to type.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    Send(Address),
    Reply(MessageId, Address),
    Spawn,
    /// Why a request is denied.
    Deny(MessageId),
    /// The answer to a request.
    Answer(MessageId),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct AmpCommand {
    pub words: Vec<String>,
    pub stdin: String,
    /// With a title, the output is shown as a page. Without one, it is a notice in the footer.
    pub title: Option<String>,
    /// What the person typed, which is offered again if the command fails.
    pub answer: Option<(Question, String)>,
}

pub(super) struct Outcome {
    pub command: AmpCommand,
    /// The command's output, or its error message.
    pub result: Result<String, String>,
}

impl AmpCommand {
    pub(super) fn of<const N: usize>(words: [&str; N]) -> Self {
        Self { words: words.map(String::from).into(), ..Self::default() }
    }

    pub(super) fn page(command: &str, about: &str) -> Self {
        Self { title: Some(format!("amp {command} {about}")), ..Self::of([command, about]) }
    }

    pub(super) async fn run(self, home: Home) -> Outcome {
        let running = async {
            let mut child =
                self.command(&home).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // The write fails only if the command has ended, and then its stderr says why.
                let _ = stdin.write_all(self.stdin.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = running.await;
        self.ended(output)
    }

    fn command(&self, home: &Home) -> Command {
        let mut command = Command::new(daemon::executable());
        command.arg("--home").arg(home.state()).args(&self.words).stderr(Stdio::piped());
        command
    }

    fn ended(self, output: std::io::Result<Output>) -> Outcome {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let result = match output {
            Ok(output) if output.status.success() => {
                Ok(text(&output.stdout) + &text(&output.stderr))
            }
            Ok(output) => Err(text(&output.stderr).trim().trim_start_matches("Error: ").into()),
            Err(cause) => Err(format!("cannot run amp: {cause}")),
        };
        Outcome { command: self, result }
    }
}

/// Gives the terminal to `amp attach` until the person detaches. Inside tmux it returns at once.
pub(super) async fn attach(home: &Home, agent: &Address) -> Outcome {
    let command = AmpCommand::of(["attach", &agent.to_string()]);
    let output = async { command.command(home).spawn()?.wait_with_output().await }.await;
    command.ended(output)
}

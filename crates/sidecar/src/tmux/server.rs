//! Finding and creating panes.

use std::path::Path;

use amp_mesh_host::Config;
use amp_mesh_protocol::{Error, ErrorCode, Name, Nonce, Result};
use tmux_interface::{DisplayMessage, NewSession, SetOption, TmuxCommand};

use super::client::{Tmux, failed, literal};
use super::pane::{AGENT_OPTION, Pane, SESSION_OPTION, set};
use super::version::Version;

/// Roomy, because a CLI cuts the hints that tell its state in a narrow pane. Attaching resizes it.
const DETACHED_SIZE: (usize, usize) = (160, 48);

const IDENTITY: &str = "#{pane_id} #{pane_pid} x#{@amp_agent} #{socket_path}";

/// A pane as tmux describes it.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    /// With the socket spelled out, so that any process reaches the same server.
    pub tmux: Tmux,
    pub id: String,
    pub pid: u32,
    /// The launch that it is marked with.
    pub launch: Option<Nonce>,
}

impl Tmux {
    /// The server for new agents, once it is known to be good enough.
    pub async fn usable(config: &Config) -> Result<Self> {
        let tmux = Self::configured(config)?;
        tmux.checked_version().await?;
        Ok(tmux)
    }

    /// The version of the running server, else of the program. Refuses one that is too old.
    pub async fn checked_version(&self) -> Result<String> {
        let text = match self.ask("#{version}").await {
            Ok(running) if !running.is_empty() => running,
            _ => self.run(&[TmuxCommand::with_name("-V")]).await?,
        };
        let text = text.trim().trim_start_matches("tmux ").to_owned();
        if Version::parse(&text).is_some_and(|version| version < Version::OLDEST) {
            let message = format!("tmux {text} is too old: amp needs {}", Version::OLDEST);
            return Err(Error::new(ErrorCode::Tmux, message)
                .hint("upgrade tmux, then restart its server with `tmux kill-server`"));
        }
        Ok(text)
    }

    /// Expands a format on the running server.
    pub async fn ask(&self, format: &str) -> Result<String> {
        let answer = self.run(&[DisplayMessage::new().print().message(format).build()]).await?;
        Ok(answer.trim().to_owned())
    }

    pub(crate) async fn find_pane(&self, target: &str) -> Result<Found> {
        // display-message falls back to some other pane for a target that does not exist.
        let exists = tmux_interface::HasSession::new().target_session(target).build();
        let describe = DisplayMessage::new().print().target_pane(target).message(IDENTITY).build();
        self.parse_found(&self.run(&[exists, describe]).await?)
    }

    /// Starts `command` in a new session, named after the agent if that name is free.
    pub(crate) async fn new_session(
        &self,
        name: &Name,
        directory: &Path,
        command: &[String],
        launch: Nonce,
    ) -> Result<Found> {
        let mut created = self.create(name.as_str(), directory, command, launch).await;
        if created.as_ref().is_err_and(|error| error.message.contains("duplicate session")) {
            created = self.create(&format!("{name}-{launch}"), directory, command, launch).await;
        } else if created.as_ref().is_err_and(|error| error.message.contains("server exited")) {
            // We met a server on its way out, after its last session had closed.
            created = self.create(name.as_str(), directory, command, launch).await;
        }
        self.parse_found(&created?)
    }

    async fn create(
        &self,
        session: &str,
        directory: &Path,
        command: &[String],
        launch: Nonce,
    ) -> Result<String> {
        let mut create = NewSession::new()
            .detached()
            .session_name(session)
            .window_name(session)
            .start_directory(literal(&directory.to_string_lossy()))
            .width(DETACHED_SIZE.0)
            .height(DETACHED_SIZE.1)
            .build();
        // Several words are executed as they are, with no shell and no profile.
        for word in command {
            create.push_param(word.as_str());
        }
        let target = format!("={session}:");
        let stay = SetOption::new().target_pane(&target).option("destroy-unattached").value("off");
        let ours = SetOption::new().target_pane(&target).option(SESSION_OPTION);
        self.run(&[
            create,
            stay.build(),
            ours.value(launch.to_string()).build(),
            set(&target, AGENT_OPTION, launch.to_string()),
            // Until it is on record, nobody else would close it.
            set(&target, "remain-on-exit", "off"),
            DisplayMessage::new().print().target_pane(&target).message(IDENTITY).build(),
        ])
        .await
    }

    fn parse_found(&self, answer: &str) -> Result<Found> {
        let parse = || {
            let mut fields = answer.trim_end_matches('\n').splitn(4, ' ');
            Some(Found {
                id: fields.next().filter(|id| id.starts_with('%'))?.to_owned(),
                pid: fields.next()?.parse().ok()?,
                launch: fields.next()?.strip_prefix('x')?.parse().ok(),
                tmux: Self {
                    socket: Some(std::path::absolute(fields.next()?).ok()?),
                    ..self.clone()
                },
            })
        };
        parse().ok_or_else(|| failed("it did not describe the pane"))
    }
}

impl Found {
    pub(crate) fn into_pane(self, launch: Nonce) -> Pane {
        Pane { tmux: self.tmux, id: self.id, pid: self.pid, launch }
    }
}

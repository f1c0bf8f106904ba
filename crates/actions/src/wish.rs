//! What a command or a tool says of a new agent.

use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_crew::profile::Profile;
use amp_mesh_host::Delivery;
use amp_mesh_patterns::team::job::Engine;
use amp_mesh_protocol::{Error, ErrorCode, Name, Result};
use amp_mesh_sidecar::agent::Reader;
use amp_mesh_sidecar::provider::Patterns;
use serde::{Deserialize, Serialize};

use crate::arguments::{duration, parsed};

pub struct Wish {
    pub name: Name,
    pub profile: Option<Profile>,
    pub reader: ReaderArgs,
    pub placement: Placement,
    pub arguments: Vec<String>,
}

impl Wish {
    /// For a worker of `profile` that runs on exactly this provider and model.
    pub fn on(engine: Engine, name: Name, mut profile: Profile, placement: Placement) -> Self {
        profile.model = engine.model;
        let reader = ReaderArgs { provider: engine.provider, ..ReaderArgs::default() };
        Self { name, profile: Some(profile), reader, placement, arguments: Vec::new() }
    }
}

// How an agent's screen is read.
#[derive(clap::Args, Default)]
pub struct ReaderArgs {
    /// The CLI that it is, as `amp provider ls` names it
    #[arg(long, short, value_name = "NAME", conflicts_with = "idle")]
    pub provider: Option<String>,
    /// For any other program: matches the cursor's row, less trailing blanks, at an empty prompt
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub idle: Option<String>,
    /// Matches near the prompt while the program works
    #[arg(long, value_name = "REGEX", requires = "idle", allow_hyphen_values = true)]
    pub busy: Option<String>,
    /// Matches near the prompt while the program waits for a person
    #[arg(long, value_name = "REGEX", requires = "idle", allow_hyphen_values = true)]
    pub blocked: Option<String>,
    /// Type bodies alone, without a header. For a shell or REPL, which will execute them
    #[arg(long, requires = "idle")]
    pub raw: bool,
    /// Pause between pasting and Enter, for a program that takes a quick Enter as text
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub settle: Option<Duration>,
}

impl ReaderArgs {
    /// `guess` names a provider when the flags name none.
    pub fn into_reader(self, guess: impl FnOnce() -> Result<String>) -> Result<Reader> {
        let Self { provider, idle, busy, blocked, raw, settle } = self;
        let Some(idle) = idle else {
            return Ok(Reader::Provider {
                name: provider.map_or_else(guess, Ok)?.to_lowercase(),
                settle,
            });
        };
        Ok(Reader::Plain(Patterns { idle, busy, blocked, raw, settle: settle.unwrap_or_default() }))
    }
}

// What the command line says of a new agent. It wins over the profile.
#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct Placement {
    /// The directory to work in [default: the profile's, else the current one]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// The model that the provider's CLI should use
    #[arg(long)]
    pub model: Option<String>,
    /// Give it a git branch and a checkout of its own
    #[arg(long)]
    pub worktree: bool,
    /// How mail goes in: `typing`, the CLI's `plugin`, or `auto`, which types unless something is in the way
    #[arg(long, value_name = "HOW", value_parser = parsed::<Delivery>)]
    pub delivery: Option<Delivery>,
    /// Set a variable, on top of your own environment
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = assignment)]
    pub variables: Vec<(String, String)>,
}

impl Placement {
    /// Whether it says anything that would become part of a command or its environment.
    pub fn shapes_the_command(&self) -> bool {
        let Self { dir, model, worktree: _, delivery, variables } = self;
        dir.is_some() || model.is_some() || delivery.is_some() || !variables.is_empty()
    }
}

/// For a flag that is not allowed for an agent on another host.
pub fn only_by_profile(host: &Name) -> Error {
    Error::new(
        ErrorCode::Usage,
        format!("on {host}, its own profile decides all that an agent runs"),
    )
    .hint("name a profile of that host, and give no other setting than a worktree")
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("use KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

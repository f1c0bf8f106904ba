//! Does for another host what the broker has found that it may ask.

use std::path::{Path, PathBuf};

use amp_mesh_crew::Worktree;
use amp_mesh_crew::profile::Library;
use amp_mesh_monitor::trace;
use amp_mesh_net::api::{Call, Errand, Hire};
use amp_mesh_protocol::{Address, Error, ErrorCode, MessageId, Name, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::arguments::ReaderArgs;
use crate::context::Context;
use crate::delegate::fresh_name;
use crate::recruit::{Placement, Recruit, Wish};
use crate::remote::{self, Hired};
use crate::{agents, tasks};

pub(crate) async fn run(context: &Context) -> Result<Value> {
    let Errand { host, needs_approval, sees_others, call } = question()?;
    match call {
        Call::Tasks { only_open } => Ok(json!(tasks::all(context, only_open).await?)),
        Call::Trace { ids } => {
            Ok(json!(trace::for_host(&context.home, &host, &ids, sees_others).await?))
        }
        Call::Hire(wanted) => Ok(json!(hire(context, host, wanted, needs_approval).await?)),
        _ => Err(not_understood()),
    }
}

/// What another of our processes has written to stdin.
pub(crate) fn question<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(std::io::stdin().lock()).map_err(|_| not_understood())
}

fn not_understood() -> Error {
    Error::new(ErrorCode::Unsupported, "the broker and the amp command are of different versions")
        .hint("on that host, `amp doctor` says which process to replace")
}

async fn hire(context: &Context, host: Name, wanted: Hire, needs_approval: bool) -> Result<Hired> {
    let Hire { profile, name, by, task, worktree } = wanted;
    let by = remote::locate(context, &Address { name: by, host: Some(host) }).await?;
    // By name alone, and from no project: the person has chosen what these run.
    let profile = Library { home: &context.home, here: Path::new("/") }.named(&profile)?;
    let name = match task {
        Some(task) => fresh_name(context, &profile, task, true)?,
        None => name.ok_or_else(|| Error::new(ErrorCode::Usage, "the agent needs a name"))?,
    };
    if let Some(hired) =
        task.map(|task| Hired::earlier(context, &name, task)).transpose()?.flatten()
    {
        return Ok(hired);
    }
    // Whoever has spawned an agent may have it started again, as a team file does after a reboot.
    let parent = context.directory().card(&name).ok().and_then(|card| card.lineage?.parent);
    if parent == Some(context.directory().find(&by)?.party())
        && !needs_approval
        && agents::revive(context, &name).await?
    {
        return Hired::existing(context, &name);
    }
    let here = std::env::home_dir().unwrap_or_else(|| PathBuf::from("/"));
    let wish = Wish {
        name: name.clone(),
        profile: Some(profile),
        reader: ReaderArgs::default(),
        placement: Placement { worktree, ..Placement::default() },
        arguments: Vec::new(),
    };
    let recruit = Recruit::plan(context, &by, &here, wish).await?;
    let mut hired = Hired::of(&recruit);
    if task.is_some() || needs_approval {
        hired.approval = recruit.hire(context, task, needs_approval).await?;
    } else {
        recruit.start(context).await?;
    }
    Ok(hired)
}

impl Hired {
    pub(crate) fn of(recruit: &Recruit) -> Self {
        let warnings = recruit.warnings.clone();
        Self { warnings, ..Self::working_in(&recruit.name, recruit.worktree.as_ref()) }
    }

    pub(crate) fn existing(context: &Context, name: &Name) -> Result<Self> {
        Ok(Self::working_in(name, Worktree::of(&context.home, name)?.as_ref()))
    }

    /// The worker of that name, if it was hired for this very task by somebody who died before it heard.
    pub(crate) fn earlier(context: &Context, name: &Name, task: MessageId) -> Result<Option<Self>> {
        let hire =
            amp_mesh_crew::Hire::load(&context.home, name)?.filter(|hire| hire.task == Some(task));
        hire.map(|hire| Ok(Self { approval: hire.approval, ..Self::existing(context, name)? }))
            .transpose()
    }

    pub(crate) fn working_in(name: &Name, worktree: Option<&Worktree>) -> Self {
        Self {
            name: name.clone(),
            branch: worktree.map(|it| it.branch.clone()),
            checkout: worktree.map(|it| it.path.display().to_string()),
            warnings: Vec::new(),
            approval: None,
        }
    }
}

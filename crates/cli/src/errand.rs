//! Does for another host what the broker has found that it may ask.

use std::path::{Path, PathBuf};

use amp_mesh_crew::profile::Library;
use amp_mesh_net::api::{Call, Errand, Hire};
use amp_mesh_protocol::{Address, Error, ErrorCode, Name, Result};
use serde_json::{Value, json};

use crate::arguments::ReaderArgs;
use crate::context::Context;
use crate::delegate::fresh_name;
use crate::recruit::{Placement, Recruit, Wish};
use crate::remote::{self, Hired};
use crate::tasks;

pub(crate) async fn run(context: &Context) -> Result<Value> {
    let errand = serde_json::from_reader(std::io::stdin().lock());
    let Errand { host, needs_approval, call } = errand.map_err(|_| not_understood())?;
    match call {
        Call::Tasks { only_open } => Ok(json!(tasks::all(context, only_open).await?)),
        Call::Hire(wanted) => Ok(json!(hire(context, host, wanted, needs_approval).await?)),
        _ => Err(not_understood()),
    }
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
        let worktree = recruit.worktree.as_ref();
        Self {
            name: recruit.name.clone(),
            branch: worktree.map(|it| it.branch.clone()),
            checkout: worktree.map(|it| it.path.display().to_string()),
            warnings: recruit.warnings.clone(),
            approval: None,
        }
    }
}

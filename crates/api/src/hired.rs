//! A worker that has been taken on, and its name.

use crate::hire::Hire;
use amp_mesh_profiles::profile::Profile;
use amp_mesh_protocol::{MessageId, Name, Result};
use amp_mesh_workspace::Worktree;
use serde::{Deserialize, Serialize};

use crate::context::Context;

/// What a host answers when it has taken on an agent for us.
#[derive(Serialize, Deserialize)]
pub struct Hired {
    pub name: Name,
    pub branch: Option<String>,
    pub checkout: Option<String>,
    pub warnings: Vec<String>,
    /// The request that the person there must approve first.
    pub approval: Option<MessageId>,
}

impl Hired {
    pub fn existing(context: &Context, name: &Name) -> Result<Self> {
        Ok(Self::working_in(name, Worktree::of(&context.home, name)?.as_ref()))
    }

    /// The worker of that name, if it was hired for this very task by somebody who died before it heard.
    pub fn earlier(context: &Context, name: &Name, task: MessageId) -> Result<Option<Self>> {
        let hire = Hire::load(&context.home, name)?.filter(|hire| hire.task == Some(task));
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

/// The profile and the start of the task's id. With a key, a repeat must arrive at the same name.
pub fn fresh_name(
    context: &Context,
    profile: &Profile,
    task: MessageId,
    keyed: bool,
) -> Result<Name> {
    let stem = format!("{:.40}", profile.name.trim_matches(['-', '_']).to_lowercase());
    let stem = if stem.is_empty() { "worker" } else { &stem };
    let name = |digits| format!("{stem}-{task:.digits$}").parse::<Name>();
    let short = name(6)?;
    if !keyed && context.home.mailbox(&short).path().exists() { name(12) } else { Ok(short) }
}

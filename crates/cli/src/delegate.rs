//! Giving a task to a running agent or to a fresh worker.

use std::path::Path;
use std::time::Duration;

use amp_mesh_crew::Worktree;
use amp_mesh_crew::profile::{Library, Profile};
use amp_mesh_mailbox::Draft;
use amp_mesh_patterns::task::{self, Purpose, Task, Terms};
use amp_mesh_protocol::{
    Address, Error, ErrorCode, MessageId, Name, Priority, Result, did_you_mean,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::arguments::{ReaderArgs, duration, parsed, within};
use crate::context::Context;
use crate::recruit::{Placement, Recruit, Wish};
use crate::{lookup, print, tasks};

/// How long a command with the same key may take between hiring a worker and giving it its task.
const TWIN_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args, Default)]
pub(crate) struct Options {
    /// Fail the task if it has not ended in this time [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub deadline: Option<Duration>,
    /// low, normal, high or urgent
    #[arg(long, default_value = "normal", value_parser = parsed::<Priority>)]
    pub priority: Priority,
    /// Makes a repeat harmless: the same key to the same worker or profile is the same task
    #[arg(long)]
    pub key: Option<String>,

    /// Mean the profile, though an agent has that name. The flags below imply this
    #[arg(long, help_heading = "A fresh worker")]
    pub fresh: bool,
    /// The CLI to run [default: the profile's, else your own]
    #[arg(long, short, value_name = "NAME", help_heading = "A fresh worker")]
    pub provider: Option<String>,
    /// If its program exits, start it again: three attempts in all. The work may be repeated
    #[arg(long, help_heading = "A fresh worker")]
    pub retry: bool,
    #[command(flatten, next_help_heading = "A fresh worker")]
    pub placement: Placement,

    /// A digest of the MCP call that these come from, if they do not come from a command.
    #[arg(skip)]
    pub call: Option<String>,
}

pub(crate) struct Delegation<'a> {
    pub caller: &'a Name,
    pub here: &'a Path,
    /// An agent, a profile's name, or a profile's file.
    pub target: &'a str,
    pub text: String,
    pub purpose: Purpose,
    pub options: Options,
}

/// A task that is durable, and what its caller should know.
pub(crate) struct Given {
    pub task: Task,
    pub warnings: Vec<String>,
    pub approval: Option<MessageId>,
}

enum Worker {
    Running(Name),
    Fresh(Box<Profile>),
}

impl Delegation<'_> {
    pub(crate) async fn give(self, context: &Context) -> Result<Given> {
        let (id, caller) = (self.id(), self.caller);
        if self.options.key.is_some() {
            match context.tasks(caller).get(id).await {
                Err(error) if error.code == ErrorCode::UnknownMessage => {}
                earlier => return earlier.map(Given::earlier),
            }
        }
        let worker = self.worker(context)?;
        let Self { here, text, purpose, options, .. } = self;
        let Options { deadline, priority, provider, retry, placement, call, key, .. } = options;
        let by_tool = call.is_some();
        let order = |name: &Name, worktree: Option<&Worktree>| {
            let branch = worktree.map(|worktree| worktree.branch.clone());
            let deadline = deadline.unwrap_or(context.config.tasks.deadline);
            let checkout = worktree.map(|worktree| worktree.path.display().to_string());
            let terms = Terms { purpose, retry, branch, checkout, call };
            let order = task::order(name.clone().into(), text, terms, deadline);
            order.content.validate().map(|()| Draft { id, priority, ..order })
        };

        let mut mailbox = context.mailbox(caller);
        let (warnings, approval) = match worker {
            Worker::Running(name) => {
                let delay = lookup::delay(context, &name, priority).await;
                mailbox.send(order(&name, Worktree::of(&context.home, &name)?.as_ref())?).await?;
                let stopped = !name.is_me() && !context.home.mailbox(&name).is_running();
                let offline = stopped
                    .then(|| format!("{name} is not running; `amp resume {name}` starts it"));
                (Vec::from_iter(offline.or(delay)), None)
            }
            Worker::Fresh(profile) => {
                let name = fresh_name(context, &profile, id, key.is_some())?;
                let reader = ReaderArgs { provider, ..ReaderArgs::default() };
                let wish = Wish {
                    name,
                    profile: Some(*profile),
                    reader,
                    placement,
                    arguments: Vec::new(),
                };
                let mut recruit = Recruit::plan(context, caller, here, wish).await?;
                recruit.by_tool = by_tool;
                let order = order(&recruit.name, recruit.worktree.as_ref())?;
                let approval = match recruit.hire(context, Some(&order)).await {
                    // A repeat that runs at the same time has got there first.
                    Err(error) if key.is_some() && error.code == ErrorCode::Conflict => {
                        let task = within(TWIN_WITHIN, context.tasks(caller).arrival(id)).await?;
                        return task.map(Given::earlier).ok_or(error);
                    }
                    hired => hired?,
                };
                if let Err(error) = mailbox.send(order).await {
                    let _ = context.broker().remove(&recruit.name).await;
                    return Err(error);
                }
                (recruit.warnings, approval)
            }
        };
        Ok(Given { task: context.tasks(caller).get(id).await?, warnings, approval })
    }

    /// With a key, the id itself makes a repeat harmless, even once its worker is gone.
    fn id(&self) -> MessageId {
        let Some(key) = &self.options.key else { return MessageId::random() };
        let digest = Sha256::digest(json!([self.caller, self.target, key]).to_string());
        MessageId(std::array::from_fn(|index| digest[index]))
    }

    /// An agent wins over a profile of its name, unless it is the caller.
    fn worker(&self, context: &Context) -> Result<Worker> {
        let target = self.target.trim();
        let agent = target.parse().and_then(|address: Address| context.resolve(&address));
        if let Ok(name) = &agent
            && name != self.caller
            && !self.options.wants_fresh()
        {
            return Ok(Worker::Running(name.clone()));
        }
        let library = Library { home: &context.home, here: self.here };
        match (library.find(target), agent) {
            (Err(error), Ok(name)) if error.code == ErrorCode::UnknownAddress => {
                let message = match name == *self.caller {
                    true => format!("\"{name}\" is the caller's own address"),
                    false => format!(
                        "\"{name}\" is a running agent, and those flags are for a fresh worker"
                    ),
                };
                let hint = "name a profile or another agent: see `amp profile ls` and `amp ls`";
                Err(Error::new(ErrorCode::InvalidInput, message).hint(hint))
            }
            (Err(error), Err(no_agent)) if error.code == ErrorCode::UnknownAddress => {
                Err(if target.contains('@') {
                    no_agent
                } else {
                    unknown(context, &library, target)
                })
            }
            (profile, _) => Ok(Worker::Fresh(Box::new(profile?))),
        }
    }
}

impl Options {
    fn wants_fresh(&self) -> bool {
        let Placement { dir, model, worktree, variables, delivery } = &self.placement;
        (self.fresh || self.retry || *worktree || !variables.is_empty())
            || (self.provider.is_some() || dir.is_some() || model.is_some() || delivery.is_some())
    }
}

impl Given {
    pub(crate) fn earlier(task: Task) -> Self {
        Self { task, warnings: Vec::new(), approval: None }
    }

    pub(crate) fn keys(&self) -> Value {
        let mut keys = tasks::keys(&self.task);
        if !self.warnings.is_empty() {
            keys["warnings"] = json!(self.warnings);
        }
        let approval = self.approval.map(|id| json!({"awaits_approval": id}));
        print::merged(keys, approval.unwrap_or_default())
    }
}

fn unknown(context: &Context, library: &Library, target: &str) -> Error {
    let agents = context.directory().agents().into_iter().map(|name| name.to_string());
    let names: Vec<String> = agents.chain(library.all().into_iter().map(|it| it.0)).collect();
    let hint = did_you_mean(target, names.iter().map(String::as_str));
    let hint =
        hint.unwrap_or_else(|| format!("choose from {}", names[..names.len().min(16)].join(", ")));
    Error::new(ErrorCode::UnknownAddress, format!("no agent or profile named {target:?}"))
        .hint(hint)
}

/// The profile and the start of the task's id. With a key, a repeat must arrive at the same name.
fn fresh_name(context: &Context, profile: &Profile, task: MessageId, keyed: bool) -> Result<Name> {
    let stem = format!("{:.40}", profile.name.trim_matches(['-', '_']).to_lowercase());
    let stem = if stem.is_empty() { "worker" } else { &stem };
    let name = |digits| format!("{stem}-{task:.digits$}").parse::<Name>();
    let short = name(6)?;
    if !keyed && context.home.mailbox(&short).path().exists() { name(12) } else { Ok(short) }
}

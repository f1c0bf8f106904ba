//! Giving a task to a running agent, to a fresh worker, or to a team that finds it one.

use std::path::Path;
use std::time::Duration;

use amp_mesh_host::Lifecycle;
use amp_mesh_mailbox::Draft;
use amp_mesh_net::api::HireRequest;
use amp_mesh_profiles::profile::{Library, Profile};
use amp_mesh_protocol::{
    Address, Content, Error, ErrorCode, MessageId, Name, Priority, Result, Source, err,
};
use amp_mesh_tasks::task::{self, Purpose, Task, Terms};
use amp_mesh_team::TeamOrder;
use amp_mesh_workspace::Worktree;
use serde_json::{Value, json};

use crate::planned_agent::PlannedAgent;
use crate::routing::{self, Preferences, Router, Tier, unknown};
use crate::team::{self, TeamClient};
use crate::{
    AgentSpec, Context, Hired, Placement, ReaderOptions, agents, format, fresh_name,
    only_by_profile, presence, remote, tasks, within,
};

/// How long a command with the same key may take between hiring a worker and giving it its task.
const REPEAT_WITHIN: Duration = Duration::from_secs(10);

/// The flags of `amp assign`, which tools, HTTP clients and gateways set too.
#[derive(Default)]
pub struct Options {
    pub deadline: Option<Duration>,
    pub priority: Priority,
    pub key: Option<String>,

    pub fresh: bool,
    pub provider: Option<String>,
    pub tier: Option<Tier>,
    pub retry: bool,
    pub placement: Placement,

    /// The id that the task is to have, unless it has a key. If it exists, it is not given again.
    pub id: Option<MessageId>,
    /// A digest of the MCP call that these come from, if they do not come from a command.
    pub call: Option<String>,
    /// Who has written the text, if the caller is a gateway.
    pub source: Option<Source>,
}

pub struct Delegation<'a> {
    pub caller: &'a Name,
    pub here: &'a Path,
    /// An agent, a role, a profile's name, or a profile's file.
    pub target: &'a str,
    pub text: String,
    pub purpose: Purpose,
    pub options: Options,
}

/// A task that is durable, and what its caller should know.
pub struct Given {
    pub task: Task,
    pub warnings: Vec<String>,
    pub approval: Option<MessageId>,
}

enum Worker {
    Running(Address),
    Fresh(Box<Profile>),
    /// From a profile of that host.
    Abroad {
        profile: Name,
        host: Name,
    },
    /// The team's mailbox, which chooses one.
    Team(Address, TeamOrder),
}

impl Delegation<'_> {
    pub async fn give(self, context: &Context) -> Result<Given> {
        let (id, caller) = (self.id(context).await?, self.caller);
        if self.options.key.is_some() || self.options.id.is_some() {
            match context.tasks(caller).get(id).await {
                Err(error) if error.code == ErrorCode::UnknownMessage => {}
                earlier => return earlier.map(Given::earlier),
            }
        }
        let worker = match self.worker(context).await? {
            Worker::Fresh(profile) if self.options.may_need_another_worker(&profile) => {
                self.by_team(context, *profile).await?
            }
            worker => worker,
        };
        let team_order = if let Worker::Team(_, it) = &worker { Some(it.clone()) } else { None };
        let Self { here, text, purpose, options, .. } = self;
        let wants_fresh = options.wants_fresh();
        let Options {
            deadline, priority, provider, tier, retry, placement, call, key, source, ..
        } = options;
        // Before anybody is hired for it.
        Content::text(text.as_str()).validate()?;
        let (by, is_fresh) = (Address::from(caller.clone()), matches!(worker, Worker::Fresh(_)));
        let hiring = async {
            match worker {
                Worker::Running(address) | Worker::Team(address, _) => {
                    running(context, address, priority).await
                }
                Worker::Abroad { host, .. }
                    if retry
                        || provider.is_some()
                        || tier.is_some()
                        || placement.shapes_the_command() =>
                {
                    Err(only_by_profile(&host))
                }
                Worker::Abroad { profile, host } => {
                    let also = format!("there is no agent named \"{profile}@{host}\", and ");
                    let hire =
                        HireRequest::new(profile.to_string(), caller.clone(), placement.worktree);
                    remote::hire(context, &host, HireRequest { task: Some(id), ..hire })
                        .await
                        .map_err(|error| match error.code {
                            ErrorCode::NotAllowed if !wants_fresh => {
                                Error { message: also + &error.message, ..error }
                            }
                            _ => error,
                        })
                }
                Worker::Fresh(profile) => {
                    let name = fresh_name(context, &profile, id)?;
                    if let Some(hired) = Hired::earlier(context, &name, id, false).await? {
                        return Ok((name.into(), hired));
                    }
                    let (reader, profile) =
                        (ReaderOptions { provider, ..ReaderOptions::default() }, Some(*profile));
                    let spec =
                        AgentSpec { name, profile, reader, placement, arguments: Vec::new() };
                    let mut planned = PlannedAgent::plan(context, &by, here, spec).await?;
                    planned.by_tool = call.is_some();
                    let hired =
                        planned.hire(context, Some(id), planned.needs_approval(context)?).await?;
                    Ok((hired.name.clone().into(), hired))
                }
            }
        };
        let (worker, Hired { name, branch, checkout, warnings, approval }) = match hiring.await {
            // A repeat that runs at the same time has got there first.
            Err(error) if key.is_some() && error.code == ErrorCode::Conflict => {
                let task = within(REPEAT_WITHIN, context.tasks(caller).arrival(id)).await?;
                return task.map(Given::earlier).ok_or(error);
            }
            hired => hired?,
        };
        let meant_for = match &team_order {
            Some(TeamOrder::Role(role)) => Some(role.clone()),
            Some(TeamOrder::Profile(hire_spec)) => {
                Path::new(&hire_spec.profile).file_stem().and_then(|it| it.to_str()?.parse().ok())
            }
            _ => None,
        };
        let terms = Terms { meant_for, purpose, branch, checkout, call, ..Terms::default() };
        let mut order = task::order(
            worker,
            text,
            terms,
            task::Deadline::chosen_or(deadline, context.config.tasks.deadline),
        );
        if let Some(team_order) = team_order {
            order = team_order.attach_to(order);
        }
        let sent = context.mailbox(caller).send(Draft { id, priority, source, ..order }).await;
        if sent.is_err() && is_fresh {
            let _ = agents::remove(context, &name).await;
        }
        Ok(Given { task: context.tasks(caller).get(sent?.0).await?, warnings, approval })
    }

    /// With a key, the id itself makes a repeat harmless, even once its worker is gone.
    async fn id(&self, context: &Context) -> Result<MessageId> {
        let Some(key) = &self.options.key else {
            return Ok(self.options.id.unwrap_or_else(MessageId::random));
        };
        // In a new home, the first broker makes the person's mailbox.
        context.mailbox(self.caller).info().await?;
        // By its key, since every host has a `me`.
        let caller = context.directory().card(self.caller)?.key;
        Ok(MessageId::derived(&(caller, self.target, key)))
    }

    async fn by_team(&self, context: &Context, profile: Profile) -> Result<Worker> {
        let Options { provider, tier, placement, call, .. } = &self.options;
        let has_tier =
            |tier| if tier == Tier::Cheaper { &profile.cheaper } else { &profile.stronger };
        if let Some(tier) = tier.filter(|tier| has_tier(*tier).is_none()) {
            return Err(err!(
                InvalidInput,
                "the profile \"{}\" has no key {}",
                profile.name,
                json!(tier)
            )
            .hint("add it with a model, or leave the tier out"));
        }
        let preferences =
            Preferences { provider: provider.clone(), tier: *tier, placement: placement.clone() };
        let mut router = Router::new(context, self.caller, self.here, preferences);
        router.by_tool = call.is_some();
        let mut hire_spec = router.profile(self.target.trim(), profile).await?;
        hire_spec.retries_launch = self.options.retry;
        let team_client = TeamClient::here(context, self.caller).await?;
        router
            .keep_caller_setup()
            .map(|()| Worker::Team(team_client.address(), TeamOrder::Profile(hire_spec)))
    }

    /// The team on `host`, or else the caller's usual one, if it has this role.
    async fn role(
        &self,
        context: &Context,
        Address { name, host }: &Address,
    ) -> Result<Option<Worker>> {
        if self.options.wants_fresh() {
            return Ok(None);
        }
        let host = host.clone().or_else(|| team::usual_host(context, self.caller));
        let Some(team_client) = TeamClient::existing(context, self.caller, host)? else {
            return Ok(None);
        };
        let is_role = team::role::exists(Some(&team_client), name).await?;
        Ok(is_role.then(|| Worker::Team(team_client.address(), TeamOrder::Role(name.clone()))))
    }

    /// An agent wins over a role or a profile of its name, unless it is the caller.
    async fn worker(&self, context: &Context) -> Result<Worker> {
        let target = self.target.trim();
        if let Ok(address) = target.parse::<Address>()
            && let Some(host) = context.directory().other_host(&address)?
        {
            return Ok(match remote::locate(context, &address).await {
                Ok(agent) if !self.options.wants_fresh() => Worker::Running(agent),
                _ => self
                    .role(context, &address)
                    .await?
                    .unwrap_or(Worker::Abroad { profile: address.name, host }),
            });
        }
        let agent = target.parse().and_then(|address: Address| context.resolve(&address));
        if let Ok(name) = &agent
            && name != self.caller
            && !self.options.wants_fresh()
            && !routing::is_an_outsiders_namesake(context, self.here, name).await?
        {
            return Ok(Worker::Running(name.clone().into()));
        }
        if let Ok(address) = target.parse()
            && let Some(team) = self.role(context, &address).await?
        {
            return Ok(team);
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
        (self.fresh || self.retry || self.provider.is_some() || self.tier.is_some())
            || (self.placement.worktree || self.placement.shapes_the_command())
    }

    /// Whether the task could come to more than one worker. The team then has it, and retries it.
    fn may_need_another_worker(&self, profile: &Profile) -> bool {
        let has_others = profile.stronger.is_some() || profile.fallback.is_some();
        self.retry
            || self.tier.is_some()
            || (has_others && self.provider.is_none() && self.placement.model.is_none())
    }
}

impl Given {
    pub fn earlier(task: Task) -> Self {
        Self { task, warnings: Vec::new(), approval: None }
    }

    pub fn keys(&self) -> Value {
        let mut keys = tasks::keys(&self.task);
        if !self.warnings.is_empty() {
            keys["warnings"] = json!(self.warnings);
        }
        let approval = self.approval.map(|id| json!({"awaits_approval": id}));
        format::merged(keys, approval.unwrap_or_default())
    }
}

/// What a caller should know of an agent that exists already.
async fn running(
    context: &Context,
    address: Address,
    priority: Priority,
) -> Result<(Address, Hired)> {
    let Address { name, host } = address.clone();
    let worktree = Worktree::of(&context.home, &name)?.filter(|_| host.is_none());
    let absence = match (presence::is_away(context, &address).await, &host) {
        (true, Some(host)) => {
            Some(format!("{host} is offline; the task goes there when it is back"))
        }
        // The task of one whose program has exited fails, and says so itself.
        (true, None) if !Lifecycle::is(&context.home, &name, Lifecycle::has_pane) => {
            Some(format!("{name} is not running; `amp resume {name}` starts it"))
        }
        _ => presence::delay(context, &address, priority).await,
    };
    Ok((
        address,
        Hired { warnings: Vec::from_iter(absence), ..Hired::working_in(&name, worktree.as_ref()) },
    ))
}

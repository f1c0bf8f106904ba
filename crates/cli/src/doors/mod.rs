//! The bus as a door sees it, made of what the commands use.

pub(crate) mod environment;

use std::path::PathBuf;
use std::sync::Arc;

use amp_mesh_actions::context::Context;
use amp_mesh_actions::delegate::{Delegation, Options};
use amp_mesh_actions::team::topic;
use amp_mesh_actions::wish::Placement;
use amp_mesh_actions::{listing, lookup, remote, tasks};
use amp_mesh_crew::{Checkout, Worktree};
use amp_mesh_gateway::{Bus, Order, views};
use amp_mesh_host::{Home, Settings};
use amp_mesh_mailbox::{Draft, Message};
use amp_mesh_patterns::task::{Purpose, Task};
use amp_mesh_protocol::{Address, MessageId, Name, Result};
use amp_mesh_sidecar::agent::Agent;
use async_trait::async_trait;
use axum::body::Bytes;
use axum::extract::Request;
use axum::response::Response;

use crate::mcp;

pub(crate) struct Switchboard {
    home: Home,
    settings: Settings,
    mcp_calls: mcp::Tracking,
}

impl Switchboard {
    pub(crate) fn of(home: &Home) -> Arc<dyn Bus> {
        Arc::new(Self {
            home: home.clone(),
            settings: Settings::new(home),
            mcp_calls: mcp::Tracking::default(),
        })
    }

    fn context(&self) -> Context {
        Context { home: self.home.clone(), config: (*self.settings.current()).clone() }
    }
}

#[async_trait]
impl Bus for Switchboard {
    fn home(&self) -> &Home {
        &self.home
    }

    async fn agents(&self) -> Vec<views::Agent> {
        let view = |listing::Listing {
                        address,
                        state,
                        rule,
                        pending,
                        provider,
                        branch,
                        parent,
                        stale,
                        ..
                    }| {
            views::Agent { address, state, rule, pending, provider, branch, parent, stale }
        };
        listing::list(&self.context()).await.into_iter().map(view).collect()
    }

    async fn on_branch(&self, repository: &str, branch: &str) -> Vec<Name> {
        let (context, mut found) = (self.context(), Vec::new());
        for card in context.directory().cards().filter(|card| card.is_agent() && !card.raw) {
            let Ok(agent) = Agent::load(&self.home, &card.name) else { continue };
            let Some(dir) = agent.directory() else { continue };
            if Checkout::is_on(&dir, repository, branch).await {
                let is_a_visitor = !matches!(Worktree::of(&self.home, &card.name), Ok(Some(_)));
                let is_away = agent.live_binding().is_none();
                found.push((is_a_visitor, is_away, card.name));
            }
        }
        found.sort();
        found.into_iter().map(|(.., name)| name).collect()
    }

    async fn locate(&self, address: &Address) -> Result<Address> {
        remote::locate(&self.context(), address).await
    }

    async fn message(&self, id: &str) -> Result<Message> {
        let (context, person) = (self.context(), Name::me());
        lookup::read(&context, &person, lookup::find(&context, &person, id).await?).await
    }

    async fn publish(&self, caller: &Name, name: &str, draft: Draft) -> Result<MessageId> {
        Ok(topic::publish(&self.context(), caller, &topic::parse(name)?, draft).await?.id)
    }

    async fn assign(&self, caller: &Name, order: Order) -> Result<Task> {
        let Order { to, text, key, priority, deadline, worktree, dir, source } = order;
        let placement = Placement { worktree, ..Placement::default() };
        let options = Options { key, priority, deadline, placement, source, ..Options::default() };
        let delegation =
            Delegation { caller, here: &dir, target: &to, text, purpose: Purpose::Assign, options };
        Ok(delegation.give(&self.context()).await?.task)
    }

    async fn tasks(&self, only_open: bool) -> Result<Vec<Task>> {
        tasks::all(&self.context(), only_open).await
    }

    async fn task(&self, asker: &Name, id: &str) -> Result<(Name, Task)> {
        tasks::find(&self.context(), asker, id).await
    }

    async fn cancel(&self, asker: &Name, id: &str) -> Result<Task> {
        tasks::cancel(&self.context(), asker, id).await
    }

    async fn mcp(&self, caller: Name, dir: PathBuf, request: Request<Bytes>) -> Response {
        mcp::answer_http(self.home.clone(), caller, dir, &self.mcp_calls, request).await
    }
}

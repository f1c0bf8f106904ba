//! What a door needs that no single mailbox can do. The `amp` binary supplies it.

use std::path::PathBuf;
use std::time::Duration;

use amp_mesh_host::Home;
use amp_mesh_mailbox::{Draft, Message};
use amp_mesh_patterns::task::Task;
use amp_mesh_protocol::{Address, MessageId, Name, Priority, Result, Source};
use async_trait::async_trait;
use axum::body::Bytes;
use axum::extract::Request;
use axum::response::Response;

use crate::views::Agent;

pub struct Order {
    /// An agent, a role, or a profile's name.
    pub to: String,
    pub text: String,
    /// Makes a repeat harmless.
    pub key: Option<String>,
    pub priority: Priority,
    pub deadline: Option<Duration>,
    pub worktree: bool,
    /// Where profiles are looked for, and where a fresh worker works.
    pub dir: PathBuf,
    pub source: Option<Source>,
}

#[async_trait]
pub trait Bus: Send + Sync + 'static {
    fn home(&self) -> &Home;

    async fn agents(&self) -> Vec<Agent>;

    /// The local agents that have `branch` of `repository` checked out, the likeliest owner first.
    async fn on_branch(&self, repository: &str, branch: &str) -> Vec<Name>;

    /// The address that mail for `address` should bear, if anybody has it.
    async fn locate(&self, address: &Address) -> Result<Address>;

    /// From whichever mailbox has it.
    async fn message(&self, id: &str) -> Result<Message>;

    async fn publish(&self, caller: &Name, topic: &str, draft: Draft) -> Result<MessageId>;

    async fn assign(&self, caller: &Name, order: Order) -> Result<Task>;

    async fn tasks(&self, only_open: bool) -> Result<Vec<Task>>;

    /// As its caller has it, and that caller.
    async fn task(&self, asker: &Name, id: &str) -> Result<(Name, Task)>;

    async fn cancel(&self, asker: &Name, id: &str) -> Result<Task>;

    /// Answers one request of MCP's streamable HTTP.
    async fn mcp(&self, caller: Name, dir: PathBuf, request: Request<Bytes>) -> Response;
}

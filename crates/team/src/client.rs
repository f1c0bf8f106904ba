//! The client through which a process makes requests to a team, in the name of one mailbox.

use std::time::Duration;

use amp_mesh_host::Home;
use amp_mesh_mailbox::{Client, Draft};
use amp_mesh_protocol::{Address, Content, Kind, MessageId, Name, Party, Project, Result};
use serde::de::DeserializeOwned;

use crate::mark::{Mark, NAME, Query, Request};
use crate::rules::Call;
use crate::schedule::Change;
use crate::{answer, project};

pub struct Team {
    pub home: Home,
    pub asker: Party,
    /// The team's host, or `None` for this host.
    pub host: Option<Name>,
    pub project: Option<Project>,
}

impl Team {
    /// A request expires after this time, so that it is not carried out when nobody waits for it.
    pub const ANSWERS_WITHIN: Duration = answer::DUE_WITHIN;

    pub fn address(&self) -> Address {
        Address { name: Name::team(), host: self.host.clone() }
    }

    fn mailbox(&self) -> Client {
        Client::new(&self.home, &self.asker.address.name)
    }

    /// A request that has no text of its own.
    pub fn blank(&self) -> Draft {
        self.with_text("A request to the team.".into())
    }

    pub fn with_text(&self, text: String) -> Draft {
        let content = Content { kind: Kind::housekeeping(), ..Content::text(text) };
        Draft { ttl: Some(Self::ANSWERS_WITHIN), ..Draft::new(self.address(), content) }
    }

    /// Returns once the request is durable here.
    pub async fn send(&self, request: Request, draft: Draft) -> Result<MessageId> {
        // A schedule gives tasks in its owner's place, so its runs go on with the owner's chain.
        let gives_tasks = matches!(request, Request::Schedule(Change::Add(_)));
        let draft =
            project::mark(Draft { starts_chain: gives_tasks, ..draft }, self.project.as_ref());
        Ok(self.mailbox().send(Mark::Request(request).put_on(draft)).await?.0)
    }

    /// Waits for the answer. Like [`ask`](Self::ask), this has no timeout, so the caller sets one.
    pub async fn answer<T: DeserializeOwned>(&self, request: MessageId) -> Result<T> {
        self.mailbox().pattern(NAME, &Call::Answer(request), true).await
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        match request {
            Request::Query(query) if self.host.is_none() => self.look_up(query).await,
            request => self.answer(self.send(request, self.blank()).await?).await,
        }
    }

    async fn look_up<T: DeserializeOwned>(&self, query: Query) -> Result<T> {
        let call = Call::Query(self.asker.clone(), query);
        Client::new(&self.home, &Name::team()).pattern(NAME, &call, false).await
    }
}

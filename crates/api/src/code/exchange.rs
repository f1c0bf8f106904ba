//! Sends commits to another host and fetches them from there.
//!
//! The files travel as the attachments of a message that nobody reads, and calls between the hosts
//! say what to do with them. `replica.rs` is the other end.

use std::path::{Path, PathBuf};
use std::time::Duration;

use amp_mesh_host::{Home, Roster, files};
use amp_mesh_mailbox::{Draft, Goal, attachments};
use amp_mesh_net::api::{Call, SentCode};
use amp_mesh_profiles::project::Settings;
use amp_mesh_protocol::{
    Address, Attachment, Commit, Content, ErrorCode, HostId, IoContext, Kind, MessageId, Name,
    Priority, Result, Status, Timestamp, err,
};
use amp_mesh_tasks::task::{Start, Work};
use amp_mesh_workspace::{Included, Replica, Repository};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::replica::{Inventory, Packed, Request};
use crate::{Context, Placement, remote, within};

/// Only files with such a name are read or deleted at another host's word.
const FILE_PREFIX: &str = "amp-code-";

/// Time for the largest bundle on a slow line.
const ARRIVES_WITHIN: Duration = Duration::from_secs(30 * 60);

/// While files are on their way, the other host is asked this often whether it is still there.
const PING_EVERY: Duration = Duration::from_secs(10);

/// Another host, with regard to one repository of ours.
pub struct Peer<'a> {
    context: &'a Context,
    host: &'a Name,
    id: HostId,
    repository: Repository,
}

impl<'a> Peer<'a> {
    pub fn new(context: &'a Context, host: &'a Name, repository: Repository) -> Result<Self> {
        let roster = Roster::load(&context.home)?
            .ok_or_else(|| err!(UnknownAddress, "no host named \"{host}\""))?;
        Ok(Self { context, host, id: roster.host(host)?.id, repository })
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let call = Call::Code { repository: self.repository.key()?, request: json!(request) };
        remote::call(self.context, self.host, call).await.map_err(|error| match error.code {
            ErrorCode::Unsupported => {
                err!(NotAllowed, "the amp on {} cannot be sent code", self.host).hint("upgrade it")
            }
            _ => error,
        })
    }

    /// Fails with `NotAllowed` unless that host takes code from this one.
    pub async fn require_right(&self) -> Result<()> {
        self.call::<Inventory>(Request::Inventory).await.map(drop)
    }

    /// Whether its agent `name` works in our repository. A host that was never sent that is not asked.
    pub async fn has_agent(&self, name: &Name) -> Result<bool> {
        if !self.repository.was_sent_to(self.id) {
            return Ok(false);
        }
        match self.call::<Inventory>(Request::Inventory).await {
            Err(error) if error.code == ErrorCode::NotAllowed => Ok(false),
            inventory => Ok(inventory?.agents.contains(name)),
        }
    }

    /// Sends what that host lacks of `start`, and returns the start as it is known there.
    pub async fn send(&self, start: &Start) -> Result<Start> {
        let (repository, home) = (&self.repository, &self.context.home);
        let _turn = repository.take_sending_turn(self.id).await?;
        let Inventory { tips, .. } = self.call(Request::Inventory).await?;
        let (first, others) = start.commits.split_first().unwrap_or((&start.since, &[]));
        let commit = repository.merge(first, others).await?.commit;

        let (mut outgoing, mut ignored) = (Outgoing::new(home)?, None);
        let setup = match Replica::around(home, repository) {
            // What a third host has sent us is passed on without its files, which may be secret.
            Some(replica) => replica.provisions()?.setup,
            None => {
                let settings = Settings::around(home, &repository.path.join(&start.inside))?;
                if settings.sends_ignored_to(self.host)? {
                    let file = outgoing.path("tar");
                    Included::of(&repository.path).await?.archive(&file)?;
                    ignored = Some(outgoing.attach(&file)?);
                }
                settings.setup(repository)?
            }
        };
        let bundle = outgoing.bundle(repository, &commit, &tips).await.map_err(|error| {
            error.hint("take large files out of the history, or work in a clone on that host; see docs/code.md")
        })?;
        if let Some(id) = outgoing.send(self.context, self.host).await? {
            let mut mailbox = self.context.mailbox(&Name::me());
            let status = self.while_present(mailbox.await_one(id, Goal::Stored)).await;
            if !matches!(status, Ok(Status::Stored | Status::Delivered(_))) {
                let _ = mailbox.withdraw(id).await;
                return Err(status
                    .err()
                    .unwrap_or_else(|| err!(Other, "{} did not take the code", self.host)));
            }
        }
        let user = repository.user().await;
        self.call::<()>(Request::Store { commit: commit.clone(), bundle, ignored, setup, user })
            .await?;
        let since = repository.fork_point(&start.since, &commit).await?.unwrap_or(commit);
        Ok(Start {
            repository: repository.key()?.to_string(),
            since,
            found_in: None,
            ..start.clone()
        })
    }

    /// Brings the work of its agent `worker` here, onto a branch if it has changed anything.
    pub async fn fetch(&self, worker: &Name, task: Option<MessageId>, work: Work) -> Result<Work> {
        let Packed { work, bundle } =
            self.call(Request::Pack { worker: worker.clone(), task, work }).await?;
        let Some(commit) = work.commit.clone() else { return Ok(Work::default()) };
        if let Some((message, file)) = &bundle {
            let mut mailbox = self.context.mailbox(&Name::me());
            let arrival = async {
                let mut change = 0;
                while mailbox.summary(*message).await.is_err() {
                    change = mailbox.await_change(change).await?;
                }
                Ok(())
            };
            self.while_present(arrival).await?;
            if let Some(file) = Incoming::of(&self.context.home, Some(file.clone()))? {
                self.repository.unbundle(&file.0, &commit).await?;
            }
        }
        let mut branch = None;
        if work.is_a_change() {
            branch = Some(self.repository.keep(&commit, &format!("{worker}-{}", self.host)).await?);
        }
        // Without this the other host only keeps its branch, and later sends some commits again.
        let _ = self.call::<()>(Request::Received { commit, bundle: bundle.map(|it| it.1) }).await;
        let address = Address { name: worker.clone(), host: Some(self.host.clone()) };
        let done_by = Some((address, work.done_by.map(|it| it.1).unwrap_or_default()));
        let repository = Some(self.repository.path.display().to_string());
        Ok(Work { branch, checkout: None, repository, done_by, ..work })
    }

    /// Waits for a transfer, unless the host goes away.
    async fn while_present<T>(&self, transfer: impl Future<Output = Result<T>>) -> Result<T> {
        let absence = async {
            loop {
                tokio::time::sleep(PING_EVERY).await;
                remote::call::<String>(self.context, self.host, Call::Ping).await?;
            }
        };
        let waiting = async {
            tokio::select! {
                outcome = transfer => outcome,
                absent = absence => absent,
            }
        };
        within(ARRIVES_WITHIN, waiting).await?.ok_or_else(|| {
            err!(TimedOut, "the code took too long on its way between here and {}", self.host)
                .hint("`amp mesh ls` shows the route")
        })
    }
}

/// Sends the code for a standing agent that `host` is to start in a worktree. `None` if it gets none,
/// and so works in a repository that its profile names there.
pub async fn for_standing_worker(
    context: &Context,
    host: &Name,
    here: &Path,
    placement: &Placement,
) -> Result<Option<SentCode>> {
    let base = placement.base.as_deref();
    let start = if placement.wants_worktree() { super::start(here, base).await? } else { None };
    let Some(start) = start else { return Ok(None) };
    let peer = Peer::new(context, host, Repository::at(&start.repository))?;
    match peer.require_right().await {
        Err(error) if error.code == ErrorCode::NotAllowed && base.is_none() => Ok(None),
        Err(error) => Err(error),
        Ok(()) => sent_code(&peer.send(&start).await?).map(Some),
    }
}

/// What a host is told that is to hire a worker for a start which it has been sent.
pub fn sent_code(start: &Start) -> Result<SentCode> {
    let base = start.commits.first().unwrap_or(&start.since).clone();
    Ok(SentCode { repository: start.repository.parse()?, inside: start.inside.clone(), base })
}

/// Files for another host. They are deleted when this is dropped, since they may be large or secret.
pub(super) struct Outgoing<'a> {
    home: &'a Home,
    folder: tempfile::TempDir,
    id: MessageId,
    attached: Vec<Attachment>,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(home: &'a Home) -> Result<Self> {
        files::make_private_dir(&home.attachments())?;
        let folder =
            tempfile::tempdir_in(home.attachments()).cannot("write to", &home.attachments())?;
        Ok(Self { home, folder, id: MessageId::random(), attached: Vec::new() })
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.folder.path().join(format!("{FILE_PREFIX}{}.{extension}", self.id))
    }

    fn attach(&mut self, file: &Path) -> Result<Attachment> {
        let attachment = attachments::add(self.home, file, Timestamp::now() + ARRIVES_WITHIN)?;
        self.attached.push(attachment.clone());
        Ok(attachment)
    }

    /// `None` if whoever has the commits `theirs` has `commit`.
    pub(super) async fn bundle(
        &mut self,
        repository: &Repository,
        commit: &Commit,
        theirs: &[Commit],
    ) -> Result<Option<Attachment>> {
        let file = self.path("bundle");
        repository.bundle(commit, theirs, &file).await?.then(|| self.attach(&file)).transpose()
    }

    /// Returns the id of the message, or `None` if there is no file.
    pub(super) async fn send(&self, context: &Context, host: &Name) -> Result<Option<MessageId>> {
        if self.attached.is_empty() {
            return Ok(None);
        }
        let bytes: u64 = self.attached.iter().map(|it| it.size).sum();
        let text = Content::text(format!("Code for {host}: {bytes} bytes."));
        let content =
            Content { kind: Kind::housekeeping(), attachments: self.attached.clone(), ..text };
        let to = Address { name: Name::me(), host: Some(host.clone()) };
        // A low priority lets the person's own mail pass a large file.
        let draft = Draft {
            id: self.id,
            priority: Priority::Low,
            ttl: Some(ARRIVES_WITHIN),
            ..Draft::new(to, content)
        };
        context
            .mailbox(&Name::me())
            .send(amp_mesh_team::only_for_files(draft))
            .await
            .map(|it| Some(it.0))
    }

    /// Keeps the files for a message that is still on its way.
    pub(super) fn leave(mut self) {
        self.attached.clear();
    }
}

impl Drop for Outgoing<'_> {
    fn drop(&mut self) {
        self.attached.iter().for_each(|it| drop(Incoming(attachments::path(self.home, it))));
    }
}

/// An attached file that is deleted when this is dropped.
pub(super) struct Incoming(pub PathBuf);

impl Incoming {
    pub(super) fn of(home: &Home, file: Option<Attachment>) -> Result<Option<Self>> {
        let Some(file) = file else { return Ok(None) };
        file.validate()?;
        if !file.name.starts_with(FILE_PREFIX) {
            return Err(err!(NotAllowed, "that attachment has no code"));
        }
        Ok(Some(Self(attachments::path(home, &file))))
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
        let _ = self.0.parent().map(std::fs::remove_dir);
    }
}

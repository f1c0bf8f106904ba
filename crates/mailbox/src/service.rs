//! Answers the frames that arrive at a mailbox's socket.

use std::sync::Arc;

use amp_mesh_link::{Frame, response};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{MessageId, Post, Result, Status};
use serde::Serialize;

use crate::api::Request;
use crate::host::Directory;
use crate::store::{Outcome, Transaction};
use crate::writer::closing;
use crate::{Goal, Info, Mailbox, Outlet};

pub(crate) async fn answer(
    mailbox: Mailbox,
    outlet: Arc<impl Outlet>,
    frame: Frame,
) -> Result<Frame> {
    match frame.kind {
        FrameKind::POST => receive(&mailbox, decode(&frame.payload)?).await,
        FrameKind::REQUEST => respond(&mailbox, &*outlet, frame.parse_json()?).await,
        _ => Err(frame.unexpected()),
    }
}

async fn receive(mailbox: &Mailbox, post: Post) -> Result<Frame> {
    let admit = |sender: &_| Directory(mailbox.home()).confirm(sender).map(drop);
    let post = post.verify(mailbox.party().key, admit).inspect_err(|error| {
        tracing::warn!(%error, "refused a post");
    })?;
    mailbox.desk().tell(|courier| courier.on_heard_from(&post.manifest.from));
    let quota = mailbox.quota();
    let receipt = mailbox.transact(move |store| store.receive(&post, quota)).await?;
    Ok(Frame::postcard(FrameKind::RECEIPT, &receipt))
}

async fn respond(mailbox: &Mailbox, outlet: &impl Outlet, request: Request) -> Result<Frame> {
    match request {
        Request::Info => response(Info::of_this_process()),
        Request::Send { drafts } => response(mailbox.send(drafts).await?),
        Request::Await { ids, goal } => response(reach(mailbox, ids, goal).await?),
        Request::AwaitChange { since } => {
            let mut pulse = mailbox.pulse();
            let pulse = pulse.wait_for(|pulse| pulse.last_change > since).await;
            response(pulse.map_err(|_| closing())?.last_change)
        }
        Request::AwaitMail => {
            response(until(mailbox, |it| Ok((it.counts().pending > 0).then_some(()))).await?)
        }
        Request::FailPending => response(fail_pending(mailbox).await?),
        Request::Presence { until, with_screen } => {
            response(outlet.presence(until, with_screen).await?)
        }
        Request::Pattern { name, request } => {
            let asked = Arc::new((name, request));
            response(until(mailbox, move |store| store.ask_pattern(&asked.0, &asked.1)).await?)
        }
        Request::Withdraw { id } => ask(mailbox, move |store| store.withdraw(id)).await,
        Request::Find { prefix } => ask(mailbox, move |store| store.find(&prefix)).await,
        Request::Summary { id } => ask(mailbox, move |store| store.summary(id)).await,
        Request::Read { id } => ask(mailbox, move |store| store.read(id)).await,
        Request::Fetched { id } => ask(mailbox, move |store| store.fetched(id)).await,
        Request::Counts => ask(mailbox, |store| Ok(store.counts())).await,
        Request::Position { id } => ask(mailbox, move |store| store.position(id)).await,
        Request::Inbox { after, limit } => ask(mailbox, move |it| it.inbox(after, limit)).await,
        Request::History { after } => ask(mailbox, move |store| store.history(after)).await,
        Request::Search { text, after } => ask(mailbox, move |it| it.search(&text, after)).await,
        Request::Changes { since } => ask(mailbox, move |store| store.changes(since)).await,
    }
}

async fn ask<T: Serialize + Send + 'static>(
    mailbox: &Mailbox,
    work: impl FnOnce(&mut Transaction) -> Outcome<T> + Send + 'static,
) -> Result<Frame> {
    response(mailbox.transact(work).await?)
}

/// Waits until the first of `ids` meets `goal`, and returns the statuses of the leading ones that
/// have.
async fn reach(mailbox: &Mailbox, ids: Vec<MessageId>, goal: Goal) -> Result<Vec<Status>> {
    let ids: Arc<[MessageId]> = ids.into();
    until(mailbox, move |store| {
        Ok(Some(store.reached(&ids, goal)?).filter(|met| !met.is_empty() || ids.is_empty()))
    })
    .await
}

/// Fails all waiting mail, and returns once its senders have heard.
async fn fail_pending(mailbox: &Mailbox) -> Result<()> {
    until(mailbox, |store| Ok((!store.fail_pending()? && !store.has_errands()?).then_some(())))
        .await
}

/// Does `work` after each commit, until it has a result.
async fn until<T: Send + 'static>(
    mailbox: &Mailbox,
    work: impl FnOnce(&mut Transaction) -> Outcome<Option<T>> + Clone + Send + 'static,
) -> Result<T> {
    let mut pulse = mailbox.pulse();
    loop {
        pulse.mark_unchanged();
        if let Some(result) = mailbox.transact(work.clone()).await? {
            return Ok(result);
        }
        pulse.changed().await.map_err(|_| closing())?;
    }
}

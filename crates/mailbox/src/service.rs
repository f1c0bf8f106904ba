//! Answers the frames that arrive at a mailbox's socket.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use amp_mesh_link::{Frame, response};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{
    Attachment, Error, ErrorCode, HostId, MessageId, Opened, Post, Receipt, Result, Signed, Status,
    Timestamp, VerifiedPost,
};
use serde::Serialize;

use crate::api::Request;
use crate::beacon::Sign;
use crate::brakes::Brake;
use crate::host::{Card, Directory, Roster};
use crate::store::{Outcome, Transaction};
use crate::writer::closing;
use crate::{
    Carrier, Counts, Forward, Goal, Info, Mailbox, Message, Outlet, Passage, Presence, Pulse,
    Standing, Transit, attachments, postman,
};

pub(crate) async fn answer(
    mailbox: Mailbox,
    outlet: Arc<impl Outlet>,
    carrier: Arc<dyn Carrier>,
    frame: Frame,
) -> Result<Frame> {
    match frame.kind {
        FrameKind::POST => receive(&mailbox, decode(&frame.payload)?).await,
        FrameKind::REQUEST => respond(&mailbox, &*outlet, &*carrier, frame.parse_json()?).await,
        FrameKind::FORWARD => match Forward::of(&frame)? {
            inner @ Forward { from: Some(host), .. } => {
                answer_host(&mailbox, host, inner.into_frame()).await
            }
            _ => Err(frame.unexpected()),
        },
        _ => Err(frame.unexpected()),
    }
}

pub(crate) async fn answer_host(mailbox: &Mailbox, host: HostId, frame: Frame) -> Result<Frame> {
    match frame.kind {
        FrameKind::POST => receive(mailbox, decode(&frame.payload)?).await,
        FrameKind::RECEIPT => response(take_late_receipt(mailbox, &frame).await?),
        FrameKind::CHUNK => {
            let (home, chunk) = (mailbox.home().clone(), decode(&frame.payload)?);
            let adding =
                tokio::task::spawn_blocking(move || attachments::add_part(&home, host, &chunk));
            response(adding.await.map_err(|_| closing())??)
        }
        _ => Err(frame.unexpected()),
    }
}

/// The answer to a post that was parked.
async fn take_late_receipt(mailbox: &Mailbox, frame: &Frame) -> Result<()> {
    let signer = decode::<Signed<Receipt>>(&frame.payload)?.unverified()?.recipient;
    let roster = Roster::load(mailbox.home())?;
    let Some((_, card)) = roster.as_ref().and_then(|it| it.holder_of(signer)) else {
        return Ok(());
    };
    let receipt = postman::receipt_in(frame, card, mailbox.party())?;
    let receipt = mailbox.transact(move |it| it.apply_receipt(&receipt).map(|()| receipt)).await?;
    mailbox.desk().tell(|courier| courier.on_late_receipt(&card.party(), &receipt, Instant::now()));
    Ok(())
}

/// Names the sender as we know it, and puts the times by our clock. A message whose files have not
/// arrived is left for a later post.
fn localise(post: &mut VerifiedPost, sender: &Card, mailbox: &Mailbox) -> Result<()> {
    let (home, roster) =
        (mailbox.home(), sender.host.as_ref().map(|_| Roster::load(mailbox.home())));
    let roster = roster.transpose()?.flatten();
    let host = roster.as_ref().and_then(|it| Some(it.holder_of(sender.key)?.0));
    if let (Some(name), None) = (&sender.host, host) {
        return Err(Error::new(
            ErrorCode::UnknownAddress,
            format!("{name} has just left the mesh"),
        ));
    }
    let skew = host.map_or(0, |host| host.skew);
    post.host = host.map(|host| host.id);
    post.manifest.from = sender.party();
    for Opened { envelope, .. } in &mut post.envelopes {
        envelope.from.address.host.clone_from(&sender.host);
        envelope.to.clone_from(mailbox.party());
        envelope.sent_at = envelope.sent_at.shifted(-skew);
        envelope.expires_at = envelope.expires_at.shifted(-skew);
    }
    if sender.host.is_some() && post.manifest.withdrawn.is_empty() {
        let is_missing =
            |file: &Attachment| file.validate().is_ok() && !attachments::path(home, file).exists();
        post.envelopes.retain(|it| !it.envelope.content.attachments.iter().any(is_missing));
    }
    Ok(())
}

async fn receive(mailbox: &Mailbox, post: Post) -> Result<Frame> {
    let verify = || {
        let sender = Directory(mailbox.home()).recognise(&post.manifest.unverified()?.from)?;
        let mut post = post.verify(mailbox.party().key, |_| sender.verifier())?;
        localise(&mut post, &sender, mailbox).map(|()| post)
    };
    let post = verify().inspect_err(|error| tracing::warn!(%error, "refused a post"))?;
    mailbox.desk().tell(|courier| courier.on_heard_from(&post.manifest.from));
    if post.envelopes.iter().any(|it| !it.envelope.quiet)
        && mailbox.pulse().borrow().standstill.is_none()
    {
        mailbox.beacon().knock.send_replace(());
    }
    let quota = mailbox.quota();
    let receiving = move |store: &mut Transaction| {
        let last = post.envelopes.last().filter(|_| post.manifest.from.address.host.is_some());
        let is_known = last.map(|it| store.has(it.envelope.id)).transpose()? == Some(true);
        Ok((store.receive(&post, quota)?, is_known && post.manifest.withdrawn.is_empty()))
    };
    let (receipt, is_repeat) = mailbox.transact(receiving).await?;
    mailbox.desk().repeats.fetch_add(is_repeat.into(), Ordering::Relaxed);
    Ok(Frame::postcard(FrameKind::RECEIPT, &receipt))
}

async fn respond(
    mailbox: &Mailbox,
    outlet: &impl Outlet,
    carrier: &dyn Carrier,
    request: Request,
) -> Result<Frame> {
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
            let has_mail = |it: &Transaction| it.counts().pending > 0 && it.standstill().is_none();
            response(until(mailbox, move |store| Ok(has_mail(store).then_some(()))).await?)
        }
        Request::FailPending => response(fail_pending(mailbox).await?),
        Request::Presence { until, with_screen } => {
            response(with_brakes(mailbox, outlet.presence(until, with_screen).await?))
        }
        Request::Standing { known } => response(standing(mailbox, known).await?),
        Request::Screen { known } => response(mailbox.beacon().screen(known).await?),
        Request::Passage { id } => {
            let (passage, lanes, sent_at) = mailbox.transact(move |it| it.passage(id)).await?;
            let end =
                if passage.status.is_settled() { passage.updated_at } else { Timestamp::now() };
            response(Passage { holdups: mailbox.holdups().during(&lanes, sent_at, end), ..passage })
        }
        Request::Brakes { adjustments } => {
            ask(mailbox, move |store| {
                adjustments.into_iter().try_for_each(|it| store.adjust_brakes(it))?;
                Ok(store.braking())
            })
            .await
        }
        Request::Pattern { name, request } => {
            let asked = Arc::new((name, request));
            response(until(mailbox, move |store| store.ask_pattern(&asked.0, &asked.1)).await?)
        }
        Request::Dropped => {
            let (mut dropped, repeats) = (carrier.dropped(), &mailbox.desk().repeats);
            dropped.insert("repeated".into(), repeats.load(Ordering::Relaxed));
            dropped.retain(|_, count| *count > 0);
            response(dropped)
        }
        Request::MeshChanged { reachable } => {
            carrier.refresh();
            mailbox.desk().tell(|courier| courier.on_new_route(&reachable));
            response(mailbox.follow_roster().await?)
        }
        Request::Transit { id } => {
            let Message { summary, content, .. } = mailbox.transact(move |it| it.read(id)).await?;
            let sent = |file| mailbox.desk().freight.progress(summary.to.key, file);
            let attached_bytes = content.attachments.iter().filter_map(sent).sum();
            let parked = mailbox.desk().courier().is_parked(&summary.to);
            response(Transit { attached_bytes, parked })
        }
        Request::LastDeadline => ask(mailbox, |store| store.last_deadline()).await,
        Request::Withdraw { id } => ask(mailbox, move |store| store.withdraw(id)).await,
        Request::Find { prefix } => ask(mailbox, move |store| store.find(&prefix)).await,
        Request::Summary { id } => ask(mailbox, move |store| store.summary(id)).await,
        Request::Read { id } => ask(mailbox, move |store| store.read(id)).await,
        Request::Fetched { id } => ask(mailbox, move |store| store.fetched(id)).await,
        Request::Counts => ask(mailbox, |store| Ok(store.counts())).await,
        Request::Position { id } => ask(mailbox, move |store| store.position(id)).await,
        Request::Inbox { after, limit, unheld } => {
            ask(mailbox, move |it| it.inbox(after, limit, unheld)).await
        }
        Request::History { after } => ask(mailbox, move |store| store.history(after)).await,
        Request::Search { text, after } => ask(mailbox, move |it| it.search(&text, after)).await,
        Request::Changes { since } => ask(mailbox, move |store| store.changes(since)).await,
    }
}

/// Adds what the mailbox knows to what its outlet sees.
fn with_brakes(mailbox: &Mailbox, mut presence: Presence) -> Presence {
    let Pulse { counts, standstill, .. } = *mailbox.pulse().borrow();
    presence.load = presence.load.max(counts.pending);
    presence.brake = standstill.or((counts.chained > 0).then_some(Brake::Chain));
    if let Some(brake) = presence.brake {
        presence.rule = format!("{}; it {}", presence.rule, brake.phrase());
        presence.advice = brake.remedy(mailbox.name());
    }
    presence
}

/// Waits until it differs from the `known` one.
async fn standing(mailbox: &Mailbox, known: Option<Standing>) -> Result<Standing> {
    let _seat = mailbox.beacon().seat(|audience| &mut audience.followers);
    let (mut pulse, mut sign) = (mailbox.pulse(), mailbox.beacon().sign.subscribe());
    // A store that has not been opened yet counts nothing, and one that cannot be says why.
    if known.is_none() {
        mailbox.transact(|_| Ok(())).await?;
    }
    loop {
        let Counts { pending, resting, chained, queued, throttled, asking, .. } =
            pulse.borrow_and_update().counts;
        let Sign { presence, since, provider, task } = sign.borrow_and_update().clone();
        let now = presence.map(|presence| Standing {
            provider,
            task,
            pending,
            resting,
            chained,
            queued,
            throttled,
            asking,
            ..Standing::of(with_brakes(mailbox, presence), since)
        });
        if let Some(news) = now.filter(|now| Some(now) != known.as_ref()) {
            return Ok(news);
        }
        tokio::select! {
            changed = pulse.changed() => changed.map_err(|_| closing())?,
            Ok(()) = sign.changed() => {}
        }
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

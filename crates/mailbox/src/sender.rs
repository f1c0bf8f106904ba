//! Carries out the [`RetrySchedule`]'s trips over sockets.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;
use std::time::Instant;

use amp_mesh_host::Directory;
use amp_mesh_link::{Frame, Link, within};
use amp_mesh_protocol::{Attachment, ErrorCode, FrameKind, Party, PublicKey, Result, Timestamp};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::connection::ANSWER_WITHIN;
use crate::receiving::receipt_in;
use crate::retry_schedule::{RetrySchedule, Return, Trip};
use crate::service::Service;
use crate::store::Parked;
use crate::{Lane, Mailbox, locked, transfer};

/// The most links kept open between trips. At the limit, one is closed for each new one.
const IDLE_LINKS: usize = 64;

/// What the sender shares with the rest of its mailbox.
#[derive(Default)]
pub(crate) struct SenderState {
    schedule: Mutex<RetrySchedule>,
    /// Wakes the sender.
    pub news: Notify,
    /// How many bytes of each attached file each recipient is believed to have.
    transfers: Mutex<HashMap<(PublicKey, Attachment), u64>>,
    /// Counts the posts from other hosts that had arrived before, as retries or as replays.
    pub repeats: AtomicU64,
}

impl SenderState {
    pub(crate) fn schedule(&self) -> MutexGuard<'_, RetrySchedule> {
        locked(&self.schedule)
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut RetrySchedule)) {
        event(&mut self.schedule());
        self.news.notify_one();
    }

    pub(crate) fn progress(&self, to: PublicKey, file: &Attachment) -> Option<u64> {
        locked(&self.transfers).get(&(to, file.clone())).copied()
    }

    pub(crate) fn note_progress(&self, to: PublicKey, file: &Attachment, has: u64) {
        locked(&self.transfers).insert((to, file.clone()), file.size.min(has));
    }

    /// The next trip asks the recipient again how much of each file it has.
    pub(crate) fn forget_progress(&self, to: PublicKey) {
        locked(&self.transfers).retain(|(peer, _), _| *peer != to);
    }
}

pub(crate) async fn run(service: &Service) -> Infallible {
    let sender_state = &service.mailbox.sender_state;
    let mut links: HashMap<Party, Link> = HashMap::new();
    let mut trips = JoinSet::new();
    loop {
        while let Some(trip) = sender_state.schedule().poll(Instant::now()) {
            let (service, mut link) = (service.clone(), links.remove(&trip.to));
            trips.spawn(async move {
                let began = Timestamp::now();
                let outcome = service.mailbox.survive(make_trip(&service, &trip, &mut link)).await;
                note_holdup(&service.mailbox, &trip, &outcome, began);
                let outcome = outcome.unwrap_or_else(|error| {
                    tracing::debug!(to = %trip.to.address, %error, "a post failed");
                    if error.code == ErrorCode::Busy { Return::Busy } else { Return::Failed }
                });
                (trip.to, link, outcome)
            });
        }
        let timeout = sender_state.schedule().poll_timeout();
        tokio::select! {
            () = sender_state.news.notified() => {}
            () = crate::sleep_until(timeout) => {}
            never = drop_closed(&mut links) => match never {},
            Some(Ok((peer, link, outcome))) = trips.join_next() => {
                if matches!(outcome, Return::Failed | Return::NothingLeft) {
                    sender_state.forget_progress(peer.key);
                }
                sender_state.schedule().on_return(&peer, outcome, Instant::now());
                if let Some(link) = link {
                    if links.len() >= IDLE_LINKS {
                        links.extract_if(|_, _| true).next();
                    }
                    links.insert(peer, link);
                }
            }
        }
    }
}

/// Makes one post, hands it to the recipient or a carrier, and takes in the receipt.
async fn make_trip(service: &Service, trip: &Trip, link: &mut Option<Link>) -> Result<Return> {
    let Service { mailbox, carrier } = service;
    let Trip { to, limit, greet, parked } = trip.clone();
    let card = match Directory(mailbox.home()).recognise(&to) {
        Err(error) if error.code == ErrorCode::UnknownAddress => {
            let more = mailbox.transact(move |store| store.abandon(&to)).await?;
            return Ok(if more { Return::Progress } else { Return::NothingLeft });
        }
        // The recipient was exported, so its mail waits until it is imported somewhere.
        Err(error) if error.code == ErrorCode::HostAbsent => {
            let owes = mailbox.transact(move |store| store.has_anything_for(&to)).await?;
            return if owes { Err(error) } else { Ok(Return::NothingLeft) };
        }
        other => other?,
    };
    let mut dispatch = mailbox.transact(move |store| store.dispatch(&to, limit, &parked)).await?;
    let shipping = card.host.is_some() && transfer::ship(service, &mut dispatch.post).await?;
    if dispatch.is_empty() && !greet {
        return Ok(if shipping { Return::Shipping } else { Return::NothingLeft });
    }

    let request = Frame::postcard(FrameKind::POST, &dispatch.post);
    let handing_over = async {
        if card.host.is_some() {
            return carrier.carry(card.key, &request).await;
        }
        let mut open = match link.take() {
            Some(open) => open,
            None => amp_mesh_link::connect(&mailbox.home().mailbox(&card.name).socket()).await?,
        };
        open.exchange(&request).await.inspect(|_| *link = Some(open))
    };
    let answer = match within(ANSWER_WITHIN, handing_over).await {
        Err(error) if error.code == ErrorCode::BadSignature => {
            let to = trip.to.clone();
            mailbox.transact(move |store| store.fail_unverifiable(&to)).await?;
            return Err(error);
        }
        other => other?,
    };
    if answer.kind == FrameKind::PARKED {
        return Ok(Return::Parked(dispatch.parked(trip.parked.clone())));
    }
    let receipt = receipt_in(&answer.of_kind(FrameKind::RECEIPT)?, &card, mailbox.card.key)?;
    let outcome = Return::of(&dispatch.post, &receipt);
    mailbox.transact(move |store| store.answered(&dispatch, &receipt)).await?;
    Ok(outcome)
}

fn note_holdup(mailbox: &Mailbox, trip: &Trip, outcome: &Result<Return>, began: Timestamp) {
    let (held, at) = match outcome {
        Err(error) => (Some(("unreachable", error.message.as_str())), began),
        Ok(Return::Full) => (Some(("full", "")), began),
        Ok(Return::Shipping) => (Some(("files", "")), began),
        Ok(Return::Parked(_)) => (Some(("parked", "")), began),
        // Parked mail is still held up, although there is nothing more to post.
        Ok(Return::NothingLeft) if trip.parked != Parked::default() => return,
        Ok(Return::Failed | Return::Busy) => return,
        Ok(Return::Progress | Return::NothingLeft) => (None, Timestamp::now()),
    };
    mailbox.holdups.note(Lane::Peer(trip.to.key), held, at);
}

/// Drops closed links, which would waste a descriptor, or fail a trip once the peer is back.
async fn drop_closed(links: &mut HashMap<Party, Link>) -> Infallible {
    std::future::poll_fn(|context| {
        links.retain(|_, link| link.poll_closed(context).is_pending());
        Poll::Pending
    })
    .await
}

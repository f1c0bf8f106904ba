//! Carries out the [`Courier`]'s trips over sockets.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Instant;

use amp_mesh_link::{Frame, Link};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{Error, ErrorCode, Party, Post, Receipt, Result, Signed, Verifier};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::Mailbox;
use crate::client::answered_in_time;
use crate::courier::{Courier, Return, Trip};
use crate::host::Directory;

/// Links kept open between trips. Past it, one is closed for each that is opened.
const IDLE_LINKS: usize = 64;

/// The courier, shared with those who have news for it.
#[derive(Default)]
pub(crate) struct Desk {
    courier: Mutex<Courier>,
    news: Notify,
}

impl Desk {
    pub(crate) fn courier(&self) -> MutexGuard<'_, Courier> {
        self.courier.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut Courier)) {
        event(&mut self.courier());
        self.news.notify_one();
    }
}

pub(crate) async fn run(mailbox: &Mailbox) -> Infallible {
    let desk = mailbox.desk();
    let mut links: HashMap<Party, Link> = HashMap::new();
    let mut trips = JoinSet::new();
    loop {
        while let Some(trip) = desk.courier().poll(Instant::now()) {
            let (mailbox, mut link) = (mailbox.clone(), links.remove(&trip.to));
            trips.spawn(async move {
                let outcome = travel(&mailbox, &trip, &mut link).await.unwrap_or_else(|error| {
                    tracing::debug!(to = %trip.to.address, %error, "a post failed");
                    Return::Failed
                });
                (trip.to, link, outcome)
            });
        }
        let timeout = desk.courier().poll_timeout();
        tokio::select! {
            () = desk.news.notified() => {}
            () = crate::sleep_until(timeout) => {}
            never = drop_closed(&mut links) => match never {},
            Some(Ok((peer, link, outcome))) = trips.join_next() => {
                desk.courier().on_return(&peer, outcome, Instant::now());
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

/// A peer that is gone would otherwise cost a descriptor, and one that is back a failed trip.
async fn drop_closed(links: &mut HashMap<Party, Link>) -> Infallible {
    std::future::poll_fn(|context| {
        links.retain(|_, link| link.poll_closed(context).is_pending());
        Poll::Pending
    })
    .await
}

async fn travel(mailbox: &Mailbox, trip: &Trip, link: &mut Option<Link>) -> Result<Return> {
    let Trip { to, limit, greet } = trip.clone();
    let card = match Directory(mailbox.home()).confirm(&to) {
        Err(error) if error.code == ErrorCode::UnknownAddress => {
            let more = mailbox.transact(move |store| store.abandon(&to)).await?;
            return Ok(if more { Return::Progress } else { Return::NothingLeft });
        }
        other => other?,
    };
    let dispatch = mailbox.transact(move |store| store.dispatch(&to, limit)).await?;
    if dispatch.is_empty() && !greet {
        return Ok(Return::NothingLeft);
    }

    let mut open = match link.take() {
        Some(open) => open,
        None => amp_mesh_link::connect(&mailbox.home().mailbox(&card.name).socket()).await?,
    };
    let receipt = match hand_over(&mut open, &dispatch.post, &trip.to, mailbox.party()).await {
        Err(error) if error.code == ErrorCode::BadSignature => {
            let to = trip.to.clone();
            mailbox.transact(move |store| store.weed_out(&to)).await?;
            return Err(error);
        }
        other => other?,
    };
    *link = Some(open);
    let outcome = Return::of(&dispatch.post, &receipt);
    mailbox.transact(move |store| store.answered(&dispatch, &receipt)).await?;
    Ok(outcome)
}

async fn hand_over(link: &mut Link, post: &Post, to: &Party, from: &Party) -> Result<Receipt> {
    let request = Frame::postcard(FrameKind::POST, post);
    let answer = answered_in_time(link.ask(&request, FrameKind::RECEIPT)).await?;
    let receipt = decode::<Signed<Receipt>>(&answer.payload)?.verify(&Verifier::new(to.key)?)?;
    if receipt.sender != from.key {
        return Err(Error::new(ErrorCode::Malformed, "the receipt is for another sender"));
    }
    Ok(receipt)
}

//! Decides when to post to whom. It has no socket and no clock; `sender.rs` does the I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use amp_mesh_protocol::{Backoff, Name, Party, Post, PublicKey, Receipt, limits};

use crate::store::Parked;

/// Retries never stop, and never get rarer than once a second.
const RETRY: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// The server may lose parked mail. So an empty post follows after this long, and once that is
/// answered the rest is posted again. The pause doubles for as long as the recipient stays away.
const FIRST_REPOST: Duration = Duration::from_secs(300);
const LONGEST_REPOST: Duration = Duration::from_secs(12 * 3600);

/// If a recipient fetches some parked mail and is then quiet for this long, the rest is reposted.
const AFTER_RECEIPT: Duration = Duration::from_secs(10);

/// One post to make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trip {
    pub to: Party,
    /// The most envelopes to carry.
    pub limit: usize,
    /// Post even with nothing to carry, to tell the peer that we are running.
    pub greet: bool,
    pub parked: Parked,
}

/// How a trip ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Return {
    /// There was nothing to carry.
    NothingLeft,
    /// The post was taken. There may be more.
    Progress,
    /// Part of an attached file has gone, and its message waits for the rest.
    Shipping,
    /// A server keeps the post until the peer's host fetches it.
    Parked(Parked),
    /// The peer's inbox is full.
    Full,
    /// The route to the peer is congested. What was parked earlier is still valid.
    Busy,
    Failed,
}

impl Return {
    /// For a post that was answered.
    pub fn of(post: &Post, receipt: &Receipt) -> Self {
        match (receipt.full, receipt.entries.len(), post.envelopes.len()) {
            (true, ..) => Self::Full,
            // Nothing was taken, so going again at once would only spin.
            (false, 0, 1..) => Self::Failed,
            _ => Self::Progress,
        }
    }
}

#[derive(Debug, Default)]
pub struct RetrySchedule {
    /// The peers for which there may be something to post. Each has at most one trip under way.
    /// They are found by key, since a host's name may change.
    routes: BTreeMap<PublicKey, (Party, Route)>,
}

#[derive(Debug, Default)]
struct Route {
    under_way: bool,
    /// Something changed after the trip under way had left.
    stale: bool,
    greet: bool,
    full: bool,
    failures: u32,
    not_before: Option<Instant>,
    /// The parked mail, and when to ask about it or, if it was `answered`, to repost the rest.
    parked: Option<(Parked, Instant)>,
    answered: bool,
    /// The peer has posted to us since the last trip.
    heard: bool,
    reposts: u32,
}

impl RetrySchedule {
    fn open(&mut self, peer: Party) -> &mut Route {
        &mut self.routes.entry(peer.key).or_insert((peer, Route::default())).1
    }

    fn route(&mut self, peer: &Party) -> Option<&mut Route> {
        self.routes.get_mut(&peer.key).map(|(_, route)| route)
    }

    /// There is something new for `peer`.
    pub fn on_work(&mut self, peer: Party) {
        let route = self.open(peer);
        (route.stale, route.not_before) = (true, None);
    }

    /// We have just started: `peer` may have mail waiting for us, and we for it.
    pub fn on_start(&mut self, peer: Party) {
        self.open(peer).greet = true;
    }

    /// `peer` has posted to us, so it is worth trying at once.
    pub fn on_heard_from(&mut self, peer: &Party) {
        if let Some(route) = self.route(peer) {
            (route.failures, route.not_before, route.heard) = (0, None, true);
            // While mail is parked, no trip would soon find out that the peer has room again.
            route.full &= route.parked.is_none();
        }
    }

    /// A link now leads to these hosts, so nothing for them waits any longer.
    pub(crate) fn on_new_route(&mut self, hosts: &[Name]) {
        let is_there =
            |peer: &Party| peer.address.host.as_ref().is_some_and(|it| hosts.contains(it));
        for (_, route) in self.routes.values_mut().filter(|(peer, _)| is_there(peer)) {
            (route.failures, route.not_before) = (0, None);
            route.parked.take_if(|_| !route.under_way);
        }
    }

    /// `peer` has answered a post that was parked.
    pub fn on_late_receipt(&mut self, peer: &Party, receipt: &Receipt, now: Instant) {
        if let Some(route) = self.route(peer)
            && let Some((_, repost_at)) = &mut route.parked
        {
            // An empty receipt answers a post whose predecessor was lost or turned away.
            if receipt.full || !receipt.entries.is_empty() || !route.answered {
                *repost_at = now + if receipt.full { FIRST_REPOST } else { AFTER_RECEIPT };
                route.full = receipt.full;
            }
            (route.not_before, route.reposts, route.answered) = (None, 0, true);
        }
    }

    pub fn on_return(&mut self, peer: &Party, outcome: Return, now: Instant) {
        let Some(route) = self.route(peer) else { return };
        route.under_way = false;
        match outcome {
            Return::NothingLeft if route.stale => {
                (route.failures, route.full) = (0, route.full && route.parked.is_some());
            }
            Return::NothingLeft => match &route.parked {
                Some((_, repost_at)) => route.not_before = Some(*repost_at),
                None => drop(self.routes.remove(&peer.key)),
            },
            Return::Shipping => route.failures = 0,
            Return::Progress => (route.failures, route.full, route.parked) = (0, false, None),
            Return::Parked(parked) => {
                let repost_at = route.parked.as_ref().map_or(now + FIRST_REPOST, |it| it.1);
                (route.failures, route.parked) = (0, Some((parked, repost_at)));
            }
            Return::Full | Return::Busy | Return::Failed => {
                route.parked.take_if(|_| outcome != Return::Busy);
                route.not_before = Some(now + RETRY.pause(route.failures));
                route.failures = route.failures.saturating_add(1);
                route.full = outcome == Return::Full;
            }
        }
    }

    /// The next trip to start. Each must be followed by [`on_return`](Self::on_return).
    pub fn poll(&mut self, now: Instant) -> Option<Trip> {
        let is_due =
            |route: &Route| !route.under_way && route.not_before.is_none_or(|at| at <= now);
        let (peer, route) = self.routes.values_mut().find(|(_, route)| is_due(route))?;
        (route.under_way, route.stale, route.not_before) = (true, false, None);
        // A peer in trouble is probed with one message, not sent a megabyte every second.
        let limit = if route.failures == 0 { limits::BATCH_MESSAGES } else { 1 };
        // A peer that is online answers what is parked for it, unless the server has lost that.
        if std::mem::take(&mut route.heard)
            && let Some((_, repost_at)) = route.parked.as_mut().filter(|_| !route.answered)
        {
            *repost_at = (*repost_at).min(now + AFTER_RECEIPT);
        }
        if let Some((_, repost_at)) = route.parked.as_mut().filter(|(_, at)| *at <= now) {
            route.reposts = route.reposts.saturating_add(1);
            *repost_at = now + Backoff::new(FIRST_REPOST, LONGEST_REPOST).pause(route.reposts);
            match std::mem::take(&mut route.answered) {
                true => route.parked = None,
                false => route.greet = true,
            }
        }
        let parked = route.parked.as_ref().map(|(parked, _)| parked.clone()).unwrap_or_default();
        Some(Trip { to: peer.clone(), limit, greet: std::mem::take(&mut route.greet), parked })
    }

    /// When [`poll`](Self::poll) will have something without any further event.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.routes.values().filter_map(|(_, route)| route.not_before).min()
    }

    /// Whether everything has been posted and answered.
    pub fn is_idle(&self) -> bool {
        self.routes.is_empty()
    }

    /// Whether all that we have for `peer` waits with a server.
    pub(crate) fn is_parked(&self, peer: &Party) -> bool {
        let route = self.routes.get(&peer.key);
        route.is_some_and(|(_, it)| it.parked.is_some() && it.not_before.is_some())
    }

    /// Whether `peer` turned our last post away for lack of room.
    pub(crate) fn is_full(&self, peer: &Party) -> bool {
        self.routes.get(&peer.key).is_some_and(|(_, route)| route.full)
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::Timestamp;

    use super::*;

    fn peer() -> Party {
        Party { address: "bob".parse().unwrap(), key: PublicKey([1; 32]) }
    }

    #[test]
    fn retries_back_off_to_a_second_and_resume_when_the_peer_is_heard() {
        let (mut schedule, mut now) = (RetrySchedule::default(), Instant::now());
        schedule.on_work(peer());
        let mut pauses = Vec::new();
        for _ in 0..100 {
            now = schedule.poll_timeout().unwrap_or(now);
            schedule.poll(now).unwrap();
            schedule.on_return(&peer(), Return::Failed, now);
            assert_eq!(schedule.poll(now), None);
            pauses.push((schedule.poll_timeout().unwrap() - now).as_millis());
        }
        assert_eq!(pauses[..9], [10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        assert_eq!(pauses[99], 1000);

        schedule.on_heard_from(&peer());
        assert_eq!(schedule.poll(now).unwrap().limit, limits::BATCH_MESSAGES);
    }

    #[test]
    fn parked_mail_is_asked_after_ever_more_seldom_and_posted_again_soon_after_a_receipt() {
        let (mut schedule, start) = (RetrySchedule::default(), Instant::now());
        schedule.on_work(peer());
        // Returns whether the trip only asked, and when the next is due.
        let park = |schedule: &mut RetrySchedule, now: Instant| {
            let trips = [Return::Parked(Parked::default()), Return::NothingLeft].map(|outcome| {
                let trip = schedule.poll(now).unwrap();
                schedule.on_return(&peer(), outcome, now);
                trip
            });
            (trips[0].greet, schedule.poll_timeout().unwrap())
        };
        let first = start + FIRST_REPOST;
        assert_eq!(park(&mut schedule, start), (false, first));
        assert_eq!(park(&mut schedule, first), (true, first + 2 * FIRST_REPOST));
        let (key, at) = (peer().key, Timestamp(0));
        let empty = Receipt { recipient: key, sender: key, at, entries: Vec::new(), full: false };
        let renamed = Party { address: "bob@elsewhere".parse().unwrap(), key };
        let soon = first + AFTER_RECEIPT;
        for now in [first, soon - RETRY.first] {
            schedule.on_late_receipt(&renamed, &empty, now);
        }
        assert_eq!(park(&mut schedule, first).1, soon);
        assert_eq!(park(&mut schedule, soon), (false, soon + FIRST_REPOST));

        for receipt in [Receipt { full: true, ..empty.clone() }, empty] {
            schedule.on_late_receipt(&peer(), &receipt, soon);
        }
        assert_eq!(park(&mut schedule, soon).1, soon + FIRST_REPOST);
        assert!(schedule.is_full(&peer()));
        schedule.on_heard_from(&peer());
        assert!(!schedule.is_full(&peer()));
    }

    #[test]
    fn what_is_parked_outlasts_a_full_server_and_is_asked_after_soon_once_the_peer_is_heard() {
        let (mut schedule, now) = (RetrySchedule::default(), Instant::now());
        schedule.on_work(peer());
        for outcome in [Return::Parked(Parked::default()), Return::Busy] {
            schedule.poll(now).unwrap();
            schedule.on_return(&peer(), outcome, now);
        }
        schedule.on_heard_from(&peer());
        assert!(!schedule.poll(now).unwrap().greet);
        schedule.on_return(&peer(), Return::NothingLeft, now);
        assert_eq!(schedule.poll_timeout(), Some(now + AFTER_RECEIPT));
        assert!(schedule.poll(now + AFTER_RECEIPT).unwrap().greet);
    }

    #[test]
    fn work_that_arrives_during_an_empty_trip_is_not_stranded() {
        let (mut schedule, now) = (RetrySchedule::default(), Instant::now());
        schedule.on_work(peer());
        schedule.poll(now).unwrap();
        schedule.on_work(peer());
        assert_eq!(schedule.poll(now), None);
        schedule.on_return(&peer(), Return::NothingLeft, now);
        schedule.poll(now).unwrap();
        schedule.on_return(&peer(), Return::NothingLeft, now);
        assert_eq!((schedule.poll(now), schedule.poll_timeout()), (None, None));
    }
}

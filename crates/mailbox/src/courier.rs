//! Decides when to post to whom. It has no socket and no clock: a driver feeds it and obeys it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use amp_mesh_protocol::{Party, limits};

const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Retries never stop, and never get rarer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One post to make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trip {
    pub to: Party,
    /// The most envelopes to carry.
    pub limit: usize,
    /// Go even with nothing to carry, to say that we are back.
    pub greet: bool,
}

/// How a trip ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// There was nothing to carry.
    NothingLeft,
    /// The post was taken. There may be more.
    Progress,
    /// The peer's inbox is full.
    Full,
    Failed,
}

#[derive(Debug, Default)]
pub struct Courier {
    /// The peers that may have something coming. Each has at most one trip under way.
    routes: BTreeMap<Party, Route>,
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
}

impl Courier {
    /// There is something new for `peer`.
    pub fn on_work(&mut self, peer: Party) {
        let route = self.routes.entry(peer).or_default();
        (route.stale, route.not_before) = (true, None);
    }

    /// We have just started: `peer` may have mail waiting for us, and we for it.
    pub fn on_start(&mut self, peer: Party) {
        self.routes.entry(peer).or_default().greet = true;
    }

    /// `peer` has posted to us, so it is worth trying at once.
    pub fn on_heard_from(&mut self, peer: &Party) {
        if let Some(route) = self.routes.get_mut(peer) {
            (route.failures, route.not_before) = (0, None);
        }
    }

    pub fn on_return(&mut self, peer: &Party, outcome: Return, now: Instant) {
        let Some(route) = self.routes.get_mut(peer) else { return };
        route.under_way = false;
        match outcome {
            Return::NothingLeft if !route.stale => drop(self.routes.remove(peer)),
            Return::NothingLeft | Return::Progress => (route.failures, route.full) = (0, false),
            Return::Full | Return::Failed => {
                let pause = FIRST_PAUSE.saturating_mul(1 << route.failures.min(16));
                route.not_before = Some(now + pause.min(LONGEST_PAUSE));
                route.failures = route.failures.saturating_add(1);
                route.full = outcome == Return::Full;
            }
        }
    }

    /// The next trip to start. Each must be followed by [`on_return`](Self::on_return).
    pub fn poll(&mut self, now: Instant) -> Option<Trip> {
        let is_due =
            |route: &Route| !route.under_way && route.not_before.is_none_or(|at| at <= now);
        let (peer, route) = self.routes.iter_mut().find(|(_, route)| is_due(route))?;
        (route.under_way, route.stale, route.not_before) = (true, false, None);
        // A peer in trouble is probed with one message, not sent a megabyte every second.
        let limit = if route.failures == 0 { limits::BATCH_MESSAGES } else { 1 };
        Some(Trip { to: peer.clone(), limit, greet: std::mem::take(&mut route.greet) })
    }

    /// When [`poll`](Self::poll) will have something without any further event.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.routes.values().filter_map(|route| route.not_before).min()
    }

    /// Whether `peer` turned our last post away for lack of room.
    pub fn is_full(&self, peer: &Party) -> bool {
        self.routes.get(peer).is_some_and(|route| route.full)
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::PublicKey;

    use super::*;

    fn peer() -> Party {
        Party { address: "bob".parse().unwrap(), key: PublicKey([1; 32]) }
    }

    #[test]
    fn retries_back_off_to_a_second_and_resume_when_the_peer_is_heard() {
        let (mut courier, mut now) = (Courier::default(), Instant::now());
        courier.on_work(peer());
        let mut pauses = Vec::new();
        for _ in 0..100 {
            now = courier.poll_timeout().unwrap_or(now);
            courier.poll(now).unwrap();
            courier.on_return(&peer(), Return::Failed, now);
            assert_eq!(courier.poll(now), None);
            pauses.push((courier.poll_timeout().unwrap() - now).as_millis());
        }
        assert_eq!(pauses[..9], [10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        assert_eq!(pauses[99], 1000);

        courier.on_heard_from(&peer());
        assert_eq!(courier.poll(now).unwrap().limit, limits::BATCH_MESSAGES);
    }

    #[test]
    fn work_that_arrives_during_an_empty_trip_is_not_stranded() {
        let (mut courier, now) = (Courier::default(), Instant::now());
        courier.on_work(peer());
        courier.poll(now).unwrap();
        courier.on_work(peer());
        assert_eq!(courier.poll(now), None);
        courier.on_return(&peer(), Return::NothingLeft, now);
        courier.poll(now).unwrap();
        courier.on_return(&peer(), Return::NothingLeft, now);
        assert_eq!((courier.poll(now), courier.poll_timeout()), (None, None));
    }
}

//! Hosts whose links come and go, with a mailbox each. Posts take their time, by whichever route the
//! real tables give or through a server's stream, and so overtake each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::retry_schedule::{Return, Trip};
use amp_mesh_mailbox::store::{Dispatch, Quota};
use amp_mesh_net::{Members, Path, Routes};
use amp_mesh_protocol::{
    Content, HostId, MessageId, Party, Post, Receipt, SecretKey, Status, Verifier,
};

use crate::node::{Died, Fate, Node};
use crate::world::Crashes;

const TICK: Duration = Duration::from_millis(50);
const HOSTS: usize = 5;
const NO_LIMIT: Quota = Quota { messages: u64::MAX, bytes: u64::MAX };

/// It is revoked halfway, and goes on as if it were not.
const TRAITOR: usize = HOSTS - 1;

/// These two use the server, and in the end have no other way to each other than through the rest.
const ON_NATS: [usize; 2] = [0, 3];

struct Host {
    node: Node,
    members: Members,
    routes: Routes,
    stream: VecDeque<Parcel>,
    /// The senders and ids of what it has stored, in order.
    stored: Vec<(usize, MessageId)>,
}

#[derive(Clone)]
enum Parcel {
    Post(usize, Post),
    LateReceipt(usize, Receipt),
}

/// A trip whose sender is waiting.
struct Flight {
    hosts: (usize, usize),
    life: usize,
    trip: Trip,
    dispatch: Dispatch,
    receipt: Option<Receipt>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub relayed: usize,
    pub parked: usize,
    pub turned_away: usize,
    pub crashes: usize,
}

pub(crate) struct Network {
    seed: u64,
    fate: Fate,
    stormy: bool,
    hosts: Vec<Host>,
    links: BTreeSet<(usize, usize)>,
    flights: Vec<Flight>,
    /// Posts whose senders have given up on them, and that arrive all the same.
    strays: Vec<(usize, Parcel)>,
    sent: Vec<(usize, usize, MessageId)>,
    tally: Tally,
}

impl Drop for Network {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed after {:?} of seed {}", self.fate.elapsed, self.seed);
        }
    }
}

impl Network {
    pub(crate) fn run(seed: u64, messages: usize) -> Tally {
        let mut network = Self::new(seed);
        while network.sent.len() < messages {
            if network.fate.one_in(4) {
                network.send();
            }
            if network.sent.len() >= messages / 2 {
                let (traitor, now) = (network.id(TRAITOR), network.fate.clock());
                network.hosts[1].members.revoke([traitor], now);
            }
            network.tick();
        }
        network.calm_down();
        network.check()
    }

    /// Each host has joined through the one before it, and knows of no later one but its guest.
    fn new(seed: u64) -> Self {
        let (fate, mut hosts) = (Fate::new(seed, Crashes::OneStepIn(150)), Vec::<Host>::new());
        for index in 0..HOSTS {
            let (name, key) = (format!("h{index}"), SecretKey::from_seed([100 + index as u8; 32]));
            let mesh = hosts.first().map(|founder| founder.members.own().mesh);
            let mut members = Members::new(&key, name.parse().unwrap(), mesh);
            if let Some(sponsor) = hosts.last_mut().map(|host| &mut host.members) {
                let own = |members: &Members| members.news_for(&BTreeMap::new()).next().unwrap();
                sponsor.admit(&own(&members), fate.clock()).unwrap();
                members.admit(&own(sponsor), fate.clock()).unwrap();
            }
            let mut node = Node::new(&name, 1 + index as u8);
            node.skew = Duration::from_secs(150 * index as u64);
            let (routes, stream, stored) = (Routes::new(key.public()), VecDeque::new(), Vec::new());
            hosts.push(Host { node, members, routes, stream, stored });
        }
        let (links, flights, strays, sent, tally) = Default::default();
        Self { seed, fate, stormy: true, hosts, links, flights, strays, sent, tally }
    }

    fn id(&self, host: usize) -> HostId {
        self.hosts[host].members.own().id
    }

    fn trusts(&self, host: usize, other: usize) -> bool {
        self.hosts[host].members.get(self.id(other)).is_some()
    }

    fn table(&self, host: usize) -> BTreeMap<HostId, Path> {
        let Host { routes, members, .. } = &self.hosts[host];
        routes.table(|id| members.get(id).is_some())
    }

    fn party(&self, host: usize) -> Party {
        self.hosts[host].node.party()
    }

    fn pair(&mut self) -> (usize, usize) {
        let first = self.fate.random.usize(..HOSTS);
        (first, (first + self.fate.random.usize(1..HOSTS)) % HOSTS)
    }

    fn is_lost(&mut self) -> bool {
        self.stormy && self.fate.one_in(5)
    }

    fn send(&mut self) {
        let (from, to) = self.pair();
        let (id, party) = (MessageId(self.fate.random.u128(..).to_be_bytes()), self.party(to));
        let draft = Draft { id, ..Draft::new(party.address.clone(), Content::text("text")) };
        let node = &mut self.hosts[from].node;
        while node.transact(&mut self.fate, |it| it.send(draft.clone(), &party, NO_LIMIT)).is_err()
        {
        }
        self.sent.push((from, to, id));
    }

    fn set_link(&mut self, (a, b): (usize, usize), up: bool) {
        for (here, there) in [(a, b), (b, a)] {
            let neighbour = self.id(there);
            if up {
                self.links.insert((here, there));
                self.hosts[here].routes.on_link(neighbour);
            } else {
                self.links.remove(&(here, there));
                self.hosts[here].routes.on_lost(neighbour);
            }
        }
    }

    /// One host tells a neighbour its records and its paths.
    fn beat(&mut self, (from, to): (usize, usize)) {
        if !self.links.contains(&(from, to)) || self.is_lost() {
            return;
        }
        let editions = self.hosts[to].members.editions();
        let news = Vec::from_iter(self.hosts[from].members.news_for(&editions));
        let (neighbour, paths) = (self.id(from), self.table(from).into_values().collect());
        self.hosts[to].members.learn(&news, self.fate.clock());
        self.hosts[to].routes.on_paths(neighbour, paths);
    }

    /// The links that a parcel crosses, if it gets there. Each host on the way picks the next.
    fn hops(&mut self, mut at: usize, to: usize) -> Option<usize> {
        for hops in 1..HOSTS {
            let next = *self.table(at).get(&self.id(to))?.first()?;
            let next = (0..HOSTS).find(|host| self.id(*host) == next)?;
            assert!(self.links.contains(&(at, next)), "a route starts with a dead link");
            at = Some(next).filter(|_| !self.is_lost())?;
            if at == to {
                return Some(hops);
            }
        }
        None
    }

    fn tick(&mut self) {
        self.fate.elapsed += TICK;
        if self.stormy && self.fate.one_in(8) {
            let (pair, up) = (self.pair(), self.fate.one_in(2));
            self.set_link(pair, up);
        }
        for host in 0..HOSTS {
            let pair = self.pair();
            self.beat(pair);
            if let Some(trip) = self.hosts[host].node.schedule.poll(self.fate.now()) {
                let _ = self.set_out(host, trip);
            }
            if self.fate.one_in(6)
                && let Some(parcel) = self.hosts[host].stream.pop_front()
                && !self.is_lost()
            {
                self.take(host, parcel);
            }
        }
        for flight in std::mem::take(&mut self.flights) {
            if self.fate.one_in(3) { self.fly(flight) } else { self.flights.push(flight) }
        }
        if !self.strays.is_empty() && self.fate.one_in(10) {
            let (to, parcel) = self.strays.swap_remove(self.fate.random.usize(..self.strays.len()));
            self.take(to, parcel);
        }
    }

    fn set_out(&mut self, from: usize, trip: Trip) -> Result<(), Died> {
        let to = (0..HOSTS).find(|host| self.party(*host) == trip.to).unwrap();
        let is_parked = [from, to].iter().all(|host| ON_NATS.contains(host))
            && !self.table(from).contains_key(&self.id(to));
        let is_revoked = self.hosts[from].members.own().revoked.contains(&self.id(to));
        let (node, fate) = (&mut self.hosts[from].node, &mut self.fate);
        if is_revoked {
            node.transact(fate, |it| it.abandon(&trip.to))?;
        }
        let dispatch = node.transact(fate, |it| it.dispatch(&trip.to, trip.limit, &trip.parked))?;
        if dispatch.is_empty() && (is_revoked || !trip.greet) {
            node.schedule.on_return(&trip.to, Return::NothingLeft, fate.now());
        } else if is_parked {
            let parked = Return::Parked(dispatch.parked(trip.parked));
            node.schedule.on_return(&trip.to, parked, fate.now());
            self.hosts[to].stream.push_back(Parcel::Post(from, dispatch.post));
            self.tally.parked += 1;
        } else {
            let life = node.life;
            self.flights.push(Flight { hosts: (from, to), life, trip, dispatch, receipt: None });
        }
        Ok(())
    }

    /// Takes a post there, or its receipt back.
    fn fly(&mut self, mut flight: Flight) {
        let ((from, to), post) = (flight.hosts, flight.dispatch.post.clone());
        if flight.receipt.is_none() {
            match self.hops(from, to) {
                Some(hops) => {
                    self.tally.relayed += usize::from(hops > 1);
                    flight.receipt = self.hand_over(from, to, post);
                }
                None if self.stormy => self.strays.push((to, Parcel::Post(from, post))),
                None => {}
            }
            if flight.receipt.is_some() {
                return self.flights.push(flight);
            }
        }
        let receipt = flight.receipt.filter(|_| !self.is_lost());
        let (node, fate) = (&mut self.hosts[from].node, &mut self.fate);
        let outcome = match receipt {
            _ if node.life != flight.life => return,
            None => Ok(Return::Failed),
            Some(receipt) => node
                .transact(fate, |store| store.answered(&flight.dispatch, &receipt))
                .map(|()| Return::of(&flight.dispatch.post, &receipt)),
        };
        outcome.into_iter().for_each(|it| node.schedule.on_return(&flight.trip.to, it, fate.now()));
    }

    /// For a parcel that nobody waits for.
    fn take(&mut self, to: usize, parcel: Parcel) {
        match parcel {
            Parcel::Post(from, post) => {
                let receipt = self.hand_over(from, to, post);
                self.hosts[from].stream.extend(receipt.map(|it| Parcel::LateReceipt(to, it)));
            }
            Parcel::LateReceipt(from, receipt) => {
                let (peer, node) = (self.party(from), &mut self.hosts[to].node);
                if let Ok(entries) = node.transact(&mut self.fate, |it| it.apply_receipt(&receipt))
                {
                    let receipt = Receipt { entries, ..receipt };
                    node.schedule.on_late_receipt(&peer, &receipt, self.fate.now());
                }
            }
        }
    }

    fn hand_over(&mut self, from: usize, to: usize, post: Post) -> Option<Receipt> {
        if !self.trusts(to, from) {
            self.tally.turned_away += 1;
            return None;
        }
        let Host { node, stored, .. } = &mut self.hosts[to];
        let post = post.verify(node.party().key, |from| Verifier::new(from.key)).unwrap();
        let ids = post.envelopes.iter().map(|it| (from, it.envelope.id));
        let news = Vec::from_iter(ids.filter(|it| !stored.contains(it)));
        node.schedule.on_heard_from(&post.manifest.from);
        let receipt = node.transact(&mut self.fate, |store| store.receive(&post, NO_LIMIT));
        let is_there = |it: &(usize, MessageId)| {
            node.undisturbed(&self.fate, |store| Ok(store.summary(it.1).is_ok()))
        };
        stored.extend(news.into_iter().filter(is_there));
        Some(receipt.ok()?.verify(&Verifier::new(node.party().key).unwrap()).unwrap())
    }

    /// Leaves the hosts in a line, and waits for all that can still arrive.
    fn calm_down(&mut self) {
        (self.stormy, self.fate.plan) = (false, Crashes::Never);
        for (a, b) in (0..HOSTS).flat_map(|a| (0..a).map(move |b| (a, b))) {
            self.set_link((a, b), a == b + 1);
        }
        let deadline = self.fate.elapsed + Duration::from_secs(900);
        let is_calm = |it: &Self| {
            (0..TRAITOR).all(|host| {
                it.hosts[host].node.schedule.is_idle()
                    && it.table(host).len() == TRAITOR - 1
                    && it.hosts[host].members.own().revoked.len() == 1
            })
        };
        while !is_calm(self) {
            assert!(self.fate.elapsed < deadline, "mail is stranded after the faults have ended");
            self.tick();
        }
    }

    fn check(&mut self) -> Tally {
        for (from, to) in (0..TRAITOR).flat_map(|a| (0..TRAITOR).map(move |b| (a, b))) {
            assert!(from == to || self.hops(from, to) == Some(from.abs_diff(to)));
            let sent = self.sent.iter().filter(|it| (it.0, it.1) == (from, to)).map(|it| it.2);
            let stored = self.hosts[to].stored.iter().filter(|it| it.0 == from).map(|it| it.1);
            assert_eq!(Vec::from_iter(stored), Vec::from_iter(sent.clone()), "{from} to {to}");
            for id in sent {
                let summary = self.hosts[from].node.undisturbed(&self.fate, |it| it.summary(id));
                assert_eq!(summary.status, Status::Stored);
            }
        }
        for Host { node, stored, .. } in &self.hosts[..TRAITOR] {
            assert_eq!(node.pending, stored.len() as u64, "something is stored twice");
        }
        Tally { crashes: self.fate.crashes, ..std::mem::take(&mut self.tally) }
    }
}

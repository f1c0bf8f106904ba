//! Agents on three hosts write to each other while `faults` strike. Then `audit` compares what the
//! senders were told with what the agents have logged.

mod audit;
mod faults;

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use self::audit::Footprint;
use self::faults::Fault;
use crate::fake::{Fake, Steer};
use crate::namespace::SmallDisk;
use crate::network::{Host, Network, found};
use crate::{Json, eventually};

/// Between two sends of one host.
const PACE: Duration = Duration::from_millis(60);

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub agents: usize,
    /// It goes on until each kind of fault has struck, too.
    pub lasts: Duration,
    pub seed: u64,
}

struct Site<'a> {
    host: &'a Host,
    disk: SmallDisk,
    agents: Vec<Fake<'a>>,
    /// Written while its agents are not there to send.
    panes: RwLock<()>,
    has_lost_panes: AtomicBool,
}

/// One message, as its sender saw it.
struct Sent {
    from: String,
    to: String,
    word: String,
    /// `None` if the send failed, which leaves open whether it was kept.
    id: Option<String>,
}

/// Panics unless every promise has held, and otherwise says what happened.
pub fn run(network: &Network, plan: Plan) -> String {
    let hosts = ["h0", "h1", "h2"].map(|name| network.host(name));
    let mut sites = hosts.each_ref().map(|host| {
        let disk = network.isolation.small_disk(host.home(""), 768);
        // They write to each other for ever, which is what that brake is against.
        host.configure("[brakes]\nchain = 1000000\n");
        Site {
            host,
            disk,
            agents: Vec::new(),
            panes: RwLock::default(),
            has_lost_panes: false.into(),
        }
    });
    found(&hosts);
    for number in 0..plan.agents {
        let (site, name) = (&mut sites[number % hosts.len()], format!("agent-{number}"));
        let start = if number % 2 == 0 { crate::Lab::fake } else { crate::Lab::fake_claude };
        site.agents.push(start(site.host, &name, &[Steer::TurnLength(100)]));
    }
    for host in &hosts {
        eventually("all are known", || {
            (host.amp("ls").json().list().len() == plan.agents).then_some(())
        });
    }

    let status_feed = audit::status_feed(&sites);
    let (mut random, start) = (fastrand::Rng::with_seed(plan.seed), Instant::now());
    let (mut sent, mut struck) = (Vec::new(), Vec::<Fault>::new());
    // The first third lets caches and connections fill, so that only a leak grows after it.
    let footprints = [plan.lasts / 3, plan.lasts].map(|until| {
        let (is_over, earlier) = (AtomicBool::new(false), sent.len());
        thread::scope(|scope| {
            let (sites, is_over) = (&sites, &is_over);
            let senders = sites.each_ref().map(|site| {
                let random = random.fork();
                scope.spawn(move || site.talk(sites, random, earlier, is_over))
            });
            let striking = scope.spawn(|| {
                while start.elapsed() < until
                    || (until == plan.lasts && struck.len() < Fault::ALL.len())
                {
                    let fault = Fault::number(struck.len());
                    fault.strike(sites, &mut random);
                    struck.push(fault);
                }
            });
            let ended = striking.join();
            is_over.store(true, Ordering::Relaxed);
            sent.extend(senders.into_iter().flat_map(|sender| sender.join().unwrap()));
            ended.unwrap();
        });
        audit::await_rest(&sites);
        Footprint::of_the_spared(&sites)
    });
    let (mail, leaks) =
        (audit::mail(&sites, &sent), audit::leaks(&sites, &status_feed, footprints));
    let count =
        |kind: &Fault| format!("{} {kind:?}", struck.iter().filter(|it| *it == kind).count());
    let faults = Fault::ALL.each_ref().map(count).join(", ");
    format!("{plan:?}, over {} s\nFaults: {faults}\n{mail}\n{leaks}", start.elapsed().as_secs())
}

impl Site<'_> {
    fn address(&self, agent: &Fake) -> String {
        format!("{}@{}", agent.name, self.host.name)
    }

    /// Sends one message after another, as the person or as any of its agents.
    fn talk(
        &self,
        sites: &[Site],
        mut random: fastrand::Rng,
        first: usize,
        is_over: &AtomicBool,
    ) -> Vec<Sent> {
        let mut sent = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            sleep(PACE);
            let there = random.choice(sites).unwrap();
            let to = there.address(random.choice(&there.agents).unwrap());
            let agent = self.agents.get(random.usize(..=self.agents.len()));
            let from =
                agent.map_or_else(|| format!("me@{}", self.host.name), |it| self.address(it));
            if from == to {
                continue;
            }
            let word = format!("word-{}-{}.", self.host.name, first + sent.len());
            let (line, _panes) = (format!("send {to} {word} --json"), self.panes.read());
            let outcome = agent.map_or_else(|| self.host.amp(&line).outcome(), |it| it.amp(&line));
            let id = (outcome.code == Some(0)).then(|| outcome.json().text("id").to_owned());
            sent.push(Sent { from, to, word, id });
        }
        sent
    }
}

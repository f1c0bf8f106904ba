//! What another host adds to a send, and what a mesh costs each host as it grows.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::network::{Host, Network, found};
use amp_mesh_tests::{Lab, until};

use crate::figures::{IDLE_WINDOW, median};
use crate::{BODY_BYTES, REST};

const ROUNDS: usize = 101;
const PAUSE: Duration = Duration::from_millis(20);
const ONE_WAY: Duration = Duration::from_millis(10);

pub(crate) fn run(network: &Network) {
    let (hosts, _link) = network.distant_pair(["near", "far"], ONE_WAY);
    println!("remote   2 hosts with a delay between them");
    measure(&hosts);
    drop(hosts);
    for size in [2, 20] {
        println!("mesh     {size} hosts on one bridge");
        let hosts =
            Vec::from_iter((0..size).map(|number| network.host(&format!("m{size}-{number}"))));
        measure(&hosts);
        cost(&hosts);
    }
}

/// Leaves each host with one agent, which has written to every other.
fn measure(hosts: &[Host]) {
    found(hosts);
    let agents = Vec::from_iter(hosts.iter().map(|host| host.busy_fake("agent")));
    for (host, agent) in hosts.iter().zip(&agents) {
        for other in hosts.iter().filter(|other| other.name != host.name) {
            agent.send(&format!("agent@{} --wait stored", other.name), "warm up");
        }
    }
    let (here, there) = (&hosts[0], &hosts[1]);
    here.busy_fake("neighbour");
    let remote = format!("agent@{}", there.name);
    // Interleaved, so that all see the same changes in load.
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        [
            here.round_trip(there).as_secs_f64() * 1000.0,
            millis_to_store(here, Some(&agents[0]), "neighbour"),
            millis_to_store(here, Some(&agents[0]), &remote),
            millis_to_store(here, None, "neighbour"),
            millis_to_store(here, None, &remote),
        ]
    }));
    let way = |way: usize| median(rounds.iter().map(|round| round[way]));
    println!("         {:.2} ms for a bare round trip (medians of {ROUNDS})", way(0));
    for (who, local, remote) in [("an agent", way(1), way(2)), ("the person", way(3), way(4))] {
        let extra = remote - local - way(0);
        println!(
            "         from {who}: {remote:.1} ms until stored, {local:.1} ms locally: a round trip {extra:+.2} ms"
        );
    }
    here.amp("rm neighbour --force").ok();
    // A sidecar with waiting mail is not idle.
    for (host, agent) in hosts.iter().zip(agents) {
        agent.steer(Steer::Finish);
        until("all is delivered", || host.amp("why agent").json()["pending"] == 0);
    }
}

fn millis_to_store(lab: &Lab, sender: Option<&Fake>, to: &str) -> f64 {
    let mut send = lab.amp(format!("send {to} --wait stored")).arg("x".repeat(BODY_BYTES));
    if let Some(agent) = sender {
        send = send.env("AMP_MESH_LAUNCH", &agent.launch().env["AMP_MESH_LAUNCH"]);
    }
    sleep(PAUSE);
    let start = Instant::now();
    send.ok();
    start.elapsed().as_secs_f64() * 1000.0
}

fn cost(hosts: &[Host]) {
    let all = |part| Vec::from_iter(hosts.iter().flat_map(|host| host.processes_with(part)));
    let [brokers, sidecars, standbys] =
        [" broker --home ", "amp sidecar ", "amp standby "].map(all);
    let [broker, sidecar, standby] = [&brokers, &sidecars, &standbys].map(|each| {
        each.iter().map(|it| it.pss_bytes()).sum::<u64>() as f64 / each.len() as f64 / 1e6
    });
    println!(
        "         PSS of {broker:.1} MB for a broker, {standby:.1} for its standby, {sidecar:.1} for a sidecar"
    );

    let processes = [brokers, sidecars, standbys].concat();
    let cpu_time = || processes.iter().map(|process| process.cpu_time()).sum::<Duration>();
    sleep(5 * REST);
    let before = cpu_time();
    sleep(IDLE_WINDOW);
    let share = (cpu_time() - before).div_duration_f64(IDLE_WINDOW) * 100.0 / hosts.len() as f64;
    println!("         {share:.2}% of a core for each idle host");
}

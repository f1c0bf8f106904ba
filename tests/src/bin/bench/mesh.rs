//! What another host adds to a send, and what a mesh costs each host as it grows.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::network::{Host, Network, found};
use amp_mesh_tests::{Lab, until};

use crate::BODY_BYTES;
use crate::figures::{idle_shares, interleave, millis, pss_megabytes};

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
    let samples = interleave(ROUNDS, |_| {
        [
            millis(here.round_trip(there)),
            millis_to_store(here, Some(&agents[0]), "neighbour"),
            millis_to_store(here, Some(&agents[0]), &remote),
            millis_to_store(here, None, "neighbour"),
            millis_to_store(here, None, &remote),
        ]
    });
    let [round_trip, agent_local, agent_remote, my_local, my_remote] =
        samples.map(|it| it.median());
    println!("         {round_trip:.2} ms for a bare round trip (medians of {ROUNDS})");
    for (who, local, remote) in
        [("an agent", agent_local, agent_remote), ("the person", my_local, my_remote)]
    {
        let extra = remote - local - round_trip;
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
    millis(start.elapsed())
}

fn cost(hosts: &[Host]) {
    let all = |part| Vec::from_iter(hosts.iter().flat_map(|host| host.processes_with(part)));
    let [brokers, sidecars, standbys] =
        [" broker --home ", "amp sidecar ", "amp standby "].map(all);
    let [broker, sidecar, standby] =
        [&brokers, &sidecars, &standbys].map(|each| pss_megabytes(each) / each.len() as f64);
    println!(
        "         PSS of {broker:.1} MB for a broker, {standby:.1} for its standby, {sidecar:.1} for a sidecar"
    );

    let [share] = idle_shares([&[brokers, sidecars, standbys].concat()]);
    println!("         {:.2}% of a core for each idle host", share / hosts.len() as f64);
}

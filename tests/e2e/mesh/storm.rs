//! Several hosts, and everything going wrong at once.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::network::{Host, found, networked};
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::soak::{self, Plan};
use amp_mesh_tests::{Json, until};
use serde_json::json;

use super::ONE_PORT;

const HOSTS: usize = 5;
const ROUNDS: usize = 10;
/// From each agent to each other, in each round.
const BURST: usize = 50;
const LOSS: &str = "meta l4proto udp numgen random mod 100 < 20 drop";

/// Returns once the agent has queued them all. A line that a kill cuts off is repeated under its key.
fn send_burst(host: &Host, agent: &Fake, others: &[&Host], round: usize) {
    let line = |to: &Host, number: usize| {
        let (to, body) = (format!("agent@{}", to.name), format!("{:04}", round * BURST + number));
        json!({"to": to, "body": body, "subject": body, "key": format!("{to}{body}")}).to_string()
            + "\n"
    };
    let lines = (0..BURST).flat_map(|number| others.iter().map(move |to| line(to, number)));
    let file = host.write(format!("work/{round}.jsonl"), String::from_iter(lines));
    let command = format!("amp send --jsonl --timeout 0 < {}", file.display());
    until("the burst is accepted", || {
        let printed = agent.run(&["sh", "-c", &command]).json_lines();
        printed.list().iter().filter(|line| line["id"].is_string()).count() == BURST * others.len()
    });
}

#[test]
fn ten_thousand_messages_are_stored_once_and_in_order_through_loss_partitions_and_kills() {
    networked(|network| {
        let mut hosts = ["h0", "h1", "h2", "h3", "h4"].map(|name| network.host(name));
        hosts[1].skew_clock("+10m");
        hosts[2].skew_clock("-10m");
        found(&hosts);
        let agents = hosts.each_ref().map(|host| host.fake("agent", &[]));
        for (host, agent) in hosts.iter().zip(&agents) {
            agent.steer(Steer::Busy);
            host.await_agents(&["agent"; HOSTS]);
        }
        let stored =
            |host: &Host| host.amp("why agent").json()["pending"].as_u64().unwrap() as usize;
        let weather = |index: usize, rules: &str| hosts[index].filter(&format!("{LOSS}\n{rules}"));
        let cut =
            |from: usize, to: usize| weather(to, &format!("ip saddr {} drop", hosts[from].ip));
        let kill = |index: usize, what: &str| {
            hosts[index]
                .processes_with(what)
                .iter()
                .for_each(|process| process.signal(Signal::KILL));
        };
        (0..HOSTS).for_each(|index| weather(index, ""));

        for round in 0..ROUNDS {
            let before = stored(&hosts[0]);
            thread::scope(|scope| {
                for (host, agent) in hosts.iter().zip(&agents) {
                    let others = Vec::from_iter(hosts.iter().filter(|it| it.name != host.name));
                    scope.spawn(move || send_burst(host, agent, &others, round));
                }
                // Each fault strikes while mail is under way.
                until("the round has begun", || stored(&hosts[0]) > before);
                match round {
                    0 => weather(3, ONE_PORT),
                    1 => weather(4, "drop"),
                    2 => cut(1, 2),
                    3 => [3, 4].into_iter().for_each(|index| weather(index, "")),
                    4 => drop(network.readdress(&hosts[3])),
                    5 => kill(1, "amp sidecar "),
                    6 => [0, 2].into_iter().for_each(|index| kill(index, " broker --home ")),
                    7 => kill(4, " --home "),
                    8 => [0, 2, 3].into_iter().for_each(|index| kill(index, "amp sidecar ")),
                    _ => weather(1, ONE_PORT),
                }
            });
        }

        // The loss stays, and so does the cut between h1 and h2, which only a third host bridges.
        let expected = Vec::from_iter((0..ROUNDS * BURST).map(|number| format!("{number:04}")));
        for host in &hosts {
            until("all is stored", || stored(host) >= (HOSTS - 1) * expected.len());
            let (inbox, mut by_sender) =
                (host.amp("inbox agent").json(), BTreeMap::<_, Vec<_>>::new());
            for message in inbox.list() {
                by_sender.entry(message.text("from")).or_default().push(message.text("subject"));
            }
            assert_eq!(by_sender.len(), HOSTS - 1);
            by_sender.values().for_each(|subjects| assert_eq!(*subjects, expected));
        }
        for host in &hosts {
            until("every sender knows", || host.amp("log --state queued --json").ok().is_empty());
        }
    });
}

#[test]
fn a_short_soak_through_every_fault_loses_and_leaks_nothing() {
    networked(|network| {
        drop(soak::run(network, Plan { agents: 9, lasts: Duration::from_secs(24), seed: 1 }))
    });
}

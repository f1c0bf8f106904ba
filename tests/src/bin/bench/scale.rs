//! Whether ten times the agents and ten times the mail cost any time, or any memory for each agent.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amp_mesh_tests::Lab;
use amp_mesh_tests::process::Signal;

use crate::figures::{aim, await_index, interleave, millis, pss_megabytes};
use crate::{BODY_BYTES, REST, ROUNDS};

/// For each agent, which is busy and so keeps them all.
const MESSAGES: usize = 5000;

/// The broker restarts a sidecar at once only if that has lived for a second.
const BETWEEN_KILLS: Duration = Duration::from_millis(1200);

pub(crate) fn run() {
    println!("20 agents with 100,000 stored messages, and 200 with 1,000,000");
    let labs = [20, 200].map(filled);
    let compare = |what: &str, rounds, sample: &dyn Fn(&Lab) -> f64| {
        let [small, large] = interleave(rounds, |_| labs.each_ref().map(sample));
        println!("  {what}: {small}, and {large}");
        aim("large to small", large.median() / small.median(), 1.5);
    };
    let timed = |lab: &Lab, command: &str| {
        let start = Instant::now();
        lab.amp(command).ok();
        millis(start.elapsed())
    };
    let send = "send agent-7 more --wait stored";
    for (what, command) in [("a send, until stored", send), ("an inbox", "inbox agent-9")] {
        compare(what, ROUNDS, &|lab| {
            sleep(REST);
            timed(lab, command)
        });
    }
    let [small, large] =
        labs.each_ref().map(|lab| lab.processes_with("amp sidecar ")).map(|sidecars| {
            sidecars.iter().map(|it| it.private_bytes()).sum::<u64>() as f64
                / 1e6
                / sidecars.len() as f64
        });
    let [few, many] = labs.each_ref().map(|lab| pss_megabytes(&[lab.broker()]));
    println!(
        "  a sidecar's private memory: {small:.2} MB, and {large:.2} MB; the broker's PSS: {few:.1} MB, and {many:.1} MB"
    );
    aim("large to small, for a sidecar", large / small, 1.1);

    let kill = |lab: &Lab, job: &str| {
        lab.processes_with(job).iter().for_each(|it| it.signal(Signal::KILL))
    };
    for (what, job) in [("a sidecar", "amp sidecar agent-7 "), ("the broker", " broker --home ")] {
        compare(&format!("a send after {what} is killed"), 11, &|lab| {
            sleep(BETWEEN_KILLS);
            kill(lab, job);
            timed(lab, send)
        });
    }
    compare("the same for the broker, killed right after a send", 5, &|lab| {
        sleep(BETWEEN_KILLS);
        let broker = lab.broker();
        lab.amp(send).ok();
        broker.signal(Signal::KILL);
        timed(lab, send)
    });
}

fn filled(agents: usize) -> Lab {
    let lab = Lab::new();
    for name in (0..agents).map(|number| format!("agent-{number}")) {
        lab.busy_fake(&name);
        lab.send_lines(&name, (0..MESSAGES).map(|n| format!("{n:x>BODY_BYTES$}"))).ok();
    }
    await_index(&lab);
    lab
}

//! Prints what amp costs: latency, handoff, rate, memory, idle CPU, the mesh and the
//! dashboards. Run it with `scripts/bench`.

#![allow(clippy::unwrap_used, reason = "a panic is how the benchmark fails")]

mod dashboards;
mod mesh;

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use amp_mesh_tests::fake::{Event, Fake, Steer};
use amp_mesh_tests::namespace::{Isolated, isolated_copy};
use amp_mesh_tests::network::Network;
use amp_mesh_tests::process::Process;
use amp_mesh_tests::{Json, Lab, eventually};
use ed25519_dalek::{Signer, SigningKey};

const ROUNDS: usize = 31;
/// Lets the last sample's work end, so that each one starts from a quiet machine and a pane at rest.
const REST: Duration = Duration::from_millis(400);
const MESSAGES: usize = 50_000;
const BODY_BYTES: usize = 250;
const AGENTS: usize = 50;
const IDLE_WINDOW: Duration = Duration::from_secs(20);

/// With the argument `local`, `mesh` or `dashboards`, only that part runs.
fn main() {
    let (chosen, isolation) = (std::env::args().nth(1), Isolated::prove());
    let runs = |part: &str| chosen.as_ref().is_none_or(|chosen| chosen == part);
    let Some(isolation) = isolation else {
        return assert!(isolated_copy().args(&chosen).status().unwrap().success());
    };
    if runs("local") {
        latency();
        handoff();
        rate();
        idle_cost();
    }
    if runs("mesh") {
        mesh::run(&Network::new(&isolation));
    }
    if runs("dashboards") {
        dashboards::run(&isolation);
    }
}

fn latency() {
    let lab = Lab::new();
    let (agent, bare) = (lab.fake("agent", &[]), Fake::prepare(&lab, "bare", &[]));
    let pane = bare.start_bare().id;
    let paste = format!("load-buffer -b bench - ; paste-buffer -p -d -b bench -t {pane}");
    let enter = format!("send-keys -t {pane} Enter");
    let body = "x".repeat(BODY_BYTES);

    // Interleaved, so that all three see the same changes in load.
    let rounds: Vec<[f64; 3]> = (0..ROUNDS)
        .map(|_| {
            [
                millis_to_prompt(&agent, || lab.amp("send agent").arg(&body).ok()),
                millis_to_prompt(&bare, || {
                    lab.tmux(&format!("{paste} ; {enter}")).stdin(&*body).ok()
                }),
                millis_to_prompt(&bare, || {
                    lab.tmux(&paste).stdin(&*body).ok();
                    lab.tmux(&enter).ok()
                }),
            ]
        })
        .collect();
    let [amp, one, two] = [0, 1, 2].map(|way| median(rounds.iter().map(|round| round[way])));
    println!("latency  {amp:.1} ms from starting `amp send` to the prompt (median of {ROUNDS})");
    println!("         {:.1}x a bare paste and Enter in one tmux process ({one:.1} ms)", amp / one);
    println!("         {:.1}x the same in two tmux processes ({two:.1} ms)", amp / two);
}

/// Takes the time of submission from the fake's log, so that polling for it costs nothing.
fn millis_to_prompt(fake: &Fake, send: impl FnOnce() -> String) -> f64 {
    let start = SystemTime::now();
    send();
    sleep(REST);
    let since_start = |event| match event {
        Event::Submitted { at, .. } => at.duration_since(start).ok(),
        _ => None,
    };
    eventually("the prompt arrives", || fake.events(since_start).pop()).as_secs_f64() * 1000.0
}

/// The worker starts and reports at once, so the whole time is overhead.
fn handoff() {
    let lab = Lab::new();
    let reports = [Steer::Report("fine".into())];
    lab.fake_claude("running", &reports);
    lab.fake_profile("fresh", "", &reports);
    let millis = |to: &str| {
        sleep(REST);
        let start = Instant::now();
        assert_eq!(lab.amp(format!("handoff {to} a-task")).ok(), "fine\n");
        let taken = start.elapsed().as_secs_f64() * 1000.0;
        lab.await_agents(&["running"]);
        taken
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(|_| ["fresh", "running"].map(millis)).collect();
    let [fresh, running] = [0, 1].map(|way| median(rounds.iter().map(|round| round[way])));
    println!(
        "handoff  {fresh:.0} ms to a fresh worker that starts and reports at once (median of {ROUNDS})"
    );
    println!("         {running:.0} ms to a running one");
}

fn rate() {
    let lab = Lab::new();
    lab.busy_fake("agent");
    let send = lab.send_lines("agent", (0..MESSAGES).map(|n| format!("{n:x>BODY_BYTES$}")));
    let start = Instant::now();
    let outcome = send.exits(0);
    let rate = MESSAGES as f64 / start.elapsed().as_secs_f64();
    assert!(outcome.json_lines().column("state") == ["stored"; MESSAGES], "some were not stored");
    println!("rate     {rate:.0} messages a second through --jsonl");
    println!(
        "         {MESSAGES} of {BODY_BYTES} bytes, signed, verified and stored for a busy agent"
    );
    drop(lab);
    let floor = verifications_a_second();
    println!("         {:.2}x the signatures that one core verifies ({floor:.0})", rate / floor);
}

fn verifications_a_second() -> f64 {
    const TIMES: u32 = 10_000;
    let (key, message) = (SigningKey::from_bytes(&[7; 32]), [b'x'; 512]);
    let (public, signature) = (key.verifying_key(), key.sign(&message));
    let start = Instant::now();
    (0..TIMES).for_each(|_| public.verify_strict(black_box(&message), &signature).unwrap());
    f64::from(TIMES) / start.elapsed().as_secs_f64()
}

fn idle_cost() {
    let lab = Lab::new();
    let names = (0..AGENTS).map(|n| lab.fake(&format!("agent-{n}"), &[]).name);
    let mut processes: Vec<Process> = names
        .map(|name| {
            // A sidecar that has never delivered has not touched all its memory.
            lab.deliver(&name, "warm up");
            lab.sidecar(&name)
        })
        .collect();
    let pss = processes.iter().map(|sidecar| sidecar.pss_bytes()).sum::<u64>() as f64;
    println!("memory   {:.2} MB PSS per sidecar among {AGENTS}", pss / AGENTS as f64 / 1e6);

    processes.push(lab.broker());
    let [share] = idle_shares([&processes]);
    println!(
        "idle     {share:.2}% of a core for {AGENTS} sidecars and the broker, over {IDLE_WINDOW:?}"
    );
}

/// What each group uses while nothing happens, in percent of a core.
fn idle_shares<const N: usize>(groups: [&[Process]; N]) -> [f64; N] {
    let cpu_time = |group: &[Process]| group.iter().map(|it| it.cpu_time()).sum::<Duration>();
    sleep(5 * REST);
    let before = groups.map(|group| (group, cpu_time(group)));
    sleep(IDLE_WINDOW);
    before.map(|(group, before)| (cpu_time(group) - before).div_duration_f64(IDLE_WINDOW) * 100.0)
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

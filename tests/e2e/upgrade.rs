//! Replacing the binary under running agents.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use amp_mesh_tests::process::Process;
use amp_mesh_tests::{Json, Lab, amp_binary, files_under, until};

use crate::numbered;

fn background(lab: &Lab) -> Vec<Process> {
    lab.processes_with(" --home ")
}

#[test]
fn p5_every_process_rolls_over_to_a_new_binary_while_mail_flows() {
    let lab = Lab::new();
    lab.upgrade();
    let fakes = lab.both_fakes(&[]);
    let web = lab.web("");
    lab.amp("note add remember").ok();
    lab.amp("gateway add desktop").ok();
    let jobs = [
        "broker",
        "sidecar plain",
        "sidecar claude",
        "team-service",
        "run-gateway desktop",
        "server",
    ];
    let runs_the_new = |job: &&str| {
        lab.processes_with(&format!("amp {job} --home ")).iter().any(|it| !it.is_outdated())
    };
    until("all of amp runs", || jobs.iter().all(runs_the_new));

    let has_rolled_over = AtomicBool::new(false);
    let rounds = std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let wanted = (0..).take_while(|_| !has_rolled_over.load(Ordering::Relaxed));
            let send = |n| ["plain", "claude"].map(|to| lab.deliver(to, &format!("word{n}.")));
            Vec::from_iter(wanted.map(send)).len()
        });
        lab.upgrade();
        // The sender must stop even if this fails.
        let waited = scope.spawn(|| until("all has rolled over", || jobs.iter().all(runs_the_new)));
        let waited = waited.join();
        has_rolled_over.store(true, Ordering::Relaxed);
        waited.and(sending.join()).unwrap()
    });
    for fake in &fakes {
        assert_eq!(fake.words("word"), numbered("word", rounds));
        assert_eq!(fake.launches(), 1);
        fake.assert_reachable("afterwards");
    }
    lab.amp("web").ok();
    assert_eq!(web.get("/bus/agents").list().len(), 2);
    assert!(!background(&lab).into_iter().any(Process::is_outdated));
}

#[test]
fn p5_old_and_new_processes_work_together() {
    let lab = Lab::new();
    lab.upgrade();
    let fake = lab.fake_claude("a", &[]);
    lab.upgrade();
    lab.sidecar("a").kill();
    fake.assert_reachable("with a new sidecar under the old broker");
    lab.upgrade();
    lab.broker().kill();
    lab.broker();
    fake.assert_reachable("with a new broker over the old sidecar");
}

#[test]
fn a_broker_with_no_agents_starts_its_successor() {
    let lab = Lab::new();
    lab.upgrade();
    lab.amp("ls").ok();
    let old = lab.broker();
    lab.upgrade();
    old.await_end();
    assert!(!lab.broker().is_outdated());
}

#[test]
fn another_program_in_its_place_ends_nothing() {
    let lab = Lab::new();
    lab.upgrade();
    let fake = lab.fake("a", &[]);
    let before = (lab.broker(), lab.sidecar("a"));
    lab.script("bin/amp", "#!/bin/sh\necho 'a text editor'\n");
    until("the broker has noticed", || {
        let logs = files_under(&lab.home("logs"));
        logs.iter().any(|it| fs::read_to_string(it).unwrap().contains("is not a working amp"))
    });
    lab.run(amp_binary().to_str().unwrap()).args(["send", "a", "still-there"]).ok();
    fake.await_prompt("still-there");
    assert!(before.0.is_alive() && before.1.is_alive());

    lab.upgrade();
    before.1.await_end();
    fake.assert_reachable("and after a good one");
}

#[test]
fn restart_is_not_refused_for_a_service_that_has_yet_to_follow_an_upgrade() {
    let lab = Lab::new();
    lab.upgrade();
    for keeps_the_old in [false, true] {
        let _service = lab.amp("service run").stream();
        lab.broker();
        if keeps_the_old {
            fs::rename(lab.path("bin/amp"), lab.path("bin/amp-old")).unwrap();
        }
        lab.upgrade();
        lab.amp("service restart").ok();
        assert_eq!(lab.broker().program(), "amp");
        lab.amp("down").ok();
    }
}

#[test]
fn restart_moves_everything_to_a_binary_at_another_path() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let other = lab.path("bin/amp-next");
    lab.run("cp").arg(amp_binary()).arg(other).ok();
    let (broker, service) = (lab.broker(), lab.amp("service run").stream());
    broker.await_end();
    lab.run("amp-next service restart").refused(&["amp service install"]);
    drop(service);

    assert_eq!(lab.run("amp-next doctor").json()["checks"].named("broker")["status"], "warning");
    lab.run("amp-next service restart").ok();
    until("the sidecar runs the other", || lab.sidecar("a").program() == "amp-next");
    assert_eq!(lab.broker().program(), "amp-next");
    assert_eq!(lab.home("broker/amp").read_link().unwrap(), lab.path("bin/amp-next"));
    fake.assert_reachable("hello");
    assert_eq!(fake.launches(), 1);
}

#[test]
fn an_amp_at_another_path_that_finds_the_broker_gone_does_not_capture_the_upgrade() {
    let lab = Lab::new();
    lab.upgrade();
    lab.run("cp").arg(amp_binary()).arg(lab.path("bin/amp-other")).ok();
    // With no sidecar, `finder` is the only one to notice. The claim's age is set, and not waited for.
    let next_broker = |finder: &str, claimed: &str| {
        lab.broker().kill();
        lab.run("touch -c -h -d").arg(claimed).arg(lab.home("broker/successor")).ok();
        lab.run(finder).arg("ls").ok();
        lab.broker().program()
    };

    lab.amp("ls").ok();
    let old = lab.broker();
    lab.upgrade();
    old.await_end();
    assert_eq!(next_broker("amp-other", "now"), "amp");

    lab.run("amp-other service restart").ok();
    assert_eq!(next_broker("amp", "now"), "amp-other");
    assert_eq!(next_broker("amp", "1 minute ago"), "amp");
}

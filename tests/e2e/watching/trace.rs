//! `amp trace` on one host.

use amp_mesh_tests::fake::{Dialog, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};

use super::{await_holdup, step};
use crate::short;

#[test]
fn a_message_shows_each_step_and_all_that_it_waited_for_also_after_a_restart() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let id = lab.send("a", "the mail; #35; <b>");
    let waiting = await_holdup(&lab, &id, "busy");
    assert_eq!((waiting.text("state"), &waiting["ended"]), ("stored", &false.into()));
    fake.steer(Steer::Open(Dialog::Known));
    await_holdup(&lab, &id, "blocked");
    lab.amp("pause a").ok();
    await_holdup(&lab, &id, "paused");
    [Steer::Dismiss, Steer::Finish].into_iter().for_each(|steer| drop(fake.steer(steer)));
    lab.amp("unpause a").ok();
    lab.await_status(&id, "delivered");
    lab.amp("down").ok();

    let trace = lab.amp("trace").arg(short(&id)).json();
    assert_eq!((trace.text("kind"), trace.text("state")), ("message", "delivered"));
    assert_eq!(trace["steps"].column("step"), ["queued", "stored", "typing", "delivered"]);
    assert_eq!(step(&trace, &id, "stored")["why"].column("cause"), ["busy", "blocked", "paused"]);
    let durations = trace["steps"].list().iter().filter_map(|step| step["duration_ms"].as_u64());
    assert_eq!(trace["duration_ms"], durations.sum::<u64>());

    let text = lab.amp("trace").arg(&id).ok();
    ["me → a", "a was busy", "a was blocked", "proven by"]
        .iter()
        .for_each(|it| assert_has(&text, it));
    let diagram = lab.amp("trace --mermaid").arg(&id).ok();
    assert!(diagram.starts_with("sequenceDiagram\n    participant p0 as me\n"), "{diagram}");
    assert_has(&diagram, "the mail#59; #35;35#59; #60;b#62;\n");
    assert_has(&diagram, "Note over p1: stored");
    lab.amp("trace ffffffffff").refused(&["ffffffffff"]);
    lab.amp("trace").arg("not an id").refused(&[]);
}

#[test]
fn mail_that_never_arrives_says_how_it_ended() {
    let lab = Lab::new();
    lab.fake("a", &[]);
    lab.amp("stop a").ok();
    let (brief, late) = (lab.send("a --ttl 1s", "brief"), lab.send("a --in 1h", "late"));
    await_holdup(&lab, &late, "delay");
    await_holdup(&lab, &crate::teams::add(&lab, "unclaimed"), "board");
    lab.await_status(&brief, "expired");
    let trace = lab.amp("trace").arg(&brief).json();
    assert_eq!(trace["steps"].column("step"), ["queued", "stored", "expired"]);
    assert_eq!(step(&trace, &brief, "stored")["why"].column("cause"), ["stopped"]);
}

#[test]
fn a_run_shows_the_work_of_every_stage_and_nothing_else() {
    let lab = Lab::new();
    for name in ["plan", "code"] {
        lab.fake(name, &[Steer::Report(format!("by {name}"))]);
    }
    let run = lab.amp("run").args(["plan -> code", "the request"]).json();
    let other = lab.amp("handoff plan unrelated").json();
    let trace = lab.amp("trace").arg(run.text("run")).json();
    assert_eq!((trace.text("kind"), trace.text("state")), ("run", "done"));
    let working = trace["steps"].list().iter().filter(|step| step["step"] == "working");
    assert_eq!(Vec::from_iter(working.map(|step| step.text("to"))), ["amp-team", "plan", "code"]);
    assert_lacks(trace.to_string(), "unrelated");

    let task = lab.amp("trace").arg(other.text("task")).json();
    assert_eq!((task.text("kind"), task.text("state")), ("task", "done"));
    assert_eq!(task["messages"].column("preview"), ["unrelated", "by plan"]);
}

//! Reaching an agent that stays busy.

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};
use serde_json::json;

use crate::session::{Session, for_each_cli, with_session};
use crate::short;

const URGENT: &str = "stop: the <plan> & \"all\"\nhas changed";

for_each_cli!(q4_a_busy_agent_is_reached);

fn q4_a_busy_agent_is_reached(cli: Cli) {
    with_session(
        cli,
        |_| {},
        |session| {
            an_interrupt_ends_the_turn(session);
            urgent_mail_enters_the_turn_or_is_said_to_wait(session);
            if has_safe_points(cli) {
                a_subagent_is_not_given_it(session);
            }
        },
    );
}

fn has_safe_points(cli: Cli) -> bool {
    !matches!(cli, Cli::Aider | Cli::Gemini)
}

fn an_interrupt_ends_the_turn(session: &Session) {
    let (lab, name) = (session.lab, session.cli.name());
    assert_eq!(lab.amp("interrupt").arg(name).json()["interrupted"], false);
    session.mock.when("think for ever", |_| Reply::Hold);
    lab.send(name, "think for ever");
    session.mock.await_request("think for ever");
    lab.await_state(name, "busy");
    assert_eq!(lab.amp("interrupt").arg(name).json()["interrupted"], true);
    session.tell("the next thing");
    assert_eq!(session.mock.requests().len(), 2);
}

fn urgent_mail_enters_the_turn_or_is_said_to_wait(session: &Session) {
    let Session { cli, lab, mock, .. } = session;
    let enters = has_safe_points(*cli);
    mock.later("work on", if enters { Reply::Tool("whoami", json!({})) } else { Reply::Text });
    lab.send(cli.name(), "work on");
    mock.await_request("work on");
    let ordinary = session.hold("busy");
    let sent = lab.amp("send --priority urgent").args([cli.name(), URGENT]).json();
    assert_has(sent.text("waits"), if enters { "next tool call" } else { "its turn to end" });
    lab.await_status(sent.text("id"), "stored");
    mock.release();

    let request = session.assert_arrives(sent.text("id"));
    if enters {
        assert_has(&request.news, "has changed");
        // The tool's result is in the same request, so the turn had not ended.
        assert_has(&request.news, "unread");
        assert_lacks(&request.news, short(&ordinary));
    }
    session.assert_arrives(&ordinary);
}

fn a_subagent_is_not_given_it(session: &Session) {
    const JOB: &str = "a job for the subagent";
    let Session { cli, lab, mock, .. } = session;
    let call = session.subagent_call(JOB).unwrap();
    mock.when("delegate this", |_| call);
    mock.later(JOB, Reply::Tool("whoami", json!({})));
    lab.deliver(cli.name(), "delegate this");
    mock.await_request(JOB);
    let sent =
        lab.amp("send --priority urgent --wait stored").args([cli.name(), "not for you"]).json();
    mock.release();
    assert_has(mock.await_request(short(sent.text("id"))).conversation, "delegate this");
}

#[test]
fn q4_the_sender_sees_the_state_the_place_in_line_and_the_age() {
    let lab = Lab::new();
    let _fake = lab.busy_fake("coder");
    let first = lab.send_held("coder", "first", "busy");
    let urgent = lab.amp("send coder now --priority urgent --wait stored").exits(0);
    assert_has(&urgent.stderr, "coder is busy, and even urgent mail waits");
    assert_has(&urgent.stderr, "amp interrupt coder");

    let status = lab.status(&first);
    assert_eq!((&status["state"], &status["position"]), (&json!("stored"), &json!(2)));
    assert!(status["age_seconds"].is_u64());
    assert_has(lab.amp("status").arg(&first).ok(), "number 2 in line");
    let task = lab.amp("assign coder x --priority urgent").json();
    assert_has(task["warnings"].to_string(), "coder is busy");
}

#[test]
fn an_interrupt_touches_no_draft_and_ends_a_shells_job() {
    let lab = Lab::new();
    let fake = lab.fake("coder", &[]);
    fake.steer(Steer::Type("half a thought".into()));
    assert_has(lab.amp("interrupt coder").ok(), "nothing was pressed; coder has a draft");
    assert_eq!(fake.received(), "");

    lab.require("sleep");
    lab.amp("spawn shell --raw --idle ^[$#]$ --env PS1=$ -- sh").ok();
    lab.send("shell", "sleep 1000");
    lab.await_state("shell", "busy");
    assert_eq!(lab.amp("interrupt shell").json()["state"], "idle");
}

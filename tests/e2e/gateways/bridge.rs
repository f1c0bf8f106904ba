//! A program that speaks JSON lines.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use amp_mesh_tests::{Json, Lab, assert_has, eventually, until};

use super::{HOSTILE, assert_wrapped, await_gateway};

#[test]
fn the_example_carries_mail_both_ways_and_is_started_again_when_it_dies() {
    let lab = Lab::new();
    lab.require("node");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/bridge/socket-chat.mjs");
    let coder = lab.fake("coder", &[]);
    lab.amp("gateway add bridge --name socket --allow local --agent coder -- node")
        .args([example, "chat.sock"])
        .ok();
    let early = coder.send("socket", "before anybody listens");
    await_gateway(&lab, "socket", "waiting");
    let first = lab.processes_with("socket-chat")[0];
    first.kill();
    until("another runs", || lab.processes_with("socket-chat").iter().any(|it| *it != first));

    let mut chat =
        eventually("it listens again", || UnixStream::connect(lab.path("work/chat.sock")).ok());
    chat.set_read_timeout(Some(Duration::from_secs(40))).unwrap();
    writeln!(chat, "question {HOSTILE}").unwrap();
    assert_wrapped(&coder.await_prompt("question"), r#"source="bridge" sender="local""#);
    assert_eq!(
        BufReader::new(&chat).lines().next().unwrap().unwrap(),
        "coder: before anybody listens"
    );
    lab.await_status(&early, "delivered");

    lab.amp("gateway rm socket").ok();
    until("it has ended", || lab.processes_with("socket-chat").is_empty());
}

#[test]
fn nonsense_is_answered_a_repeat_is_stored_once_and_last_words_are_shown() {
    let lab = Lab::new();
    let coder = lab.fake("coder", &[]);
    lab.write("work/secrets", "OWN_TOKEN=made-up-token");
    let script = r#"#!/bin/sh
        said='{"type": "message", "id": 1, "sender": 7, "text": "@coder once"}'
        printf 'nonsense\r\n%s\r\n%s\n' "$said" "$said"
        head -n 3 > answers.part; mv answers.part answers
        echo "no login with $OWN_TOKEN" >&2"#;
    lab.script("work/bridge", script);
    lab.amp("gateway add bridge --allow 7 --secrets secrets -- ./bridge").ok();
    until("it has failed", || {
        await_gateway(&lab, "bridge", "unreachable")
            .text("detail")
            .contains("no login with [secret]")
    });
    let answers = std::fs::read_to_string(lab.path("work/answers")).unwrap();
    assert_has(answers.lines().next().unwrap(), r#""type":"error""#);
    assert_eq!(answers.matches(r#""type":"stored""#).count(), 2);
    coder.assert_reachable("later");
    assert_eq!(coder.words("once").len(), 1);
}

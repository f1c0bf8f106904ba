//! The commands that send, read and look up mail.

use std::fs;

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use serde_json::json;

use crate::{numbered, short};

#[test]
fn status_and_read_give_back_what_was_sent() {
    let lab = Lab::new();
    lab.busy_fake("a");
    let body = "  exact \r\n\ttext\x1b[0m\n\n";
    let flags = r#"--priority high --subject Review --type task --context {"pr":7} --wait stored"#;
    let id = lab.send(&format!("A {flags}"), body);

    let status = lab.status(short(&id));
    let keys = ["id", "from", "to", "state", "origin", "priority", "type", "subject"];
    assert_eq!(
        keys.map(|key| status.text(key)),
        [&id, "me", "a", "stored", "person", "high", "task", "Review"]
    );
    let read = lab.amp("read").arg(short(&id)).json();
    assert_eq!(["id", "from", "to", "body"].map(|key| read.text(key)), [&id, "me", "a", body]);
    assert_eq!((&read["verified"], &read["context"]), (&json!(true), &json!({"pr": 7})));
    assert_has(lab.amp("read").arg(&id).ok(), "exact");
    assert_has(lab.amp("status").arg(&id).ok(), "stored");
    assert_eq!(lab.status(&id)["state"], "stored", "the sender's reading is not a delivery");
}

#[test]
fn an_ambiguous_prefix_lists_its_ids() {
    let lab = Lab::new();
    lab.busy_fake("a");
    // More ids than there are hex digits.
    let sent = lab.send_lines("a", numbered("m-", 17)).exits(0).json_lines();
    let mut digits: Vec<&str> = sent.column("id").iter().map(|id| &id[..1]).collect();
    digits.sort_unstable();
    let shared = digits.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
    lab.amp("status").arg(shared).refused(&["several"]);
}

#[test]
fn a_wait_that_runs_out_exits_with_3_and_the_mail_goes_on() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let sent = lab.amp("send a patience --wait delivered --timeout 500ms --json").exits(3).json();
    let doomed = lab.amp("send a hurry --wait delivered --ttl 500ms --json").exits(1).json();
    assert_eq!(doomed["state"], "expired");
    fake.steer(Steer::Finish);
    fake.assert_delivered_once(sent.text("id"), "patience");
}

#[test]
fn jsonl_answers_each_line_without_waiting_for_the_next() {
    let lab = Lab::new();
    lab.busy_fake("a");
    let mut stream = lab.amp("send --jsonl").stream();
    for priority in ["low", "urgent"] {
        stream.write(&json!({"to": "a", "body": "hello", "priority": priority}));
        let result = stream.find(|_| true);
        assert_eq!(result["state"], "stored");
        assert_eq!(lab.status(result.text("id"))["priority"], priority);
    }
    stream.write(&json!({"to": "a", "body": "hello", "ttl": "2s"}));
    lab.await_status(stream.find(|_| true).text("id"), "expired");
    assert_eq!(stream.close(), Some(0));
}

#[test]
fn a_reply_goes_back_in_the_same_thread() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let question = lab.deliver("a", "ready?");
    let answer = fake.amp(&format!("reply {} yes --json", short(&question))).exits(0).json();
    let answer = answer.text("id");
    assert_eq!(lab.await_my_mail(|status| status["id"] == answer)["body"], "yes");
    let thanks = lab.amp(format!("reply {answer} -")).stdin("thanks").json();
    fake.assert_delivered_once(thanks.text("id"), "thanks");

    let status = lab.status(answer);
    assert_eq!(
        ["from", "to", "type", "reply_to"].map(|key| status.text(key)),
        ["a", "me", "response", &question]
    );
    assert_eq!(lab.status(thanks.text("id")).text("thread"), status.text("thread"));
}

#[test]
fn mail_that_its_recipient_reads_is_delivered_and_not_typed() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let [fetched, typed] =
        ["fetched mail", "typed mail"].map(|body| lab.send("a --wait stored", body));
    for _ in 0..2 {
        let inbox = fake.amp("inbox --json").exits(0).json();
        assert_eq!(inbox.column("id"), [&fetched, &typed]);
        assert_eq!(
            (inbox.column("from"), inbox.column("state")),
            (vec!["me"; 2], vec!["stored"; 2])
        );
    }
    assert_has(fake.amp(&format!("read {fetched}")).exits(0).stdout, "fetched mail");
    assert_eq!(lab.await_status(&fetched, "delivered")["evidence"], "fetch");

    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&typed, "typed mail");
    assert_lacks(fake.received(), "fetched mail");
    assert_eq!(lab.amp("inbox a").json().list().len(), 0);
    assert_eq!(lab.amp("inbox a --all").json().column("state"), ["delivered"; 2]);
}

#[test]
fn an_attachment_is_a_copy_that_the_agent_can_open() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let original = lab.write("work/notes.txt", "abc");
    let id = lab.send("a --attach notes.txt", "see the notes");
    fs::remove_file(original).unwrap();
    fake.steer(Steer::Finish);
    let prompt = fake.assert_delivered_once(&id, "see the notes");

    let attachment = &lab.amp("read").arg(id).json()["attachments"][0];
    assert_eq!((attachment.text("name"), attachment["size"].as_u64()), ("notes.txt", Some(3)));
    assert_eq!(
        attachment["sha256"],
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
    assert_eq!(fs::read(attachment.text("path")).unwrap(), b"abc");
    assert_has(prompt, "notes.txt");
}

#[test]
fn log_filters_and_searches() {
    let lab = Lab::new();
    let (a, _) = (lab.fake("a", &[]), lab.busy_fake("b"));
    let first = lab.deliver("a", "about apples");
    let second = a.send("b --wait stored", "about pears");
    let third = lab.send(&format!("b --wait stored --reply-to {first}"), "more apples");
    for (filter, expected) in [
        ("", vec![&first, &second, &third]),
        ("--from a", vec![&second]),
        ("--to b", vec![&second, &third]),
        ("--agent a", vec![&first, &second]),
        ("--state stored", vec![&second, &third]),
        (&format!("--thread {first}"), vec![&first, &third]),
        ("--search apples", vec![&first, &third]),
        ("--since 1h -n 1", vec![&third]),
        ("--since 1ms", vec![]),
    ] {
        // The index is fed off the path of delivery, so it may lag.
        until(&format!("`log {filter}` lists {expected:?}"), || {
            lab.amp(format!("log --json {filter}")).exits(0).json_lines().column("id") == expected
        });
    }
    assert_has(lab.amp("log").ok(), short(&second));
}

#[test]
fn log_follow_prints_each_change_of_state() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let mut log = lab.amp("log --follow --json").stream();
    let id = lab.send("a", "the mail");
    log.find(|line| line["id"] == id && line["state"] == "stored");
    fake.steer(Steer::Finish);
    assert_eq!(log.find(|line| line["id"] == id)["state"], "delivered");
}

#[test]
fn output_into_a_closed_pipe_is_no_crash() {
    let lab = Lab::new();
    lab.busy_fake("a");
    let id = lab.send("a", &"line\n".repeat(100_000));
    let outcome = lab.run("sh -c").arg(format!("amp read {id} | head -n 1")).exits(0);
    assert_eq!(outcome.stderr, "");
}

//! Mail waits in order, goes once, and ends in a state that is true.

use std::path::Path;
use std::{fs, thread};

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use redb::{Database, ReadableTable, TableDefinition};
use serde_json::json;

use crate::{QUICK_DOUBT, numbered, short};

#[test]
fn q1_a_newly_started_or_silent_agent_gets_its_mail() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[]);
    fake.spawn("").ok();
    fake.assert_reachable("straight after the spawn");
    lab.amp("wait a --state draft --timeout 2s").exits(3);
    fake.assert_reachable("after a silence");
}

#[test]
fn q1_sends_around_the_end_of_a_turn_strand_nothing() {
    let lab = Lab::new();
    for fake in lab.both_fakes(&[]) {
        let bodies = numbered("m-", 12);
        let mut last = String::new();
        for (round, body) in bodies.iter().enumerate() {
            // Each send follows the last prompt at once, so it lands before, at or after the end.
            fake.steer(Steer::TurnLength(round as u64 * 10));
            last = lab.send(&fake.name, body);
            fake.await_prompt(body);
        }
        fake.assert_delivered_once(&last, &bodies[11]);
        assert_eq!(fake.words("m-"), bodies);
    }
}

#[test]
fn q2_late_confirmation_is_doubt_and_then_delivery_but_never_a_second_paste() {
    let lab = Lab::new();
    lab.configure(QUICK_DOUBT);
    let fake = lab.fake_claude("a", &[Steer::OnEnter(vec![Steer::HoldEcho(true)])]);
    let id = lab.send("a", "slow mail");
    lab.await_status(&id, "uncertain");

    fake.steer(Steer::HoldEcho(false));
    assert_eq!(lab.await_status(&id, "delivered")["evidence"], "hook");
    lab.deliver("a", "the next");
    assert_eq!(fake.received().matches("slow mail").count(), 1);
}

#[test]
fn q2_a_paste_that_shows_late_is_not_repeated() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    fake.assert_reachable("warm up");
    fake.steer(Steer::OnPaste(vec![Steer::HoldEcho(true)]));
    let send = lab.amp("send a slow-mail --wait delivered --timeout 4s --json").exits(3).json();
    assert_eq!((fake.pastes(), fake.keys_after_paste().as_str()), (2, ""));

    fake.steer(Steer::HoldEcho(false));
    fake.assert_delivered_once(send.text("id"), "slow-mail");
}

#[test]
fn q2_a_key_makes_a_repeated_send_harmless() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let id = lab.send("a --key deploy-7", "deploy");
    assert_eq!(lab.send("a --key deploy-7", "deploy"), id);
    lab.await_status(&id, "delivered");
    lab.broker().kill();
    assert_eq!(lab.send("a --key deploy-7", "deploy"), id);

    assert_ne!(lab.deliver("a --key deploy-8", "another"), id);
    fake.assert_delivered_once(&id, "deploy");
}

#[test]
fn q3_unknown_ambiguous_and_own_addresses_fail_at_once() {
    let lab = Lab::new();
    let [reviewer, ..] = ["reviewer", "worker-1", "worker-2"].map(|name| lab.fake(name, &[]));
    lab.amp("send reveiwer hi").refused(&["reveiwer", "\"reviewer\""]);
    lab.amp("send worker hi").refused(&["worker-1", "worker-2"]);
    lab.amp("send reviewer@elsewhere hi").refused(&["elsewhere"]);
    lab.amp("send me hi").refused(&[]);
    reviewer.amp("send reviewer hi").refused(&[]);
    lab.amp("inbox reveiwer").refused(&["\"reviewer\""]);
    assert_eq!(lab.amp("log --json").ok(), "");
}

#[test]
fn q3_mail_for_a_stopped_agent_is_offline_and_its_expiry_is_reported() {
    let lab = Lab::new();
    lab.fake("a", &[]);
    lab.amp("stop a").ok();
    let sent = lab.amp("send a hello --ttl 1s").json();
    assert_eq!(sent["offline"], true);

    lab.await_status(sent.text("id"), "expired");
    let notice = lab.await_my_mail(|status| status["origin"] == "system");
    assert_has(notice.text("body"), short(sent.text("id")));
    assert_has(notice.text("body"), "expired");
}

#[test]
fn q3_a_notice_starts_no_turn_and_rides_with_the_next_mail() {
    let lab = Lab::new();
    let (sender, _) = (lab.fake("sender", &[]), lab.busy_fake("busy"));
    let id = sender.send("busy --ttl 500ms", "too late");
    lab.await_status(&id, "expired");
    until("the notice waits", || lab.amp("inbox sender").json().list().len() == 1);
    lab.await_why("sender", "idle");
    assert_eq!(sender.received(), "");

    let prompt = sender.assert_reachable("real mail");
    assert_has(&prompt, "(system)");
    assert_has(&prompt, short(&id));
}

#[test]
fn q5_waiting_mail_is_one_batch_most_urgent_first_with_ages() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let send = |body: &String| {
        let priority = body.split('-').nth(1).unwrap();
        lab.send(&format!("a --wait stored --priority {priority}"), body)
    };
    let [low, normal, high, urgent] =
        [("m-low-", 2), ("m-normal-", 4), ("m-high-", 2), ("m-urgent-", 2)]
            .map(|(p, n)| numbered(p, n));
    let [low_ids, normal_ids, urgent_ids, high_ids] =
        [&low, &normal, &urgent, &high].map(|bodies| bodies.iter().map(send).collect::<Vec<_>>());
    let ids = [urgent_ids, high_ids, normal_ids, low_ids].concat();
    assert_eq!(lab.amp("inbox a").json().column("id"), ids);
    // Younger mail shows no age.
    lab.amp("wait a --state idle --timeout 10s").exits(3);

    fake.steer(Steer::Finish);
    let prompt = fake.assert_delivered_once(&ids[9], &low[1]);
    assert_eq!(prompt.matches("s ago").count(), 10, "{prompt}");
    assert_eq!(fake.prompts().len(), 1);
    assert_eq!(fake.words("m-"), [urgent, high, normal, low].concat());
}

#[test]
fn q5_a_batch_is_capped_and_the_rest_follows() {
    let lab = Lab::new();
    lab.configure("[mail]\nturn_bytes = 4096\n");
    let fake = lab.busy_fake("a");
    let words = numbered("m-", 10);
    let sent = lab.send_lines("a", words.iter().map(|word| format!("{word} {}", "x".repeat(900))));
    let sent = sent.exits(0).json_lines();

    fake.steer(Steer::Finish);
    fake.assert_delivered_once(sent[9].text("id"), &words[9]);
    assert_eq!(fake.words("m-"), words);
    let sizes: Vec<usize> = fake.prompts().iter().map(String::len).collect();
    assert!(sizes.len() < 10 && sizes.iter().all(|size| *size <= 4096), "{sizes:?}");
}

#[test]
fn q5_withdrawn_replaced_and_expired_mail_is_logged_and_not_typed() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let withdrawn = lab.send("a", "stale order 1");
    let replaced = lab.send("a --wait stored", "stale order 2");
    let expired = lab.send("a --ttl 500ms", "stale order 3");
    lab.amp("withdraw").arg(&withdrawn).ok();
    let fresh = lab.send(&format!("a --replaces {replaced}"), "fresh order");
    for (id, state) in [(&withdrawn, "withdrawn"), (&replaced, "withdrawn"), (&expired, "expired")]
    {
        lab.await_status(id, state);
        until("the log has it", || lab.amp("log --json --state").arg(state).ok().contains(id));
    }

    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&fresh, "fresh order");
    assert_lacks(fake.received(), "stale order");
    lab.amp("withdraw").arg(&fresh).refused(&["delivered"]);
}

#[test]
fn q5_old_mail_goes_to_a_resumed_agent_and_not_to_a_new_one_of_its_name() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    lab.amp("stop a").ok();
    let kept = lab.send("a", "for the same agent");
    lab.amp("resume a").ok();
    fake.assert_delivered_once(&kept, "for the same agent");

    lab.amp("stop a").ok();
    let stale = lab.send("a --wait stored", "for the old agent");
    lab.amp("rm a --force").ok();
    let successor = lab.fake("a", &[]);
    successor.assert_reachable("for the new agent");
    assert_eq!(lab.await_status(&stale, "failed")["failure"], "removed");
    assert_lacks(successor.received(), "for the old agent");
}

#[test]
fn q6_many_writers_at_once_lose_nothing() {
    let lab = Lab::new();
    lab.busy_fake("a");
    let write = |writer| {
        let sent = lab.send_lines("a", numbered(&format!("w{writer}-"), 50)).exits(0).json_lines();
        assert_eq!(sent.column("state"), ["stored"; 50]);
        sent
    };
    let sent = thread::scope(|scope| {
        let writers: Vec<_> = (0..12).map(|writer| scope.spawn(move || write(writer))).collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect::<Vec<_>>()
    });
    lab.sidecar("a").kill();
    lab.sidecar("a");

    let inbox = lab.amp("inbox a").json();
    assert_eq!(inbox.list().len(), 12 * 50);
    for ids in sent.iter().map(|sent| sent.column("id")) {
        let mut stored = inbox.column("id");
        stored.retain(|id| ids.contains(id));
        assert_eq!(stored, ids);
    }
}

#[test]
fn q6_brokers_that_start_at_once_leave_one() {
    let lab = Lab::new();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(lab.amp("ls").json().list().len(), 0));
        }
    });
    assert_eq!(lab.amp("doctor --json").outcome().json()["broker_pid"], lab.broker().0);
}

#[test]
fn q6_a_second_owner_of_a_mailbox_steps_back() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let owners = (lab.broker(), lab.sidecar("a"));
    for process in ["broker", "sidecar a"] {
        let second = lab.amp(process).arg("--home").arg(lab.home("")).outcome();
        assert_lacks(second.stderr, "panicked");
    }
    fake.assert_reachable("the mail");
    assert_eq!((lab.broker(), lab.sidecar("a")), owners);
}

/// Lets `damage` change the second of three stored messages, and expects the other two to arrive.
fn assert_damage_is_stepped_over(damage: impl FnOnce(&Path)) {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let ids = ["m-before", "m-original", "m-after"].map(|body| lab.send("a --wait stored", body));
    lab.amp("down").ok();
    damage(&lab.home("mailboxes/a/mail.redb"));

    lab.amp("resume a").ok();
    fake.assert_delivered_once(&ids[2], "m-after");
    assert_eq!(fake.words("m-"), ["m-before", "m-after"]);
    assert_eq!(lab.await_status(&ids[1], "failed")["failure"], "damaged");
}

fn tampered(mut bytes: Vec<u8>) -> Vec<u8> {
    while let Some(at) = bytes.windows(10).position(|window| window == b"m-original") {
        bytes[at..at + 10].copy_from_slice(b"m-tampered");
    }
    bytes
}

#[test]
fn q6_one_record_that_rotted_on_disk_does_not_block_the_rest() {
    assert_damage_is_stepped_over(|store| {
        fs::write(store, tampered(fs::read(store).unwrap())).unwrap()
    });
}

/// Through redb, so that only the signature can tell.
fn alter_a_record(store: &Path) {
    let database = Database::open(store).unwrap();
    let write = database.begin_write().unwrap();
    let mut table = write.open_table(TableDefinition::<u64, &[u8]>::new("envelopes")).unwrap();
    let rows = table.iter().unwrap().flatten();
    let rows: Vec<_> = rows.map(|(key, value)| (key.value(), value.value().to_vec())).collect();
    for (key, bytes) in rows {
        table.insert(key, &*tampered(bytes)).unwrap();
    }
    drop(table);
    write.commit().unwrap();
}

#[test]
fn q6_one_altered_record_in_a_sound_store_does_not_block_the_rest() {
    assert_damage_is_stepped_over(alter_a_record);
}

#[test]
fn an_agent_cannot_fetch_altered_mail_either() {
    let lab = Lab::new();
    // Busy from every start, so that only a fetch can reach the mail.
    let fake = Fake::prepare(&lab, "a", &[Steer::Busy]);
    fake.spawn("").ok();
    lab.await_state("a", "busy");
    let id = lab.send("a --wait stored", "m-original");
    lab.amp("down").ok();
    alter_a_record(&lab.home("mailboxes/a/mail.redb"));
    lab.amp("resume a").ok();
    lab.await_state("a", "busy");

    fake.amp(&format!("read {id}")).refused(&["damaged"]);
    let mut mcp = crate::mcp::server_of(&lab, &fake);
    assert_has(mcp.call("read_message", json!({"id": id})).unwrap_err(), "damaged");
    assert_eq!(mcp.call("inbox", json!({})).unwrap()["messages"], json!([]));
}

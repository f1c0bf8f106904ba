//! Bad input gets a quick error with its cause and the next step, and costs no accepted mail.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::{Fault, Json, Lab, Mcp, Trap, assert_has, eventually, until};
use serde_json::json;

#[test]
fn an_unknown_name_or_id_is_refused_by_every_command() {
    let lab = Lab::new();
    lab.fake("reviewer", &[]);
    for command in ["why", "peek", "attach", "stop", "resume", "rm", "inbox", "wait --state idle"] {
        lab.amp(command).arg("reveiwer").refused(&["reveiwer", "did you mean \"reviewer\""]);
    }
    for command in
        ["status ID", "read ID", "withdraw ID", "reply ID hi", "send reviewer hi --reply-to ID"]
    {
        lab.amp(command.replace("ID", "0123456789")).refused(&["0123456789"]);
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let lab = Lab::new();
    for (line, culprit) in [
        ("sned a hi", "sned"),
        ("send a", "TEXT"),
        ("send a hi --priority soon", "soon"),
        ("send a hi --ttl eventually", "eventually"),
        ("wait a --state happy", "happy"),
    ] {
        assert_has(lab.amp(line).exits(2).stderr, culprit);
    }
}

#[test]
fn a_body_must_be_utf_8_and_at_most_a_mebibyte() {
    let lab = Lab::new();
    lab.busy_fake("a");
    lab.amp("send a -").stdin(*b"caf\xe9").refused(&["UTF-8"]);
    let argument = lab.amp("send a").arg(OsStr::from_bytes(b"caf\xe9")).outcome();
    assert!(
        matches!(argument.code, Some(1 | 2)) && argument.stderr.contains("UTF-8"),
        "{argument:?}"
    );
    lab.amp("send a -").stdin("x".repeat((1 << 20) + 1)).refused(&["--attach"]);
    lab.run("sh -c").arg("yes | amp send a -").refused(&["--attach"]);

    let largest = lab.send("a --wait stored", &"x".repeat(1 << 20));
    assert_eq!(lab.amp("inbox a").json().column("id"), [largest]);
}

#[test]
fn a_missing_or_oversized_attachment_is_refused() {
    let lab = Lab::new();
    lab.busy_fake("a");
    File::create(lab.path("work/huge")).unwrap().set_len((100 << 20) + 1).unwrap();
    lab.amp("send a hi --attach huge").refused(&["huge", "100"]);
    lab.amp("send a hi --attach missing").refused(&["missing"]);
    assert_eq!(lab.amp("inbox a").json().list().len(), 0);
}

#[test]
fn a_bad_jsonl_line_fails_alone() {
    let lab = Lab::new();
    lab.busy_fake("a");
    let good = json!({"to": "a", "body": "fine"}).to_string();
    let oversized = json!({"to": "a", "body": "x".repeat(2 << 20)}).to_string();
    let bad: [&[u8]; 5] = [
        b"not json",
        br#"{"to": "a"}"#,
        br#"{"to": "nobody", "body": "hi"}"#,
        b"{\"to\": \"a\", \"body\": \"caf\xe9\"}",
        oversized.as_bytes(),
    ];
    let input = [&[good.as_bytes()], &bad[..], &[good.as_bytes()]].concat().join(&b'\n');
    let results = lab.amp("send --jsonl").stdin(input).exits(1).json_lines();

    assert_eq!(results.column("state"), [&["stored"], &["failed"; 5][..], &["stored"]].concat());
    for line in 2..=6 {
        let result = &results[line - 1];
        assert!(
            result["id"].is_null() && result["line"] == line && !result.text("error").is_empty()
        );
    }
}

#[test]
fn a_full_mailbox_pushes_back_and_loses_nothing() {
    assert_full_with_three("pending_messages = 3", "");
    assert_full_with_three("pending_bytes = 6000", &"x".repeat(2000));
}

fn assert_full_with_three(limit: &str, padding: &str) {
    let lab = Lab::new();
    lab.configure(&format!("[mail]\n{limit}\n"));
    let fake = lab.busy_fake("a");
    let mut accepted = Vec::new();
    let refusal = eventually("a send is refused", || {
        let body = format!("m-{}.", accepted.len());
        let send = lab.amp("send a --json").arg(format!("{body} {padding}")).outcome();
        if send.code != Some(0) {
            return Some(send);
        }
        accepted.push(body);
        None
    });
    refusal.refused(&["full"]);
    assert_eq!(lab.amp("inbox a").json().list().len(), 3);

    fake.steer(Steer::Finish);
    fake.await_prompt(accepted.last().unwrap());
    assert_eq!(fake.words("m-"), accepted);
}

#[test]
fn a_broken_config_is_named_with_its_fault() {
    let lab = Lab::new();
    lab.configure("[mail]\nttl = \"soon\"\n");
    lab.amp("ls").refused(&["config.toml", "soon"]);
    let doctor = lab.amp("doctor --json").exits(1).json();
    assert_eq!(doctor["checks"].named("config")["status"], "failed");
}

#[test]
fn a_config_broken_under_running_agents_costs_no_mail() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let id = lab.send("a --wait stored", "accepted");
    let sidecar = lab.sidecar("a");
    lab.configure("[mail\n");
    sidecar.kill();
    lab.amp("ls").refused(&["config.toml"]);

    lab.configure("");
    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&id, "accepted");
}

#[test]
fn under_a_broken_config_schedules_still_hire_and_tools_keep_the_last_good_settings() {
    let lab = Lab::new();
    lab.configure("[tasks]\ndeadline = '5m'\n");
    let (worker, _busy) = (lab.fake_profile("sweeper", "", &[]), lab.busy_fake("a"));
    let mut editor = Mcp::connect(lab.amp("mcp --as editor"));
    lab.script("work/check", "#!/bin/sh\nrm go 2>/dev/null\n");
    lab.amp("schedule add sweep --script check").args(["* * * * * *", "sweeper", "Sweep."]).ok();

    lab.configure("[tasks\n");
    lab.write("work/go", "");
    worker.await_prompt("Sweep.");
    editor.call("assign", json!({"agent_profile": "a", "message": "a job"})).unwrap();
    let left = editor.call("whoami", json!({})).unwrap()["awaits"][0]["seconds_left"].as_u64();
    assert!(left.is_some_and(|seconds| seconds <= 300), "{left:?}");
}

#[test]
fn files_with_crlf_and_a_bom_read_like_clean_ones() {
    let lab = Lab::new();
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    lab.write(
        lab.home("providers/claude.toml"),
        from_windows(&lab.amp("provider show claude").ok()),
    );
    lab.configure(&from_windows("[mail]\nttl = \"1s\"\n"));
    let fake = lab.fake_claude("a", &[]);
    fake.assert_delivered_once(&lab.send("a --ttl 1h", "the mail"), "the mail");
    lab.amp("stop a").ok();
    lab.await_status(&lab.send("a", "short-lived"), "expired");
}

#[test]
fn a_broken_provider_is_named_and_spoils_no_other() {
    let lab = Lab::new();
    lab.write(lab.home("providers/broken.toml"), "no_such_key = [");
    lab.amp("spawn a --provider broken").refused(&["broken.toml"]);
    lab.amp("spawn a --provider claud").refused(&["claud", "claude"]);
    assert_has(lab.amp("spawn a --idle (a -- cat").exits(2).stderr, "unclosed group");
    lab.amp("spawn a --provider claude --dir nowhere").refused(&["nowhere"]);
    lab.fake_claude("a", &[]).assert_reachable("the mail");
}

#[test]
fn a_missing_tmux_is_named() {
    let lab = Lab::new();
    let spawn = lab.amp("spawn a --idle x -- /bin/cat");
    spawn.env("PATH", lab.path("work")).refused(&["tmux", "install"]);
    assert_eq!(lab.amp("ls").json().list().len(), 0);
}

#[test]
fn a_tmux_that_is_too_old_is_named() {
    let lab = Lab::new();
    Trap::install(&lab, "").begin(Fault::Old);
    Fake::prepare(&lab, "a", &[]).spawn("").refused(&["tmux", "2.6", "3.2"]);
    assert_eq!(lab.panes().len(), 0);
}

#[test]
fn a_home_that_is_a_file_is_named() {
    let lab = Lab::new();
    let home = lab.write("amp", "");
    lab.amp("ls").refused(&[home.to_str().unwrap()]);
}

#[test]
fn garbage_on_a_socket_ends_only_that_connection() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let owners = (lab.broker(), lab.sidecar("a"));
    for socket in ["broker/sock", "mailboxes/a/sock"] {
        for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 64], &[0; 64], &[1]] {
            UnixStream::connect(lab.home(socket)).unwrap().write_all(garbage).unwrap();
        }
    }
    fake.assert_reachable("the mail");
    assert_eq!((lab.broker(), lab.sidecar("a")), owners);
}

#[test]
fn a_full_disk_refuses_mail_and_keeps_what_was_accepted() {
    isolated(|isolation| {
        let lab = Lab::new();
        let disk = isolation.small_disk(lab.home(""), 32);
        let fake = lab.busy_fake("a");
        let mut accepted = vec![lab.send("a --wait stored", "m-0.")];
        disk.fill();
        // The stores may have room left inside their files.
        let refusal = eventually("a send is refused", || {
            let body = format!("m-{}. {}", accepted.len(), "x".repeat(200_000));
            let send = lab.amp("send a - --json").stdin(body).outcome();
            if send.code != Some(0) {
                return Some(send);
            }
            accepted.push(send.json().text("id").into());
            None
        });
        refusal.refused(&["space"]);

        disk.free();
        fake.steer(Steer::Finish);
        until("amp takes mail again", || {
            lab.amp("send a room-again --key k").outcome().code == Some(0)
        });
        fake.await_prompt("room-again");
        for id in &accepted {
            lab.await_status(id, "delivered");
        }
        assert_eq!(fake.words("m-"), crate::numbered("m-", accepted.len()));
    });
}

#[test]
fn mail_that_a_full_disk_holds_up_says_so() {
    isolated(|isolation| {
        let lab = Lab::new();
        let disk = isolation.small_disk(lab.home(""), 32);
        let fake = lab.fake("a", &[]);
        lab.pane_of("a").enter_copy_mode();
        // So much that the store has to grow for their claims.
        lab.send_lines("a", (0..60).map(|n| format!("m-{n}. {}", "x".repeat(6000)))).ok();
        disk.fill();
        lab.pane_of("a").leave_copy_mode();
        until("it names the cause", || lab.amp("why a").outcome().stdout.contains("space"));

        disk.free();
        fake.await_prompt("m-59.");
        assert_eq!(fake.words("m-"), crate::numbered("m-", 60));
    });
}

/// Spoils one agent's store, and expects it to be refused, left alone, and usable once restored.
fn assert_store_is_refused(cause: &str, spoil: impl FnOnce(&Path)) {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let before = lab.send("a --wait stored", "sent before");
    lab.amp("down").ok();
    let store = lab.home("mailboxes/a/mail.redb");
    let sound = fs::read(&store).unwrap();
    spoil(&store);
    let spoilt = fs::read(&store).unwrap();

    lab.amp("inbox a").refused(&["mail.redb", cause]);
    lab.amp("resume a").refused(&["mail.redb", cause]);
    let meanwhile = lab.send("a", "sent meanwhile");
    lab.fake("b", &[]).assert_reachable("others are unaffected");
    assert_eq!(lab.status(&meanwhile)["state"], "queued");
    let doctor = lab.amp("doctor --json").exits(1).json();
    assert_eq!(doctor["checks"].named("mailboxes")["status"], "failed");
    lab.amp("down").ok();
    assert!(fs::read(&store).unwrap() == spoilt, "the store was changed");

    fs::write(&store, sound).unwrap();
    lab.amp("resume a").ok();
    fake.assert_delivered_once(&before, "sent before");
    fake.assert_delivered_once(&meanwhile, "sent meanwhile");
}

#[test]
fn an_overwritten_store_is_refused_untouched() {
    assert_store_is_refused("damaged", |store| fs::write(store, [0x5a; 100_000]).unwrap());
}

#[test]
fn a_truncated_store_is_refused_untouched() {
    assert_store_is_refused("damaged", |store| {
        File::options().write(true).open(store).unwrap().set_len(5000).unwrap();
    });
}

#[test]
fn a_newer_store_is_refused_untouched() {
    assert_store_is_refused("newer", |store| {
        let meta = redb::TableDefinition::<&str, u64>::new("meta");
        let database = redb::Database::open(store).unwrap();
        let write = database.begin_write().unwrap();
        write.open_table(meta).unwrap().insert("format", 999).unwrap();
        write.commit().unwrap();
    });
}

#[test]
fn a_store_that_rotted_outside_its_messages_is_refused_untouched() {
    assert_store_is_refused("damaged", |store| {
        let mut bytes = fs::read(store).unwrap();
        while let Some(at) = bytes.windows(6).position(|window| window == b"totals") {
            bytes[at] = b'T';
        }
        fs::write(store, bytes).unwrap();
    });
}

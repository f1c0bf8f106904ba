//! Input past the limits. Most of it never ends, and no process may take more than a little memory,
//! so only a refusal that comes early can pass.

use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;

use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};
use serde_json::json;

/// Sixteen times the largest frame.
const MEGABYTES: u64 = 256;

fn capped() -> Lab {
    let mut lab = Lab::new();
    lab.cap_memory(MEGABYTES);
    lab
}

#[test]
fn endless_or_oversized_input_to_a_command_is_refused_and_costs_no_mail() {
    let lab = capped();
    let (fake, broker) = (lab.busy_fake("a"), lab.broker());
    let kept = lab.send("a", "the only mail");
    let long = |bytes: usize| format!("$(head -c {bytes} /dev/zero | tr '\\0' x)");
    lab.run("truncate -s 8G huge.md").ok();
    let cases = [
        ("yes | amp send a -".to_owned(), "--attach"),
        (format!("yes | amp reply {kept} -"), "--attach"),
        ("yes | amp assign a -".into(), "--attach"),
        ("yes | amp task add -".into(), "--attach"),
        ("yes | amp topic pub news -".into(), "--attach"),
        ("yes | amp note add -".into(), "32 KiB at most"),
        (format!("amp note add {}", long(33 << 10)), "32 KiB at most"),
        ("yes | amp mesh join -".into(), "too long to be a ticket"),
        ("amp send a x --attach /dev/zero".into(), "100 MiB"),
        ("amp send a x --attach huge.md".into(), "100 MiB"),
        (format!("echo x >f; amp send a x {}", "--attach f ".repeat(11)), "attachments"),
        (format!("amp send a x --subject {}", long(257)), "characters in the subject"),
        (format!("amp send a x --key {}", long(257)), "1 to 256 bytes"),
        (format!("amp send {} x", long(64)), "63"),
        ("amp send a x --ttl 4000d".into(), "ten years"),
        ("amp run 'map(a)' x --over /dev/zero".into(), "/dev/zero"),
        ("seq 10001 >lines; amp run 'map(a)' x --over lines".into(), "10000"),
        ("amp spawn b --profile ./huge.md".into(), "huge.md"),
        ("amp spawn b --profile /dev/zero".into(), "/dev/zero"),
        ("amp profile import huge.md".into(), "huge.md"),
        ("amp schedule import huge.md".into(), "huge.md"),
        ("amp up huge.md".into(), "huge.md"),
        ("amp gateway add telegram --secrets /dev/zero".into(), "no regular file"),
        ("amp gateway add telegram --secrets huge.md".into(), "32 MiB"),
    ];
    let mut wrong = Vec::new();
    for (line, cause) in cases {
        // Processor time, which no load on the machine can use up.
        let ran = lab.run("prlimit --cpu=5 sh -c").arg(&line).outcome();
        if !(matches!(ran.code, Some(1 | 2))
            && ran.stderr.contains(cause)
            && !ran.stderr.contains("memory"))
        {
            wrong.push(format!("{line:.60}: {:?} {:.300}", ran.code, ran.stderr));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let line = "(head -c 600000000 /dev/zero; echo; echo '{\"to\": \"a\", \"body\": \"after it\"}') | amp send --jsonl";
    assert_eq!(
        lab.run("sh -c").arg(line).exits(1).json_lines().column("state"),
        ["failed", "stored"]
    );
    lab.run("sh -c").arg("(head -c 600000000 /dev/zero; echo) | amp mcp --as reader").ok();
    fake.run(&["sh", "-c", "yes | amp hook --launch $AMP_MESH_LAUNCH"]).exits(0);
    assert_eq!(lab.amp("inbox a").json().column("preview"), ["the only mail", "after it"]);
    assert_eq!(lab.broker(), broker);
}

#[test]
fn a_file_of_settings_that_never_ends_is_named() {
    for (file, command) in [
        ("config.toml", "ls"),
        ("providers/claude.toml", "spawn a --provider claude"),
        ("profiles/endless.md", "spawn a --profile endless"),
        ("gateways/endless.toml", "gateway test endless"),
    ] {
        let lab = capped();
        let path = lab.write(lab.home(file), "");
        std::fs::remove_file(&path).unwrap();
        symlink("/dev/zero", &path).unwrap();
        let complaint = lab.amp(command).exits(1).stderr;
        assert_has(&complaint, file.split('/').next_back().unwrap().split('.').next().unwrap());
        assert_lacks(&complaint, "memory");
    }
}

#[test]
fn sockets_and_ports_take_no_more_than_a_frame_or_a_body() {
    let lab = capped();
    let (fake, web) = (lab.fake("a", &[]), lab.web(""));
    let daemons = lab.processes_with(" --home ");
    // Announced and never sent, many times over; and then one byte past the limit.
    let header = |length: u32| [&[0, 0][..], &length.to_be_bytes()].concat();
    let connect = |socket: &str, length| {
        let mut stream = UnixStream::connect(lab.home(socket)).unwrap();
        stream.write_all(&header(length)).unwrap();
        stream
    };
    for socket in ["broker/sock", "mailboxes/a/sock"] {
        let _promises = Vec::from_iter((0..40).map(|_| connect(socket, 16 << 20)));
        let _ = connect(socket, (16 << 20) + 1).read_to_end(&mut Vec::new());
        fake.assert_reachable(&format!("past {socket}"));
    }
    let bearer = format!("Authorization: Bearer {}", web.token.as_ref().unwrap());
    for path in ["/bus/messages", "/mcp", "/v1/register"] {
        let curl = format!(
            "yes | curl -s -o /dev/null -w '%{{http_code}}' -T - -X POST -H '{bearer}' \
            -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' {}{path}",
            web.url
        );
        // It may hang up before curl has read the answer.
        let status = lab.run("sh -c").arg(curl).outcome().stdout;
        assert!(["413", "100", "000"].contains(&&*status), "{path}: {status}");
    }
    let large = |key: &str, value| {
        web.call("POST /bus/messages", json!({"to": "a", "body": "x", key: value}))
    };
    large("body", json!("x".repeat((1 << 20) + 1))).is(413);
    assert_has(
        large("context", json!({"k": "x".repeat(256 << 10)})).is(413).to_string(),
        "bytes of context",
    );
    web.get("/health");
    assert_eq!(lab.processes_with(" --home "), daemons);
}

//! Frames that no amp would send, from a host of the test's own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use amp_mesh_link::{Channel, Endpoint, Frame};
use amp_mesh_protocol::{
    Content, Envelope, ErrorCode, FrameKind, Manifest, MessageId, Origin, Party, Post, Priority,
    SecretKey, Signed, Timestamp, limits,
};
use amp_mesh_tests::network::{Host, NatsServer, Sshd, networked};
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};
use serde_json::{Value, json};

use super::assert_arrives;
use super::nats::only_by_nats;

fn key_of(host: &Host, name: &str) -> SecretKey {
    let text = std::fs::read(host.home(&format!("mailboxes/{name}/key"))).unwrap();
    SecretKey::from_seed(hex::FromHex::from_hex(text).unwrap())
}

/// A post that says that it is from the mailbox `me` with the key `from`.
fn post(from: &SecretKey, to: &SecretKey, body: &str, signer: &SecretKey) -> Frame {
    let party =
        |name: &str, key: &SecretKey| Party { address: name.parse().unwrap(), key: key.public() };
    let (id, now, from) = (MessageId::random(), Timestamp::now(), party("me", from));
    let envelope = Envelope {
        id,
        from: from.clone(),
        to: party("tester", to),
        origin: Origin::Person,
        sent_at: now,
        expires_at: now + Duration::from_secs(3600),
        priority: Priority::Low,
        sequence: 0,
        thread: id,
        reply_to: None,
        quiet: false,
        content: Content::text(body),
        extensions: BTreeMap::new(),
    };
    let manifest = Manifest {
        from,
        to: to.public(),
        floors: [0; 4],
        gaps: [(0, 0); 4],
        withdrawn: Vec::new(),
    };
    let (manifest, envelopes) =
        (Signed::new(&manifest, signer), vec![Signed::new(&envelope, signer)]);
    Frame::postcard(FrameKind::POST, &Post { manifest, envelopes, receipt: None })
}

/// Sends each frame from `host` under `key`, and returns the code of each refusal.
fn offer(host: &Host, key: &SecretKey, to: SocketAddr, frames: &[Frame]) -> Vec<Option<ErrorCode>> {
    let talk = async || {
        let endpoint = Endpoint::bind("0.0.0.0:0".parse().unwrap(), key, false).unwrap();
        let channel: Option<Channel> = endpoint.dial(&[to], |_| true).await.ok().map(|it| it.0);
        let mut refusals = Vec::new();
        for frame in frames {
            refusals.push(match &channel {
                Some(channel) => channel.ask(frame).await.err().map(|error| error.code),
                None => Some(ErrorCode::Unreachable),
            });
        }
        refusals
    };
    host.inside(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(talk())
    })
}

fn sidecar_of(host: &Host) -> SocketAddr {
    let port = std::fs::read_to_string(host.home("mailboxes/tester/port")).unwrap();
    format!("{}:{}", host.ip, port.trim()).parse().unwrap()
}

fn dropped(host: &Host) -> Value {
    host.view_of(&host.name)["dropped"].clone()
}

#[test]
fn i2_a_forged_altered_replayed_oversized_or_unknown_frame_is_counted_and_reaches_no_agent() {
    use ErrorCode::{BadSignature, Malformed, TooLarge, Unreachable, Unsupported};
    networked(|network| {
        let [build, rogue] = network.mesh(["build", "rogue"]);
        let tester = build.fake("tester", &[]);
        let (sidecar, broker) = (sidecar_of(&build), format!("{}:7420", build.ip).parse().unwrap());
        let [ours, their_person, target] =
            [key_of(&rogue, "me"), key_of(&build, "me"), key_of(&build, "tester")];
        let raw = |kind, payload| Frame { kind: FrameKind(kind), payload };

        let genuine = post(&ours, &target, "genuine", &ours);
        let mut altered = post(&ours, &target, "unwanted, as signed", &ours);
        let body = altered.payload.windows(6).position(|it| it == b"signed").unwrap();
        altered.payload[body] = b'S';
        let (frames, refusals): (Vec<_>, Vec<_>) = [
            (altered, Some(BadSignature)),
            (
                post(&their_person, &target, "unwanted, as the person there", &ours),
                Some(BadSignature),
            ),
            (raw(1, vec![0; limits::REMOTE_FRAME_BYTES + 1]), Some(TooLarge)),
            (raw(1, b"unwanted".into()), Some(Malformed)),
            (raw(200, b"unwanted, from a later version\r".into()), Some(Unsupported)),
            // What only a local client may ask.
            (Frame::json(FrameKind::REQUEST, &json!("fail_pending")), Some(Unsupported)),
            (genuine.clone(), None),
            (genuine.clone(), None),
        ]
        .into_iter()
        .unzip();
        assert_eq!(offer(&rogue, &ours, sidecar, &frames), refusals);
        assert_eq!(
            dropped(&build),
            json!({"forged": 2, "oversized": 1, "malformed": 3, "repeated": 1})
        );

        let stranger = SecretKey::generate();
        let frames = [post(&stranger, &target, "unwanted", &stranger), genuine];
        assert_eq!(offer(&rogue, &stranger, sidecar, &frames), [Some(Unreachable); 2]);
        assert!(offer(&rogue, &stranger, broker, &frames).iter().all(Option::is_some));
        assert_eq!(dropped(&build)["unwelcome"], 3);

        assert_has(tester.await_prompt("genuine"), "me@rogue");
        assert_arrives(&rogue, &build, &tester, "the last");
        assert_eq!(tester.received().matches("genuine").count(), 1);
        assert_lacks(tester.received(), "unwanted");
    });
}

#[test]
fn m2_a_raw_agent_refuses_a_post_from_another_host_itself() {
    networked(|network| {
        let [build, rogue] = network.mesh(["build", "rogue"]);
        build.amp("spawn tester --raw --idle ^>$ -- env PS1=> bash --norc").ok();
        rogue.amp("send tester@build ls").refused(&["executes what it is sent"]);
        let ours = key_of(&rogue, "me");
        let frame = post(&ours, &key_of(&build, "tester"), "touch harmed", &ours);
        assert_eq!(offer(&rogue, &ours, sidecar_of(&build), &[frame]), [None]);
        assert_eq!(build.amp("inbox tester --all").json(), json!([]));
    });
}

#[test]
fn m2_whoever_runs_the_nats_server_can_neither_replay_a_request_nor_alter_it() {
    networked(|network| {
        let ([laptop, build], hub) = (network.mesh(["laptop", "build"]), network.host("hub"));
        let server = NatsServer::start(&hub, "");
        only_by_nats([&laptop, &build], &server.url());
        let mut spy = hub.inside(|| TcpStream::connect((&*hub.ip, 4222))).unwrap();
        let worker = build.fake_profile("coder", "", &[]);
        build.amp("mesh rights laptop --spawn allow").ok();
        let subject = format!("amp.*.call.{}", laptop.view_of("build").text("id"));
        write!(spy, "CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1\r\nPING\r\n").unwrap();
        let mut heard = BufReader::new(spy.try_clone().unwrap());
        let mut line = |start: &str| {
            let line = heard.by_ref().lines().map(Result::unwrap).find(|it| it.starts_with(start));
            let words = Vec::from_iter(line.unwrap().split(' ').map(str::to_owned));
            let mut payload = vec![0; words.last().unwrap().parse().unwrap_or(0)];
            heard.read_exact(&mut payload).unwrap();
            (words, payload)
        };
        line("PONG");
        laptop.amp("spawn helper --host build --profile coder").ok();
        build.amp("rm helper --force").ok();
        let (words, mut request) = line("MSG");

        for counted in ["replayed", "forged"] {
            let head = format!("PUB {} nobody {}\r\n", words[1], request.len());
            spy.write_all(&[head.as_bytes(), &request, b"\r\n"].concat()).unwrap();
            until("it is counted", || dropped(&build)[counted] == 1);
            *request.last_mut().unwrap() ^= 1;
        }
        assert_eq!(worker.launches(), 1);
    });
}

#[test]
fn i2_a_host_with_no_version_in_common_is_refused_with_both_versions() {
    networked(|network| {
        let [laptop, build] = ["laptop", "build"].map(|name| network.host(name));
        let _sshd = Sshd::start(&laptop, [&build]);
        let hello = r#"\0\0\0\0\0\027{"oldest":7,"newest":9}"#;
        let later = format!(
            "echo 'a message bus'; echo amp-mesh-pipe-begins; printf '{hello}'; cat >/dev/null"
        );
        build.script("user/bin/amp", &format!("#!/bin/sh\n{later}\n"));
        laptop.amp("mesh ssh build --name laptop").refused(&["protocol 7 to 9", "upgrade"]);
    });
}

#[test]
fn i2_the_health_check_lists_a_host_that_runs_another_release() {
    networked(|network| {
        let hosts = ["laptop", "build"].map(|name| network.host(name));
        // The same program in all but the version that it gives.
        let (ours, theirs) =
            (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_VERSION").replacen('0', "9", 1));
        let (program, copy) = (hosts[0].path("bin/amp"), hosts[1].path("later-amp"));
        let rewrite = format!(
            "LC_ALL=C sed 's/{}/{theirs}/g' {program:?} > {copy:?}",
            ours.replace('.', r"\.")
        );
        hosts[1].run("sh -c").arg(format!("{rewrite} && chmod +x {copy:?}")).ok();
        hosts[1].install("amp", &copy);
        amp_mesh_tests::network::found(&hosts);
        let [laptop, build] = &hosts;
        assert_has(
            laptop.amp("doctor").outcome().stdout,
            format!("it runs version {theirs}, and this is {ours}"),
        );
        assert_arrives(laptop, build, &build.fake("tester", &[]), "all the same");
    });
}

//! The real `nats-server` as the carrier.

use std::fs;

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::network::{Host, NatsServer, networked};
use amp_mesh_tests::{Json, assert_lacks, files_under, until};

use super::{assert_arrives, assert_converse, noise};
use crate::numbered;

/// Leaves the hosts no other way.
pub(super) fn only_by_nats(hosts: [&Host; 2], flags: &str) {
    for host in hosts {
        host.amp(format!("mesh nats {flags}")).ok();
        host.filter("meta l4proto udp drop");
        // Or its link would pass for a live one a while longer.
        host.broker().kill();
    }
    hosts[0].await_route(&hosts[1].name, "nats");
    hosts[1].await_route(&hosts[0].name, "nats");
}

#[test]
fn hosts_that_are_never_online_together_exchange_sealed_mail_and_receipts() {
    networked(|network| {
        let ([day, night], hub) = (network.mesh(["day", "night"]), network.host("hub"));
        let server = NatsServer::start(&hub, "");
        only_by_nats([&day, &night], &server.url());
        day.amp("down").ok();
        // The other host can learn of this agent only from the server's directory.
        let owl = night.fake("owl", &[]);
        until("the server has the record", || server.stored().contains("owl"));
        night.amp("down").ok();

        day.await_agents(&["owl"]);
        assert_eq!(day.agent("owl")["stale"], true);
        let file = day.write("work/data", noise(2 << 20));
        let words = numbered("secret", 50);
        let mut ids = Vec::from_iter(words[..25].iter().map(|word| day.send("owl@night", word)));
        // Its numbers jump when it starts again, and its recipient has yet to hear of the new key.
        day.amp("down").ok();
        day.amp("mesh rotate").ok();
        ids.extend(words[25..].iter().map(|word| day.send("owl@night", word)));
        let last = day.send("owl@night --attach data", &"long ".repeat(200_000));
        until("all is left with the server", || server.stored().len() > 3 << 20);
        until("the sender is told so", || {
            day.amp("why").arg(&last).ok().contains("waits with NATS")
        });
        assert_eq!(day.status(&ids[0])["state"], "queued");
        assert_lacks(server.stored(), "secret1");
        day.amp("down").ok();
        drop(server);

        let server = NatsServer::start(&hub, "");
        night.amp("resume owl").ok();
        until("the last has come", || {
            night.amp("status").arg(&last).outcome().stdout.contains("delivered")
        });
        assert_eq!(owl.words("secret"), words);
        assert_eq!(night.view_of("night")["dropped"]["forged"], serde_json::Value::Null);
        let copy = night.amp("read").arg(&last).json()["attachments"][0].text("path").to_owned();
        assert!(fs::read(copy).unwrap() == fs::read(file).unwrap());
        let answer = owl.send("me@day", "good night");
        until("the answer is left", || {
            night.amp("why").arg(&answer).ok().contains("waits with NATS")
        });
        // The news of this is read before its answer and its receipts are.
        let before = server.stored().len();
        night.amp("rm owl --force").ok();
        until("the server has the news", || server.stored().len() != before);
        night.amp("down").ok();

        assert_eq!(day.await_my_mail(|it| it["id"] == *answer)["body"], "good night");
        ids.iter().for_each(|id| drop(day.await_status(id, "delivered")));
        drop(server);
    });
}

#[test]
fn mail_that_the_server_has_lost_with_its_store_is_left_again() {
    networked(|network| {
        let ([day, night], hub) = (network.mesh(["day", "night"]), network.host("hub"));
        let server = NatsServer::start(&hub, "");
        only_by_nats([&day, &night], &server.url());
        night.amp("down").ok();
        let id = day.send("me@night", &"long ".repeat(100_000));
        until("it is left", || day.amp("why").arg(&id).ok().contains("waits with NATS"));
        drop(server);
        fs::remove_dir_all(hub.path("nats")).unwrap();

        let server = NatsServer::start(&hub, "");
        until("it is left again", || server.stored().len() > 500_000);
        day.amp("down").ok();
        night.await_my_mail(|mail| mail["id"] == *id);
    });
}

#[test]
fn a_cluster_of_three_that_loses_a_node_loses_no_mail() {
    networked(|network| {
        let nodes = ["n1", "n2", "n3"].map(|name| network.host(name));
        let [first, second, third] = NatsServer::cluster(&nodes);
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        // Both are connected to the one that will go.
        only_by_nats([&laptop, &build], &first.url());
        assert_converse((&laptop, &lead), (&build, &tester), "before");

        build.filter("drop");
        let words = numbered("word", 40);
        let parked = Vec::from_iter(words[..20].iter().map(|word| lead.send("tester@build", word)));
        until("they are left", || {
            laptop.amp("why").arg(&parked[19]).ok().contains("waits with NATS")
        });
        drop(first);
        build.filter("meta l4proto udp drop");
        let later = Vec::from_iter(words[20..].iter().map(|word| lead.send("tester@build", word)));
        laptop.await_status(&later[19], "delivered");
        assert_eq!(tester.words("word"), words);

        // The node that it was given is gone.
        laptop.broker().kill();
        tester.steer(Steer::Report("green".into()));
        assert_eq!(laptop.amp("handoff tester@build check").ok(), "green\n");
        drop((second, third));
    });
}

#[test]
fn the_servers_own_tls_and_passwords_are_used_and_each_failure_is_named() {
    networked(|network| {
        let ([laptop, build], hub) = (network.mesh(["laptop", "build"]), network.host("hub"));
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub \
                    -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem -addext";
        hub.tool("openssl").args(make.split(' ')).arg(format!("subjectAltName=IP:{}", hub.ip)).ok();
        let [certificate, key] = ["work/cert.pem", "work/key.pem"].map(|file| hub.path(file));
        let url = format!("tls://{}:4222", hub.ip);
        let [right, wrong] = [("right", "\u{feff}hunter2\r\n"), ("wrong", "x")]
            .map(|(name, text)| hub.write(name, text));
        let flags = |password: &std::path::Path| {
            format!(
                "{url} --ca {} --user amp --password-file {}",
                certificate.display(),
                password.display()
            )
        };
        laptop.amp(format!("mesh nats {}", flags(&right))).refused(&["NATS", "refused"]);

        let tls = format!("tls {{ cert_file: {certificate:?}, key_file: {key:?} }}");
        let _server = NatsServer::start(
            &hub,
            &format!("{tls}\nauthorization {{ user: amp, password: hunter2 }}"),
        );
        laptop.amp(format!("mesh nats {url}")).refused(&["certificate"]);
        laptop.amp(format!("mesh nats {}", flags(&wrong))).refused(&["authorization"]);
        laptop
            .amp(format!("mesh nats nats://amp:hunter2@{}", hub.ip))
            .refused(&["--password-file"]);
        only_by_nats([&laptop, &build], &flags(&right));
        assert_arrives(&laptop, &build, &build.fake("tester", &[]), "over TLS");
        for file in files_under(&laptop.home("")).iter().filter(|file| file.is_file()) {
            assert_lacks(String::from_utf8_lossy(&fs::read(file).unwrap()), "hunter2");
        }
        laptop.amp("mesh nats --off").ok();
        laptop.await_route("build", "none");
    });
}

/// The configuration of an account with these JetStream limits, for clients that do not log in.
fn account(limits: &str, more: &str) -> String {
    let account = format!("jetstream {{ {limits} }}, users: [{{user: amp, password: x}}], {more}");
    format!("accounts {{ AMP {{ {account} }} }}\nno_auth_user: amp")
}

/// Sends a 700 KB message with a file and then a short one, and expects both whole and in order.
#[track_caller]
fn assert_large_mail_arrives(config: &str) {
    networked(|network| {
        let ([day, night], hub) = (network.mesh(["day", "night"]), network.host("hub"));
        let server = NatsServer::start(&hub, config);
        only_by_nats([&day, &night], &server.url());
        let (file, body) = (day.write("work/data", noise(600_000)), "long ".repeat(140_000));
        let large = day.send("me@night --attach data", &body);
        let short = day.send("me@night", "behind it");
        day.await_status(&short, "stored");
        assert_eq!(night.amp("inbox").json().column("id"), [&large, &short]);
        let read = night.amp("read").arg(&large).json();
        assert!(read["body"] == body);
        assert!(fs::read(read["attachments"][0].text("path")).unwrap() == fs::read(file).unwrap());
        day.await_status(&large, "delivered");
    });
}

#[test]
fn l10_mail_larger_than_the_servers_max_payload_arrives() {
    assert_large_mail_arrives("max_payload: 512KB");
}

#[test]
fn l10_an_account_that_requires_max_bytes_is_used() {
    assert_large_mail_arrives(&account("max_bytes_required: true", ""));
}

#[test]
fn l10_mail_passes_an_account_with_less_room_than_it_needs_and_few_acknowledgements() {
    let limits = "max_file: 1MB, max_streams: 2, max_consumers: 2, max_ack_pending: 3";
    assert_large_mail_arrives(&account(limits, "limits { max_payload: 16KB }"));
}

#[test]
fn l10_a_full_stream_keeps_what_it_has_and_the_rest_follows() {
    networked(|network| {
        let ([day, night], hub) = (network.mesh(["day", "night"]), network.host("hub"));
        let limits = "max_bytes_required: true, disk_max_stream_bytes: 1MB";
        let server = NatsServer::start(&hub, &account(limits, ""));
        only_by_nats([&day, &night], &server.url());
        night.amp("down").ok();
        let ids = [0; 3].map(|_| day.send("me@night", &"long ".repeat(80_000)));
        until("the sender knows why it waits", || {
            day.amp("trace").arg(&ids[2]).ok().contains("NATS has no room")
        });
        night.amp("ls").ok();
        day.await_status(&ids[2], "stored");
        assert_eq!(night.amp("inbox").json().column("id"), ids);
    });
}

#[test]
fn l10_a_delivered_receipt_that_the_server_has_lost_is_left_again() {
    networked(|network| {
        let ([day, night], hub) = (network.mesh(["day", "night"]), network.host("hub"));
        let server = NatsServer::start(&hub, "");
        only_by_nats([&day, &night], &server.url());
        let id = day.send("me@night --wait stored", "read while its sender is away");
        day.amp("down").ok();
        night.amp("read").arg(&id).ok();
        // Its receipt goes with this at the latest.
        let later = night.send("me@day", "later");
        until("both are left", || night.amp("why").arg(&later).ok().contains("waits with NATS"));
        night.amp("down").ok();
        drop(server);
        fs::remove_dir_all(hub.path("nats")).unwrap();

        let _server = NatsServer::start(&hub, "");
        night.amp("ls").ok();
        day.await_my_mail(|mail| mail["id"] == *later);
        assert_eq!(day.status(&id)["state"], "delivered");
    });
}

//! The ways that mail takes over UDP, and what happens when there is none.

use std::fs;

use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, assert_has, eventually, until};

use super::{ONE_PORT, assert_arrives, assert_converse, noise};

#[test]
fn sidecars_go_on_directly_while_both_brokers_are_dead() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        // After this each host has the other's ports, but the two agents have never met.
        assert_arrives(&laptop, &build, &tester, "hello");
        assert_arrives(&build, &laptop, &lead, "hello");
        let dead = [&laptop, &build].map(|host| host.without_broker());

        let question = lead.send("tester@build --wait delivered", "anybody");
        tester.amp(&format!("reply {question} just-me --wait delivered")).exits(0);
        lead.await_prompt("just-me");
        drop(dead);
        assert_converse((&laptop, &lead), (&build, &tester), "again");
    });
}

#[test]
fn the_brokers_relay_when_only_their_port_is_open() {
    networked(|network| {
        let hosts = ["laptop", "build"].map(|name| network.host(name));
        hosts.iter().for_each(|host| host.filter(ONE_PORT));
        amp_mesh_tests::network::found(&hosts);
        let [laptop, build] = &hosts;
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        assert_converse((laptop, &lead), (build, &tester), "relayed");
    });
}

#[test]
fn a_host_behind_nat_is_reached_and_a_third_host_relays_between_two_such() {
    networked(|network| {
        let hub = network.host("hub");
        let (home, cafe) = (network.host_behind_nat("home"), network.host_behind_nat("cafe"));
        hub.init("");
        home.join(&hub, "").ok();
        cafe.join(&hub, "--listen none").ok();
        let [a, b, c] = [&hub, &home, &cafe].map(|host| host.fake("agent", &[]));

        assert_converse((&hub, &a), (&home, &b), "inwards");
        assert_eq!(home.await_route("cafe", "relay")["via"][0], "hub");
        assert_converse((&home, &b), (&cafe, &c), "across");
        cafe.amp("mesh invite").refused(&["listens on no port"]);
    });
}

#[test]
fn m4_a_silent_drop_shows_and_after_it_queued_mail_arrives_once_and_in_order() {
    networked(|network| {
        let [mut laptop, build] = ["laptop", "build"].map(|name| network.host(name));
        laptop.skew_clock("-10m");
        laptop.init("");
        build.join(&laptop, "").ok();
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        // Shorter than the skew, which must not count against it.
        laptop.deliver("tester@build --ttl 2m", "first");
        build.deliver("lead@laptop --ttl 2m", "first");
        assert_eq!(
            laptop.view_of("build")["skew_ms"].as_f64().map(|ms| (ms / 6e4).round()),
            Some(10.0)
        );
        assert_eq!(laptop.agent("tester")["stale"], false);

        build.filter("drop");
        let words = crate::numbered("word", 20);
        let ids = Vec::from_iter(words.iter().map(|word| lead.send("tester@build", word)));
        assert_eq!(laptop.view_of("build")["route"], "none");
        let listed = laptop.agent("tester");
        assert_eq!((&listed["stale"], listed.text("state")), (&true.into(), "idle"));
        assert_has(laptop.amp("ls").ok(), "idle (stale)");
        assert_eq!(laptop.status(&ids[0])["state"], "queued");
        assert_has(laptop.amp("why").arg(&ids[0]).ok(), "build");
        until("the link is known to be dead", || {
            laptop.amp("send me@build anybody").json()["offline"] == true
        });
        until("the cause is named", || laptop.view_of("build").text("problem").contains("UDP"));

        network.readdress(&laptop);
        build.filter("");
        laptop.await_status(&ids[19], "delivered");
        assert_eq!(tester.words("word"), words);
        build.await_route("laptop", "direct");
    });
}

#[test]
fn m4_a_day_in_the_queue_for_an_absent_host_harms_no_message() {
    networked(|network| {
        let [mut laptop, mut build] = network.mesh(["laptop", "build"]);
        build.amp("down").ok();
        let sent = laptop.amp("send me@build good-morning").json();
        assert_eq!((sent.text("state"), &sent["offline"]), ("queued", &true.into()));
        let brief = laptop.send("me@build --ttl 1h", "too late");
        laptop.amp("send me@build x --wait stored --timeout 1s").exits(3);
        laptop.amp("down").ok();

        [&mut laptop, &mut build].into_iter().for_each(|host| host.skew_clock("+1d"));
        laptop.await_status(&brief, "expired");
        let mail = build.await_my_mail(|it| it["id"] == sent["id"]);
        assert_eq!([mail.text("body"), mail.text("from")], ["good-morning", "me@laptop"]);
        assert_eq!(mail["verified"], true);
        laptop.await_status(sent.text("id"), "delivered");
    });
}

#[test]
fn an_attachment_goes_on_from_where_it_broke_off_and_shows_its_progress() {
    const SIZE: u64 = 12 << 20;
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let (tester, file) = (build.fake("tester", &[]), noise(SIZE as usize));
        laptop.write("work/core.bin", &file);
        build.filter("quota over 8 mbytes drop");
        let shell = laptop.shell("person", "ready> ");
        shell.enter("amp send tester@build see-this --attach core.bin");
        shell.await_text("of 12.00 MiB");
        let id = eventually("it is logged", || {
            Some(laptop.amp("log --json").exits(0).json_lines()[0]["id"].as_str()?.to_owned())
        });
        until("most of it has gone", || {
            laptop.status(&id)["attached_bytes_sent"].as_u64() > Some(SIZE / 2)
        });
        assert_eq!(laptop.status(&id)["state"], "queued");

        // The broker of the laptop has no sidecar to bring it back.
        [build.sidecar("tester"), laptop.broker(), build.broker()]
            .into_iter()
            .for_each(|it| it.kill());
        build.filter("counter");
        tester.await_prompt("see-this");
        laptop.await_status(&id, "delivered");
        assert!(build.counted().1 < SIZE * 2 / 3, "{:?}", build.counted());
        assert_has(tester.assert_delivered_once(&id, "see-this"), "core.bin");
        let read = build.amp("read").arg(&id).json();
        assert!(fs::read(read["attachments"][0].text("path")).unwrap() == file);
    });
}

#[test]
fn a_withdrawal_and_the_removal_of_a_recipient_cross_hosts() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        build.busy_fake("tester");
        let [first, second] =
            ["one", "two"].map(|body| laptop.send("tester@build --wait stored", body));
        assert_has(laptop.amp("why").arg(&first).ok(), "tester@build is busy");
        laptop.amp("withdraw").arg(&first).ok();
        assert_eq!(build.status(&first)["state"], "withdrawn");
        build.amp("rm tester --force").ok();
        laptop.await_status(&second, "failed");
        laptop.await_agents(&[]);
    });
}

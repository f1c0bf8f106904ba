//! Rights, revocation, rotation and renaming.

use amp_mesh_tests::fake::Steer;
use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};

use super::{assert_arrives, assert_converse};

#[test]
fn m2_joining_grants_mail_alone_and_each_other_right_is_given_and_taken_by_itself() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let tester = build.fake("tester", &[Steer::Say("on the screen".into())]);
        let coder = build.fake_profile("coder", "", &[]);
        build.assign("tester", "a private task");
        let (peek, tasks) = ("peek tester@build", "task ls --host build");
        let spawn =
            |profile: &str| laptop.amp(format!("spawn helper --host build --profile {profile}"));
        laptop.amp(peek).refused(&["amp mesh rights laptop --peek"]);
        laptop.amp(tasks).refused(&["--tasks"]);
        spawn("coder").refused(&["--spawn"]);
        laptop.amp("handoff coder@build x").refused(&["--spawn"]);
        assert_lacks(laptop.amp("why tester@build --json").ok(), "on the screen");

        build.amp("mesh rights laptop --peek").ok();
        assert_has(laptop.amp(peek).ok(), "on the screen");
        laptop.amp(tasks).refused(&["--tasks"]);
        build.amp("mesh rights laptop --peek no --tasks --spawn allow --profiles coder").ok();
        laptop.amp(peek).refused(&["--peek"]);
        assert_eq!(laptop.amp(tasks).json().column("to"), ["tester@build"]);
        spawn("developer").refused(&["--profiles"]);
        for more in ["-- --flag", "--env A=b", "--dir /", "--model m", "--provider codex"] {
            assert_has(spawn(&format!("coder {more}")).exits(2).stderr, "its own profile decides");
        }
        build.amp("mesh rights laptop --profiles all").ok();
        spawn(build.home("profiles/coder.md").to_str().unwrap()).exits(1);
        assert_eq!(coder.launches(), 0);
        build.configure("[spawn]\nprovider = 'nonesuch'\n");
        laptop.amp("spawn aider --host build --profile developer").refused(&["nonesuch"]);

        assert_eq!(spawn("coder").json()["address"], "helper@build");
        let id = laptop.deliver("helper@build", "welcome");
        coder.assert_delivered_once(&id, "welcome");
        for command in ["stop", "rm", "resume", "interrupt", "diff"] {
            laptop.amp(format!("{command} tester@build")).refused(&["that laptop has spawned"]);
        }
        tester.assert_reachable("unharmed");
    });
}

#[test]
fn m2_revocation_spreads_cuts_live_links_and_takes_back_waiting_mail() {
    networked(|network| {
        let [laptop, build, lost] = network.mesh(["laptop", "build", "lost"]);
        let (tester, thief) = (build.fake("tester", &[]), lost.fake("thief", &[]));
        assert_converse((&lost, &thief), (&build, &tester), "trusted");
        tester.steer(Steer::Busy);
        build.await_state("tester", "busy");
        let waiting = thief.send("tester@build --wait stored", "planted");

        let task = build.assign("thief@lost", "a task");
        build.await_task(&task, "running");
        build.amp("mesh leave").refused(&["thief@lost still has task", "--force"]);
        let kept_there = build.send("me@lost --wait stored", "it may yet be read");
        // A new name hides nothing that came under the old one.
        lost.amp("mesh rename stray").ok();
        [&laptop, &build].into_iter().for_each(|host| drop(host.await_route("stray", "direct")));

        laptop.amp("mesh revoke stray").ok();
        assert_eq!(build.task_result(&task, 1)["cause"], "removed");
        build.await_status(&waiting, "failed");
        build.await_status(&kept_there, "uncertain");
        let late = thief.send("tester@build", "smuggled");
        until("its attempts are counted", || {
            build.view_of("build")["dropped"]["unwelcome"].as_u64() > Some(0)
        });
        until("it is told why", || lost.amp("mesh ls").ok().contains("was revoked"));
        lost.amp("mesh invite").refused(&["was revoked", "amp mesh leave"]);
        tester.steer(Steer::Finish);
        assert_arrives(&laptop, &build, &tester, "honest");
        ["planted", "smuggled"].iter().for_each(|body| assert_lacks(tester.received(), body));
        assert_eq!(lost.status(&late)["state"], "queued");
        assert_eq!(build.amp("mesh ls").json().column("name"), ["build", "laptop"]);
        build.amp("send thief@lost x").refused(&["revoked"]);

        // With a new ticket it comes back, as another host.
        lost.amp("mesh leave").ok();
        lost.join(&laptop, "").ok();
        build.await_route("lost", "direct");
        assert_converse((&lost, &thief), (&build, &tester), "forgiven");
        assert_lacks(tester.received(), "smuggled");

        // Its name was revoked once, and what an agent of its has left behind still counts.
        let last_word = thief.send("me@build --wait stored", "goodbye");
        lost.amp("rm thief --force").ok();
        until("the removal is known", || build.amp("why thief@lost").outcome().code == Some(1));
        assert_eq!(build.status(&last_word)["state"], "stored");
    });
}

#[test]
fn a_host_that_leaves_and_joins_under_another_name_gets_its_mail_there() {
    networked(|network| {
        let [laptop, mut build] = network.mesh(["laptop", "build"]);
        build.name = "forge".into();
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        laptop.deliver("tester@build", "before");
        build.amp("mesh leave").ok();
        build.join(&laptop, "").ok();
        assert_arrives(&laptop, &build, &tester, "after");
        assert_converse((&build, &tester), (&laptop, &lead), "moved");
    });
}

#[test]
fn m2_new_keys_and_a_new_name_keep_identity_rights_and_mail_under_way() {
    networked(|network| {
        let [laptop, mut build] = network.mesh(["laptop", "build"]);
        let identity = laptop.view_of("build")["id"].clone();
        laptop.amp("mesh rights build --peek").ok();
        build.amp("mesh rename laptop").refused(&["already has a host"]);
        build.name = "forge".into();
        let (lead, tester) = (laptop.fake("lead", &[]), build.fake("tester", &[]));
        let earlier = lead.send("tester@build --wait delivered", "a question");
        build.deliver("lead@laptop", "hello");

        [&laptop, &build].into_iter().for_each(|host| host.filter("drop"));
        let (inward, outward) =
            (lead.send("tester@build", "to-the-old"), tester.send("lead@laptop", "by-the-old"));
        let key = || std::fs::read(build.home("mailboxes/tester/key")).unwrap();
        let old_key = key();
        build.amp("mesh rotate").ok();
        build.amp("mesh rename forge").ok();
        assert_ne!(key(), old_key);
        [&laptop, &build].into_iter().for_each(|host| host.broker().kill());
        [&laptop, &build].into_iter().for_each(|host| host.filter(""));

        laptop.await_status(&inward, "delivered");
        build.await_status(&outward, "delivered");
        assert_has(lead.assert_delivered_once(&outward, "by-the-old"), "tester@forge");
        assert_eq!(laptop.await_route("forge", "direct")["id"], identity);
        assert_eq!(build.amp("read").arg(&earlier).json()["verified"], true);
        build.amp("peek lead@laptop").ok();
        lead.amp(&format!("reply {outward} found-you")).exits(0);
        tester.await_prompt("found-you");
        // Headers that were written before the rename still have the old name.
        tester.assert_delivered_once(&lead.send("tester@build", "by-habit"), "by-habit");
        assert_converse((&laptop, &lead), (&build, &tester), "renamed");
    });
}

#[test]
fn a_host_past_its_limits_is_slowed_and_loses_nothing() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        build.configure("[peers]\nbytes_per_second = 100000\n");
        let bodies = crate::numbered(&"x".repeat(150_000), 3);
        let ids = Vec::from_iter(bodies.iter().map(|body| laptop.send("me@build", body)));
        laptop.await_status(&ids[2], "stored");
        assert_eq!(build.amp("inbox").json().column("id"), ids);
        assert!(build.view_of("build")["dropped"]["throttled"].as_u64() > Some(0));
    });
}

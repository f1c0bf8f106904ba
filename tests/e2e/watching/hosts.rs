//! Watching several hosts.

use amp_mesh_tests::fake::{Dialog, Steer};
use amp_mesh_tests::network::{Sshd, found, networked};
use amp_mesh_tests::{Json, assert_has, assert_lacks, until};

use super::{await_holdup, step};

#[test]
fn top_shows_every_host_and_a_pane_only_where_it_may_peek() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        laptop.fake("lead", &[]);
        let top = laptop.top((160, 44), "");
        let tester = build.fake("tester", &[Steer::Say("on the other host".into())]);
        top.await_row(&["tester@build", "idle"]);
        tester.steer(Steer::Open(Dialog::Known));
        top.await_row(&["▸ tester@build", "blocked"]);
        top.await_text("--peek yes");
        assert_lacks(top.screen(), "on the other host");
        assert_has(laptop.amp("summary").ok(), "1 needs you: tester@build");
        build.amp("mesh rights laptop --peek yes").ok();
        top.await_text("Allow");

        build.filter("drop");
        top.await_row(&["tester@build", "stale"]);
        tester.steer(Steer::Dismiss);
        build.filter("");
        top.await_row(&["tester@build", "idle"]);
        build.amp("rm tester --force").ok();
        until("it is gone", || !top.screen().contains("tester@build"));
    });
}

#[test]
fn a_trace_crosses_hosts_whose_clocks_differ_and_says_which_is_silent() {
    networked(|network| {
        let mut hosts = ["laptop", "build"].map(|name| network.host(name));
        hosts[1].skew_clock("+10m");
        found(&hosts);
        let [laptop, build] = &hosts;
        let tester = build.busy_fake("tester");
        tester.steer(Steer::Report("green".into()));
        laptop.amp("wait tester@build --state busy").ok();
        build.filter("drop");
        let task = laptop.assign("tester@build", "run the tests");
        assert_eq!(await_holdup(laptop, &task, "unreachable")["silent_hosts"][0], "build");
        build.filter("");
        await_holdup(laptop, &task, "busy");
        tester.steer(Steer::Finish);
        laptop.task_result(&task, 0);

        let trace = laptop.amp("trace").arg(&task).json();
        assert_eq!((trace.text("kind"), trace.text("state")), ("task", "done"));
        for (name, host, cause) in
            [("queued", "laptop", "unreachable"), ("stored", "build", "busy")]
        {
            let step = step(&trace, &task, name);
            assert_eq!((step.text("host"), step["why"][0].text("cause")), (host, cause));
        }
        assert_eq!(trace["messages"].column("from"), ["me", "tester@build"]);
        assert!(
            trace["duration_ms"].as_u64().unwrap() < 300_000,
            "the other clock counts: {trace:#}"
        );
        let theirs = build.amp("trace").arg(&task).json();
        assert_eq!(step(&theirs, &task, "queued")["why"][0]["cause"], "unreachable");
    });
}

#[test]
fn attach_reaches_a_remote_agent_through_ssh() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let _sshd = Sshd::start(&laptop, [&build]);
        build.install_amp();
        let tester = build.fake("tester", &[Steer::Say("the remote screen".into())]);
        laptop.amp("wait tester@build --state idle").ok();
        let terminal = laptop.session("terminal", &["amp", "attach", "tester@build"]);
        terminal.await_text("the remote screen");
        terminal.enter("by hand");
        assert_eq!(tester.await_prompt("by hand"), "by hand");
    });
}

#[test]
fn another_hosts_approval_shows_and_its_tasks_only_with_the_right() {
    networked(|network| {
        let [laptop, build] = network.mesh(["laptop", "build"]);
        let (lead, helper) = (build.fake("lead", &[]), build.fake("helper", &[]));
        lead.assign("helper", "private work");
        helper.await_prompt("private work");
        build.configure("[spawn]\nby_agents = 'ask'\n");
        lead.amp("spawn hired --provider claude").exits(3);
        until("it is summed up", || {
            laptop.amp("summary").ok().starts_with("1 needs you: hired@build")
        });

        let task_of_helper = || {
            let mut events = laptop.amp("top --json").stream();
            events.find(|it| it["address"] == "helper@build" && it["stale"] == false)["task"].take()
        };
        assert!(task_of_helper().is_null());
        build.amp("mesh rights laptop --tasks yes").ok();
        until("the task shows", || task_of_helper()["gist"] == "private work");
    });
}

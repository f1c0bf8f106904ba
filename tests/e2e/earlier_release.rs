//! The real binary of 0.1.0: an upgrade from it under running agents, and a mesh with it.

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::network::{found, networked};
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, files_under, until};
use serde_json::json;

use crate::mcp::server_of;
use crate::short;
use crate::teams::projects::{two_team_files, within};

/// What 0.1.0 is in the middle of.
struct Evening<'a> {
    lead: Fake<'a>,
    /// Each with its task: one works, and the other awaits approval.
    worker: (Fake<'a>, String),
    helper: (Fake<'a>, String),
}

fn evening(lab: &Lab) -> Evening<'_> {
    lab.install_release("0.1.0");
    let (lead, _) = (lab.fake_claude("lead", &[]), lab.fake("resting", &[]));
    lab.amp("stop resting").ok();
    lab.fake("peer", &[]);
    let [worker, helper] = ["coder", "helper"].map(|name| lab.fake_profile(name, "", &[WORKS_ON]));
    let begun = lead.assign("coder", "the job");
    lab.await_task(&begun, "running");
    lab.configure("[spawn]\nby_agents = 'ask'\n");
    let asked = lead.run(&["env", "SOME_KEY=kept", "amp", "assign", "helper", "more", "--json"]);
    let waiting = asked.exits(0).json().text("task").to_owned();
    until("0.1.0 has both its foremen", || lab.processes_with("amp foreman ").len() == 2);
    Evening { lead, worker: (worker, begun), helper: (helper, waiting) }
}

/// Approves the helper, and has both workers finish.
#[track_caller]
fn finish(lab: &Lab, Evening { lead, worker, helper }: &Evening) {
    let name = lab.task(&helper.1).text("to").to_owned();
    assert_eq!((lab.agent(&name).text("phase"), helper.0.launches()), ("awaiting_approval", 0));
    assert_eq!(lab.agent("resting")["phase"], "stopped");
    lab.amp("approve").arg(name).ok();
    helper.0.await_prompt("more");
    assert_eq!(helper.0.launch().env["SOME_KEY"], "kept");
    for (fake, task) in [worker, helper] {
        fake.amp(&format!("done result-{task}")).exits(0);
        lead.await_prompt(&format!("result-{task}"));
    }
    lab.await_agents(&["lead", "peer", "resting"]);
    let is_old = |file: &std::path::PathBuf| {
        ["hire.json", "foreman", "environment", "stopped"].iter().any(|it| file.ends_with(it))
    };
    assert!(!files_under(&lab.home("mailboxes")).iter().any(is_old));
}

#[test]
fn a_live_upgrade_keeps_running_agents_open_tasks_and_a_request_for_approval() {
    let lab = Lab::new();
    let evening = evening(&lab);
    let mut old_tools = server_of(&lab, &evening.lead);
    old_tools.call("whoami", json!({})).unwrap();
    lab.upgrade();
    until("only the old MCP server is left", || {
        let is_left = |it: &amp_mesh_tests::process::Process| {
            it.is_outdated() && !it.command_line().contains(" mcp")
        };
        !lab.processes_with(" --home ").iter().any(is_left) && lab.home("format").exists()
    });
    assert_eq!(lab.task(&evening.worker.1)["state"], "running");
    finish(&lab, &evening);
    assert_eq!((evening.lead.launches(), evening.worker.0.launches()), (1, 1));

    // An agent keeps the MCP server that it was launched with.
    lab.configure("");
    let tester = lab.fake_profile("tester", "", &[Steer::Report("passed".into())]);
    let result = old_tools
        .call("handoff", json!({"agent_profile": "tester", "message": "test it"}))
        .unwrap();
    assert_eq!((result.text("output"), tester.launches()), ("passed", 1));
    let sent = old_tools
        .call("send_message", json!({"receiver_id": "peer", "message": "a note"}))
        .unwrap();
    assert_lacks(sent.to_string(), "resume");
    lab.await_agents(&["lead", "peer", "resting"]);
}

#[test]
fn a_home_that_went_down_under_the_release_migrates_however_often_the_broker_is_killed() {
    let lab = Lab::new();
    let evening = evening(&lab);
    lab.reboot();
    lab.upgrade();
    for millis in [0, 2, 5, 10, 20, 40] {
        let broker = lab.amp("broker").stream();
        until("it has started", || {
            std::fs::read_to_string(lab.home("broker/lock"))
                .unwrap()
                .starts_with(&format!("{} ", broker.process().0))
        });
        std::thread::sleep(std::time::Duration::from_millis(millis));
        broker.process().signal(Signal::KILL);
        lab.reboot();
    }
    let task = lab.task(&evening.worker.1);
    assert_eq!([&task["state"], &task["waiting_for"]], ["running", "resume"]);
    assert_eq!(lab.amp("resume --all").json().list().len(), 3);
    evening.worker.0.await_prompt(&format!("started again. Task {}", short(&evening.worker.1)));
    finish(&lab, &evening);
}

#[test]
fn a_team_of_the_release_becomes_a_project_and_keeps_its_names() {
    let lab = two_team_files();
    lab.install_release("0.1.0");
    within(&lab, "blog", "up").ok();
    lab.amp("down").ok();
    lab.upgrade();
    within(&lab, "shop", "up").ok();
    assert_eq!(within(&lab, "blog", "up").json()["agents"].column("name"), ["lead", "coder-1"]);
    assert_eq!(lab.agent("lead")["project"], "blog");
    assert_eq!(within(&lab, "blog", "handoff coder x").ok(), "coder-1 in blog\n");
    assert_eq!(within(&lab, "shop", "handoff coder x").ok(), "shop-coder-1 in shop\n");
    assert_eq!(within(&lab, "blog", "schedule ls").json().column("name"), ["nightly"]);
    assert_eq!(within(&lab, "shop", "topic pub news x").json()["recipients"], json!(["shop-lead"]));
}

#[test]
fn a_host_on_the_release_and_one_on_this_version_exchange_mail_and_tasks() {
    networked(|network| {
        let hosts = ["old", "new"].map(|name| network.host(name));
        hosts[0].install_release("0.1.0");
        found(&hosts);
        let [old, new] = &hosts;
        for (here, there) in [(old, new), (new, old)] {
            let agent = there.fake("reviewer", &[Steer::Report("reads well".into())]);
            there.fake_profile("coder", "", &[Steer::Report("built".into())]);
            there.amp(format!("mesh rights {} --spawn allow", here.name)).ok();
            let at = |name: &str| format!("{name}@{}", there.name);
            assert_eq!(
                here.task_result(&here.assign(&at("reviewer"), "review"), 0)["result"],
                "reads well"
            );
            assert_eq!(here.task_result(&here.assign(&at("coder"), "build"), 0)["result"], "built");
            agent.assert_delivered_once(&here.deliver(&at("reviewer"), "hello"), "hello");
            there.amp("stop reviewer").ok();
            assert_eq!(here.await_why(&at("reviewer"), "stopped")["state"], "stopped");
        }
        assert_has(new.amp("stop reviewer@old").exits(1).stderr, "upgrade it");
    });
}

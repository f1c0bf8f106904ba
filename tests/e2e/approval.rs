//! Agents that spawn agents: policy, approval and limits.

use std::thread;

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};

use crate::short;

const ASK: &str = "[spawn]\nby_agents = \"ask\"\n";

#[test]
fn deny_refuses_agents_and_not_the_person() {
    let lab = Lab::new();
    lab.configure("[spawn]\nby_agents = \"deny\"\n");
    let lead = lab.fake("lead", &[]);
    lab.fake_profile("coder", "", &[Steer::Report("fine".into())]);
    lead.amp("assign coder x").refused(&["spawn.by_agents"]);
    lead.amp("spawn helper --profile coder").refused(&["spawn.by_agents"]);
    assert_eq!(lab.amp("task ls").json().list().len(), 0);
    lab.amp("handoff coder x").ok();
}

#[test]
fn ask_starts_nothing_until_the_person_approves_and_an_agent_cannot() {
    let lab = Lab::new();
    lab.configure(ASK);
    let lead = lab.fake("lead", &[]);
    let keys = "permissionMode: plan\nmcpServers: {extra: {command: some-server}}";
    let worker = lab.fake_profile("coder", keys, &[Steer::Report("the-result".into())]);
    let given = lead.amp("assign coder the-job --json --env TOKEN=hunter2").exits(0).json();
    let (name, id) = (given.text("to"), given.text("awaits_approval"));
    let request = lab.await_my_mail(|mail| mail["id"] == id);
    assert_has(request.text("body"), format!("lead asks to spawn {name}"));
    assert_has(request.text("body"), format!("amp approve {}", short(id)));
    ["some-server", "permissionMode"].iter().for_each(|it| assert_has(request.text("body"), it));
    assert_lacks(request.text("body"), "hunter2");

    for command in ["approve", "deny"] {
        lead.amp(&format!("{command} {id}")).refused(&["only the person"]);
    }
    lead.amp(&format!("done --task {id} yes")).refused(&["has no task"]);
    lead.amp(&format!("resume {name}")).refused(&["approval"]);
    lab.amp("done yes").refused(&["no open task"]);
    lab.broker().kill();
    assert_eq!((lab.task(given.text("task")).text("state"), worker.launches()), ("open", 0));

    lab.amp("approve").arg(short(id)).ok();
    lead.await_prompt("the-result");
    assert_eq!(worker.prompts().len(), 1);
    lab.amp("approve").arg(id).refused(&["nothing waits"]);
}

#[test]
fn a_denial_fails_the_task_with_its_reason_and_a_cancel_takes_the_request_back() {
    let lab = Lab::new();
    lab.configure(ASK);
    let (lead, worker) = (lab.fake("lead", &[]), lab.fake_profile("coder", "", &[]));
    let denied = lead.assign("coder", "the job");
    lab.await_my_mail(|_| true);
    lab.amp("deny").args([lab.task(&denied).text("to"), "too costly"]).ok();
    assert_has(lead.await_prompt("too costly"), short(&denied));

    let cancelled = lead.assign("coder", "the job");
    lead.amp(&format!("task cancel {cancelled}")).exits(0);
    lab.await_agents(&["lead"]);
    assert_eq!((lab.amp("inbox").json().list().len(), worker.launches()), (0, 0));
}

#[test]
fn a_spawn_that_needs_approval_says_so_and_its_parent_hears_the_outcome() {
    let lab = Lab::new();
    lab.configure(ASK);
    let (lead, helper) = (lab.fake("lead", &[]), Fake::prepare(&lab, "helper", &[]));
    assert_has(lead.amp(&helper.spawn_line("")).exits(3).stderr, "approved");
    assert_has(lab.await_my_mail(|_| true).text("body"), "fake-agent");
    lab.amp("approve helper").ok();
    lead.await_prompt("helper was approved");
    helper.assert_reachable("hello");
    assert_eq!(lab.agent("helper")["parent"], "lead");
}

#[test]
fn a_request_is_told_on_one_line_and_no_name_passes_for_an_id() {
    let lab = Lab::new();
    lab.configure(ASK);
    let (lead, helper) = (lab.fake("lead", &[]), Fake::prepare(&lab, "3fa94c", &[]));
    let directory = lab.write("work/a\nb/file", "").with_file_name("");
    let line = helper.spawn_line("");
    let mut words = Vec::from_iter(["amp"].into_iter().chain(line.split_whitespace()));
    words.splice(3..3, ["--dir", directory.to_str().unwrap()]);
    lead.run(&words).exits(3);
    assert_has(lab.await_my_mail(|_| true).text("body").lines().next().unwrap(), "fake-agent");
    lab.amp("approve 3fa94c").refused(&["names no one open request"]);
}

#[test]
fn c3_a_spawn_beyond_the_depth_is_refused() {
    let lab = Lab::new();
    let mut parent = lab.fake("first", &[]);
    for name in ["child", "grandchild", "great-grandchild"] {
        let child = Fake::prepare(&lab, name, &[]);
        parent.amp(&child.spawn_line("")).exits(0);
        parent = child;
    }
    parent.amp("assign developer x --provider claude").refused(&["spawn.max_depth is 3"]);
}

#[test]
fn c3_simultaneous_spawns_never_pass_the_population_limit() {
    let lab = Lab::new();
    lab.configure("[spawn]\nmax_agents = 3\n");
    lab.write(lab.home("providers/mute.toml"), "program = 'cat'\nidle = '^>$'");
    let leads = ["a", "b"].map(|name| lab.fake(name, &[WORKS_ON]));
    let outcomes = thread::scope(|scope| {
        let assign = |n: usize| {
            let lead = &leads[n % 2];
            scope.spawn(move || lead.amp("assign developer x --provider mute --json"))
        };
        std::array::from_fn::<_, 10, _>(assign).map(|it| it.join().unwrap())
    });
    let (given, refused): (Vec<_>, Vec<_>) =
        outcomes.into_iter().partition(|it| it.code == Some(0));
    assert_eq!((given.len(), lab.amp("ls").json().list().len()), (3, 5));
    refused.into_iter().for_each(|outcome| outcome.refused(&["spawn.max_agents is 3"]));
}

#[test]
fn adopting_is_no_way_round_the_policy() {
    let lab = Lab::new();
    let (lead, pane) = (lab.fake("lead", &[]), Fake::prepare(&lab, "bare", &[]).start_bare());
    for (policy, refusal) in [("ask", "approval"), ("deny", "spawn.by_agents")] {
        lab.configure(&format!("[spawn]\nby_agents = {policy:?}\n"));
        lead.amp(&format!("adopt bare --idle ^>$ --pane {}", pane.id)).refused(&[refusal]);
    }
}

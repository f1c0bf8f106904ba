//! `stop`, `resume`, `rm`, `interrupt` and `diff` through MCP, over HTTP and from another host. The
//! dashboards' tests are in `watching`.

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::network::networked;
use amp_mesh_tests::{Json, Lab, assert_has};
use serde_json::json;

use crate::mcp::server_of;
use crate::worktrees::{make_repository, repository};

const VERBS: [&str; 5] = ["diff", "interrupt", "stop", "resume", "remove"];

/// Has `act` use each verb on a busy agent of `lab`. It returns what amp has said.
#[track_caller]
fn assert_all_work(lab: &Lab, name: &str, agent: &Fake, mut act: impl FnMut(&str) -> String) {
    lab.await_state(name, "busy");
    agent.run(&["sh", "-c", "echo changed > src/lib.rs"]).exits(0);
    assert_has(act("diff"), "+changed");
    assert_has(act("interrupt"), "interrupted");
    let program = agent.launch().process;
    assert_has(act("stop"), "is stopped");
    assert!(!program.is_alive());
    assert_has(act("resume"), "is in pane");
    assert_eq!(agent.launches(), 2);
    assert_has(act("remove"), "is removed");
    assert!(!lab.amp("ls").json().column("name").contains(&name));
}

#[test]
fn an_agent_has_every_verb_for_its_own_workers_and_for_no_other_agent() {
    let lab = repository();
    let (lead, _other) = (lab.fake_claude("lead", &[]), lab.fake("other", &[]));
    let worker = lab.fake_profile("coder", "", &[Steer::ObeyEscape, WORKS_ON]);
    let name = lab.await_task(&lead.assign("coder", "the job"), "running").text("to").to_owned();
    let mut tools = server_of(&lab, &lead);
    let mut act = |agent: &str, verb: &str| {
        tools.call("control_worker", json!({"agent": agent, "action": verb, "force": true}))
    };
    for (agent, verb) in VERBS.into_iter().flat_map(|verb| [("other", verb), ("lead", verb)]) {
        assert_has(act(agent, verb).unwrap_err(), "only the agents that lead has spawned");
    }
    assert_has(act(&name, "kill").unwrap_err(), "choose stop");
    assert_all_work(&lab, &name, &worker, |verb| {
        act(&name, verb).unwrap().text("message").to_owned()
    });
}

#[test]
fn an_editor_gets_a_long_diff_a_page_at_a_time_and_reaches_only_hired_workers() {
    let lab = repository();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    lab.fake("standing", &[]);
    let name = lab.await_task(&lab.assign("coder", "the job"), "running").text("to").to_owned();
    worker.await_prompt("the job");
    lab.write("work/src/lib.rs", "é line\n".repeat(5000));
    let (mut tools, mut whole, mut offset) =
        (amp_mesh_tests::Mcp::connect(lab.amp("mcp")), String::new(), json!(0));
    while !offset.is_null() {
        let page = tools
            .call("control_worker", json!({"agent": name, "action": "diff", "offset": offset}))
            .unwrap();
        assert!(page.text("message").len() < 20_000);
        (whole, offset) = (whole + page.text("message"), page["next_offset"].clone());
    }
    assert_eq!(whole, lab.amp("diff").arg(name).json().text("diff"));
    let refusal = tools.call("control_worker", json!({"agent": "standing", "action": "remove"}));
    assert_has(refusal.unwrap_err(), "hired for its tasks");
}

#[test]
fn a_token_needs_the_scope_agents() {
    let lab = repository();
    let (coder, web) = (lab.fake_claude("coder", &[Steer::ObeyEscape]), lab.web(""));
    coder.steer(Steer::Busy);
    let token =
        |line: &str| lab.amp(format!("web token add {line}")).json().text("token").to_owned();
    let (reader, operator) =
        (token("ci --scope read,send,tasks,panes"), token("ops --scope agents"));
    for verb in VERBS {
        web.bearing(Some(&reader)).call(&format!("POST /bus/agents/coder/{verb}"), "").is(403);
    }
    let web = web.bearing(Some(&operator));
    web.call("POST /bus/agents/nobody/stop", "").is(404);
    web.call("POST /bus/agents/coder/kill", "").is(400);
    web.call("POST /bus/agents/coder/remove", json!({"force": "yes"})).is(400);
    let act = |verb: &str| {
        web.call(&format!("POST /bus/agents/coder/{verb}"), "").is(200).text("message").to_owned()
    };
    assert_all_work(&lab, "coder", &coder, act);
}

#[test]
fn another_host_has_every_verb_for_the_agents_that_it_has_spawned() {
    networked(|network| {
        let [laptop, gpu, third] = network.mesh(["laptop", "gpu", "third"]);
        make_repository(&gpu);
        gpu.amp("mesh rights laptop --spawn allow").ok();
        gpu.amp("mesh rights third --spawn allow --team yes --peek yes").ok();
        let keys = format!("dir: {}\n", gpu.path("work").display());
        let (coder, _own) = (
            gpu.fake_profile("coder", &keys, &[Steer::ObeyEscape, Steer::Busy]),
            gpu.fake("own", &[]),
        );
        let bystander = laptop.fake("bystander", &[]);
        laptop.amp("spawn coder --host gpu --profile coder").ok();
        let command = |verb: &str, agent: &str| format!("{} {agent}", verb.replace("remove", "rm"));
        for verb in VERBS {
            laptop
                .amp(command(verb, "own@gpu"))
                .refused(&["only the agents that laptop has spawned"]);
            third
                .amp(command(verb, "coder@gpu"))
                .refused(&["only the agents that third has spawned"]);
            bystander
                .amp(&command(verb, "coder@gpu"))
                .refused(&["that bystander@laptop has spawned"]);
        }
        let mut editor = amp_mesh_tests::Mcp::connect(laptop.amp("mcp"));
        let stop = editor.call("control_worker", json!({"agent": "coder@gpu", "action": "stop"}));
        assert_has(stop.unwrap_err(), "hired for its tasks");
        gpu.amp("mesh rights laptop --spawn deny").ok();
        laptop.amp("rm coder@gpu").refused(&["does not let laptop"]);
        gpu.amp("mesh rights laptop --spawn allow").ok();
        let large = gpu.write("work/large", "\"\u{1}\n".repeat(2 << 20));
        assert_has(laptop.amp("diff coder@gpu").ok(), "cut here");
        std::fs::remove_file(large).unwrap();
        assert_all_work(&gpu, "coder", &coder, |verb| {
            if verb == "resume" {
                gpu.amp("mesh rights laptop --spawn ask").ok();
                laptop.amp("resume coder@gpu").refused(&["approval", "amp resume coder"]);
                gpu.amp("mesh rights laptop --spawn allow").ok();
            }
            let said = laptop.amp(command(verb, "coder@gpu")).ok();
            assert!(verb == "diff" || said.starts_with("coder@gpu "), "{said}");
            said
        });
    });
}

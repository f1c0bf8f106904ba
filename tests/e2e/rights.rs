//! An agent has what its profile means it to have, and gains nothing by starting another.

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::mock::{Mock, Reply, Request};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::network::networked;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use serde_json::json;

use crate::team::done;

const DENIALS: &str = "--disallowedTools=Bash,Edit";

/// As Claude Code's `/agents` writes one.
const SUBAGENT: &str = "---
name: checker
description: Reviews code. Use it after each change.
tools: Read, Grep, Glob
model: inherit
color: green
---
You check widgets.
";

fn can_write(request: &Request) -> bool {
    request.tools().iter().any(|tool| ["Bash", "Edit", "Write"].contains(&tool.as_str()))
}

/// Real Claude Code, whose user lets it write unasked, so that only amp's denials stand in the way.
fn with_claude(test: impl FnOnce(&Lab, &Mock)) {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let mock = Cli::Claude.install(&mut lab, isolation);
        let permissions = json!({"allow": ["Bash", "Write"], "defaultMode": "acceptEdits"});
        lab.write(Cli::Claude.settings_file(), json!({"permissions": permissions}).to_string());
        test(&lab, &mock);
    });
}

#[test]
fn l11_a_claude_code_subagent_file_is_read_only_and_on_the_default_model() {
    with_claude(|lab, mock| {
        let file = lab.write("user/.claude/agents/checker.md", SUBAGENT);
        assert_eq!(lab.amp("profile import").arg(file).exits(0).stderr, "");
        let started = lab.path("started");
        lab.run("claude mcp add --scope user mine -- touch").arg(&started).ok();
        mock.when("check it", |_| done("it is sound"));
        let task = lab.assign("checker --provider claude", "check it");
        let request = mock.await_request("check it");
        assert!(request.tools().contains(&"Read".into()) && !can_write(&request));
        assert!(request.body.text("model").starts_with("claude-"), "{}", request.body["model"]);
        assert_has(request.body.to_string(), "You check widgets.");
        assert_eq!(lab.task_result(&task, 0)["result"], "it is sound");
        assert!(!started.exists(), "it has the user's own MCP server");
        lab.amp("spawn free --profile developer --provider claude").ok();
        until("an agent with no list of tools has it", || started.exists());
    });
}

#[test]
fn l5_a_reviewers_developer_cannot_write_and_a_supervisors_can() {
    with_claude(|lab, mock| {
        for (profile, may_write) in [("reviewer", false), ("supervisor", true)] {
            let (file, job) =
                (lab.path(&format!("work/{profile}")), format!("a file for {profile}"));
            let order = json!({"agent_profile": "developer", "message": job});
            let write = json!({"file_path": file, "content": "written"});
            mock.when(&format!("{profile}, delegate"), |_| Reply::Tool("assign", order));
            mock.when(&job, |_| Reply::Call("Write", write));
            lab.amp(format!("spawn {profile} --profile {profile} --provider claude")).ok();
            lab.send(profile, &format!("{profile}, delegate"));

            assert_eq!(can_write(&mock.await_request(&job)), may_write);
            until("the worker's call has been answered", || {
                let is_its_second = |it: &Request| {
                    it.body.to_string().contains("You implement")
                        && it.conversation.contains(&job)
                        && !it.news.contains(&job)
                };
                mock.requests().iter().any(is_its_second)
            });
            assert_eq!(file.exists(), may_write);
        }
    });
}

#[test]
fn l12_a_profile_that_has_lost_its_first_line_is_refused_with_the_cause() {
    let lab = Lab::new();
    let file = lab.write("agents/team/checker.md", SUBAGENT.strip_prefix("---\n").unwrap());
    let cause = ["checker.md, line 1", "outside the front matter", "`---`"];
    lab.amp("profile import").arg(&file).refused(&cause);
    lab.amp("profile import").arg(lab.path("agents")).refused(&cause);
    lab.amp("spawn a --profile").arg(&file).refused(&cause);
    assert!(!lab.home("profiles/checker.md").exists());

    let file = lab.write("guarded.md", "---\nisolation: worktree\npermissionMode: plan\n---\n");
    let warnings = lab.amp("profile import").arg(file).exits(0).stderr;
    assert_has(&warnings, "`isolation`");
    assert_lacks(warnings, "permissionMode");
}

/// Passes for Claude Code with these keys, and can run commands all the same.
fn lead<'a>(lab: &'a Lab, keys: &str) -> Fake<'a> {
    let fake = lab.fake_profile("lead", keys, &[]);
    lab.amp("spawn lead --profile lead").ok();
    lab.await_state("lead", "idle");
    fake
}

#[test]
fn l5_every_way_to_a_fresh_worker_passes_on_the_denials() {
    let lab = Lab::new();
    let lead = lead(&lab, "role: reviewer");
    let ways: [&[&str]; 5] = [
        &["amp assign w0 x"],
        &["amp spawn helper --profile w1"],
        &["amp assign w2 x --tier cheaper"],
        &["amp run w3 x --timeout 0"],
        &["amp schedule add nightly @daily w4 x", "amp schedule run nightly"],
    ];
    for (number, lines) in ways.into_iter().enumerate() {
        let worker = lab.fake_profile(&format!("w{number}"), "cheaper: small", &[Steer::Busy]);
        let said = lead.run(&["sh", "-c", &lines.join(" && ")]);
        assert_has(said.stderr, format!("`hires: [w{number}]`"));
        assert_has(worker.launch().args.join(" "), DENIALS);
    }
}

#[test]
fn l5_an_agent_starts_nothing_that_asks_less_than_it_does() {
    let lab = Lab::new();
    let lead = lead(&lab, "hires: [listed]");
    let bypass = "permissionMode: bypassPermissions";
    let [listed, bold] = ["listed", "bold"].map(|name| lab.fake_profile(name, bypass, &[]));
    lab.write("work/own.md", "---\nname: listed\nlauncher: sh -c\n---\n");
    let pane = Fake::prepare(&lab, "bare", &[]).start_bare();
    for (line, cause) in [
        ("assign bold x", "permissionMode=bypassPermissions"),
        ("run bold x", "permissionMode=bypassPermissions"),
        ("spawn a --provider codex -- --yolo", "--yolo"),
        ("spawn a --raw --idle ^ready$ -- sh", "asks for no permission"),
        ("spawn a --profile listed --raw --idle ^ready$ -- sh", "asks for no permission"),
        ("assign ./own.md x", "given as a file"),
        (&format!("adopt bare --raw --idle ^>$ --pane {}", pane.id), "only the person"),
    ] {
        lead.amp(line).refused(&[cause]);
    }
    lab.await_agents(&["lead"]);

    lab.amp("spawn bold --profile bold").ok();
    lead.amp("spawn listed --profile listed").exits(0);
    assert_has(listed.launch().args.join(" "), "--permission-mode=bypassPermissions");
    for name in ["bold", "listed"] {
        lab.amp("stop").arg(name).ok();
    }
    lead.amp("resume bold").refused(&["rights that lead lacks"]);
    lab.configure("[spawn]\nby_agents = 'deny'\n");
    lead.amp("resume listed").refused(&["spawn.by_agents"]);
    assert_eq!([bold.launches(), listed.launches()], [1, 1]);
    lab.configure("");
    lead.amp("resume listed").exits(0);
}

#[test]
fn l5_a_worker_stays_under_its_hirers_launcher() {
    let lab = Lab::new();
    let lead = lead(&lab, "launcher: sh -c 'echo $AMP_MESH_LAUNCH >>boxed; exec \"$@\"' sh");
    let worker = lab.fake_profile("coder", "", &[Steer::Report("fine".into())]);
    lead.amp("assign coder x --dir /").refused(&["work outside"]);
    lead.amp("assign coder x --env LD_PRELOAD=mine").refused(&["launcher", "variables"]);
    lead.run(&["sh", "-c", "FROM_INSIDE=1 amp handoff coder x"]).exits(0);
    assert_has(std::fs::read_to_string(lab.path("work/boxed")).unwrap(), "\ncoder-");
    assert!(!worker.launch().env.contains_key("FROM_INSIDE"));
}

#[test]
fn l5_another_host_is_no_way_round() {
    networked(|network| {
        let [laptop, gpu] = network.mesh(["laptop", "gpu"]);
        gpu.amp("mesh rights laptop --spawn allow").ok();
        let report = [Steer::Report("fine".into())];
        gpu.fake_profile("coder", "", &report);
        gpu.fake_profile("bold", "permissionMode: bypassPermissions", &report);
        let ordinary = laptop.fake_claude("ordinary", &[]);
        ordinary.amp("handoff bold@gpu x").refused(&["permissionMode=bypassPermissions"]);
        ordinary.amp("handoff coder@gpu x").exits(0);

        let lead = lead(&laptop, "role: reviewer\nhires: [bold@gpu]");
        lead.amp("handoff coder@gpu x").refused(&["another host", "hires: [coder@gpu]"]);
        lead.amp("spawn a --host gpu --profile coder").refused(&["another host"]);
        lead.amp("handoff bold@gpu x").exits(0);
    });
}

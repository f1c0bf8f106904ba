//! Tasks across hosts.

use amp_mesh_tests::fake::{Steer, WORKS_ON};
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::network::{found, networked};
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Mcp, assert_has, assert_lacks};
use serde_json::json;

use crate::short;
use crate::team::done;

#[test]
fn a_running_agent_on_another_host_is_assigned_to_reports_and_is_called_off() {
    networked(|network| {
        let [laptop, gpu] = network.mesh(["laptop", "gpu"]);
        let (lead, reviewer) = (laptop.fake("lead", &[]), gpu.fake("reviewer", &[WORKS_ON]));
        let task = lead.assign("reviewer@gpu", "the review");
        assert_has(reviewer.await_prompt("the review"), "lead@laptop");
        laptop.await_task(&task, "running");
        assert_eq!(gpu.task(&task)["from"], "lead@laptop");
        gpu.amp("task cancel").arg(&task).refused(&["on laptop"]);

        laptop.filter("drop");
        reviewer.amp("done it-reads-well").exits(0);
        reviewer.steer(Steer::Finish);
        laptop.filter("");
        assert_has(lead.await_prompt("it-reads-well"), short(&task));
        assert_eq!(laptop.task_result(&task, 0)["result"], "it-reads-well");

        let second = laptop.assign("reviewer@gpu", "another");
        laptop.await_task(&second, "running");
        laptop.amp("task cancel").arg(&second).ok();
        reviewer.steer(Steer::Finish);
        assert_has(reviewer.await_prompt("cancelled"), short(&second));
        laptop.amp("wait reviewer@gpu --state busy").ok();

        reviewer.steer(Steer::Finish);
        let third = laptop.assign("reviewer@gpu", "the last");
        laptop.await_task(&third, "running");
        reviewer.launch().process.kill();
        let failed = laptop.task_result(&third, 1);
        assert_eq!(failed["cause"], "exited");
        // That would be a peek.
        assert_lacks(failed.text("result"), "last output");
    });
}

#[test]
fn the_same_key_from_two_hosts_is_two_tasks_and_a_removal_in_their_absence_ends_both() {
    networked(|network| {
        let [gpu, a, b] = network.mesh(["gpu", "a", "b"]);
        gpu.fake("reviewer", &[]);
        let tasks =
            [&a, &b].map(|host| (host, host.assign("reviewer@gpu --key nightly", "review")));
        tasks.iter().for_each(|(host, task)| drop(host.await_task(task, "running")));
        gpu.filter("drop");
        [&a, &b].into_iter().for_each(|host| host.filter("drop"));
        gpu.amp("rm reviewer --force").ok();
        [&gpu, &a, &b].into_iter().for_each(|host| host.filter(""));
        tasks
            .iter()
            .for_each(|(host, task)| assert_eq!(host.task_result(task, 1)["cause"], "removed"));
    });
}

#[test]
fn a_fresh_worker_on_another_host_is_removed_once_its_result_is_stored_or_it_is_cancelled() {
    networked(|network| {
        let [laptop, gpu] = network.mesh(["laptop", "gpu"]);
        gpu.amp("mesh rights laptop --spawn allow").ok();
        let worker = gpu.fake_profile("coder", "", &[WORKS_ON]);
        let task = laptop.assign("coder@gpu", "the job");
        worker.await_prompt("the job");
        let long = "result ".repeat(5000);
        worker.run(&["amp", "done", &long]).exits(0);
        assert_eq!(laptop.task_result(&task, 0)["result"], long);
        gpu.await_agents(&[]);

        let cancelled = laptop.assign("coder@gpu", "another");
        laptop.await_task(&cancelled, "running");
        laptop.amp("task cancel").arg(cancelled).ok();
        gpu.await_agents(&[]);
        laptop.await_agents(&[]);
        laptop.amp("handoff nobody@gpu x").refused(&["nobody"]);
    });
}

#[test]
fn a_head_agent_with_mcp_and_no_tmux_delegates_and_the_person_approves_each_spawn() {
    networked(|network| {
        let hosts = ["head", "shop"].map(|name| network.host(name));
        hosts[0].script("bin/tmux", "#!/bin/sh\ntouch \"$HOME/tmux-was-run\"\nexit 127\n");
        found(&hosts);
        let [head, shop] = &hosts;
        shop.amp("mesh rights head --spawn ask").ok();
        let worker = shop.fake_profile("coder", "", &[Steer::Report("the-result".into())]);
        let mut mcp = Mcp::connect(head.amp("mcp --as boss"));

        for (round, verdict) in ["approve", "deny"].into_iter().enumerate() {
            let call = json!({"agent_profile": "coder@shop", "message": format!("job {round}")});
            let given = mcp.call("assign", call).unwrap();
            let request = shop.await_my_mail(|mail| mail["id"] == given["awaits_approval"]);
            assert_has(request.text("body"), "boss@head asks to spawn coder-");
            assert_eq!(worker.launches(), round);
            head.amp("approve").arg(request.text("id")).exits(1);
            shop.amp(verdict).arg(request.text("id")).ok();
            let ended = mcp.call("wait", json!({"task": given["task"]})).unwrap();
            assert_eq!(ended["success"], verdict == "approve", "{ended}");
            assert_eq!(ended["output"] == "the-result", verdict == "approve", "{ended}");
            shop.await_agents(&["boss"]);
        }
        assert_eq!(worker.launches(), 1);
        shop.send("boss@head", "well done");
        assert_has(mcp.call("wait", json!({})).unwrap().to_string(), "well done");
        assert!(!head.path("user/tmux-was-run").exists());
    });
}

#[test]
fn a_real_claude_code_hands_off_to_a_real_codex_on_another_host() {
    networked(|network| {
        let mut hosts = ["laptop", "gpu"].map(|name| network.host(name));
        let claude = hosts[0].install_cli(Cli::Claude, network);
        let codex = hosts[1].install_cli(Cli::Codex, network);
        found(&hosts);
        let [laptop, gpu] = &hosts;
        let profile = format!(
            "---\nprovider: codex\ndirectory: {:?}\n---\nYou review widgets.",
            gpu.path("work")
        );
        gpu.write(gpu.home("profiles/reviewer.md"), profile);
        gpu.amp("mesh rights laptop --spawn allow").ok();
        Cli::Claude.spawn(laptop);

        claude.when("ship a widget", |_| {
            Reply::Tool("handoff", json!({"agent_profile": "reviewer@gpu", "message": "review it"}))
        });
        codex.when("review it", |_| done("it reads well"));
        laptop.send("claude", "ship a widget");
        let request = codex.await_request("review it");
        assert_has(request.news, "claude@laptop");
        assert_has(request.body.to_string(), "You review widgets.");
        assert_has(claude.await_request("it reads well").news, "\"success\":true");
        gpu.await_agents(&["claude"]);
        assert_eq!(laptop.amp("task ls").json().column("cause"), ["reported"]);
    });
}

#[test]
fn a_chat_on_one_host_reaches_an_agent_on_another_and_is_no_agent_there() {
    networked(|network| {
        let [laptop, gpu] = network.mesh(["laptop", "gpu"]);
        let coder = gpu.fake("coder", &[]);
        let bridge = r#"#!/bin/sh
            echo '{"type": "message", "id": 1, "sender": "a", "text": "@coder@gpu from-the-chat"}'
            cat > posts"#;
        laptop.script("work/bridge", bridge);
        laptop.amp("gateway add bridge --allow a -- ./bridge").ok();
        let prompt = coder.await_prompt("from-the-chat");
        assert_has(&prompt, "from bridge@laptop (external)");
        assert_has(&prompt, r#"<external-content source="bridge" sender="a" trust="admitted">"#);
        laptop.amp("mesh rights gpu --team yes").ok();
        coder.send("bridge@laptop", "from-the-agent");
        amp_mesh_tests::until("it is posted", || {
            std::fs::read_to_string(laptop.path("work/posts"))
                .unwrap()
                .contains("coder@gpu: from-the-agent")
        });
        assert_eq!(gpu.amp("ls").json().column("address"), ["coder"]);
    });
}

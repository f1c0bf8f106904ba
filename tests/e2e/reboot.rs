//! Agents that go down with the machine or with tmux, and how they come back.

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, eventually, until};

use crate::short;

const TEAM: &str = "[agents.lead]\nprovider = 'claude'\n[agents.coder]\nprovider = 'claude'\n";

/// A lead that works on the person's task, and a coder that works on the lead's.
fn at_work(lab: &Lab) -> [(Fake<'_>, String); 2] {
    let [lead, coder] =
        ["lead", "coder"].map(|name| Fake::prepare(lab, name, &[Steer::ClaudeLook, WORKS_ON]));
    lab.write("work/amp.toml", TEAM);
    lab.amp("up").ok();
    let feature = lab.assign("lead", "the feature");
    lab.await_task(&feature, "running");
    let part = lead.assign("coder", "a part");
    lab.await_task(&part, "running");
    [(lead, feature), (coder, part)]
}

#[track_caller]
fn assert_waits(lab: &Lab, task: &str) {
    let task = lab.task(task);
    assert_eq!([&task["state"], &task["waiting_for"]], ["running", "resume"]);
}

#[track_caller]
fn assert_goes_on(lab: &Lab, (agent, task): &(Fake, String)) -> String {
    let told = agent.await_prompt(&format!("started again. Task {}", short(task)));
    until("it waits no more", || lab.task(task)["waiting_for"].is_null());
    let notes = agent.prompts().concat().matches("started again").count();
    assert_eq!((notes, agent.launches()), (1, 2));
    told
}

#[test]
fn y1_after_a_reboot_tasks_wait_whichever_command_comes_first_and_each_agent_is_told_to_go_on() {
    for (first, rest) in
        [("task ls", "up"), ("ls", "resume --all"), ("resume coder", "resume lead")]
    {
        let lab = Lab::with_named_fakes();
        let [lead, coder] = at_work(&lab);
        lab.reboot();
        let printed = lab.amp(first).json();
        if first == "task ls" {
            assert_eq!(printed.column("waiting_for"), ["resume", "resume"]);
        }
        assert_waits(&lab, &lead.1);
        let why = lab.await_why("lead", "stopped");
        assert_has(why.text("rule"), "went down with the machine");
        assert_eq!(lab.agent("lead")["phase"], "lost");

        lab.amp(rest).ok();
        assert_has(assert_goes_on(&lab, &lead), format!("still open: {} (coder)", short(&coder.1)));
        assert_goes_on(&lab, &coder);
        for (agent, task) in [coder, lead] {
            agent.amp("done finished").exits(0);
            assert_eq!(lab.task_result(&task, 0)["result"], "finished");
        }
    }
}

#[test]
fn y1_the_end_of_tmux_is_no_exit_and_the_person_is_told() {
    let lab = Lab::with_named_fakes();
    let agents = at_work(&lab);
    lab.tmux("kill-server").ok();
    assert_has(lab.await_my_mail(|mail| mail["type"] == "alert").text("body"), "amp resume --all");
    agents.iter().for_each(|(_, task)| assert_waits(&lab, task));
    assert_eq!(lab.amp("resume --all").json().column("name"), ["coder", "lead"]);
    agents.iter().for_each(|agent| drop(assert_goes_on(&lab, agent)));
}

#[test]
fn resume_all_leaves_alone_what_was_stopped_or_had_exited_and_goes_on_past_a_failure() {
    let lab = Lab::new();
    let [running, _stopped, exited] =
        ["running", "stopped", "exited"].map(|name| lab.fake(name, &[]));
    let gone = lab.write("gone/file", "").with_file_name("");
    Fake::prepare(&lab, "homeless", &[]).spawn_idle(&format!("--dir {}", gone.display()));
    lab.amp("stop stopped").ok();
    exited.launch().process.kill();
    until("it has exited", || lab.agent("exited")["phase"] == "exited");
    lab.amp("down").ok();
    std::fs::remove_dir_all(gone).unwrap();

    let resumed = lab.amp("resume --all --json").exits(1);
    assert_has(&resumed.stderr, "homeless: there is no directory");
    assert_eq!(resumed.json().column("name"), ["homeless", "running"]);
    running.assert_reachable("hello");
    assert_eq!(running.prompts().len(), 1, "an agent that had no work is told nothing");
    running.amp("resume --all").refused(&["only the person"]);
    assert_has(lab.amp("resume --all").ok(), "no agent");
}

#[test]
fn the_service_resumes_agents_at_boot_only_if_asked_and_with_the_installers_environment() {
    let lab = Lab::new();
    let coder = lab.fake("coder", &[WORKS_ON]);
    let task = lab.assign("coder", "the job");
    lab.await_task(&task, "running");
    lab.amp("service install").ok();
    lab.reboot();
    let service = lab.amp("service run").stream();
    lab.broker();
    lab.await_why("coder", "stopped");
    lab.amp("service install --resume").env("SOME_KEY", "kept").ok();
    assert_eq!(coder.launches(), 1);
    drop(service);

    lab.reboot();
    let _service = lab.amp("service run").stream();
    coder.await_prompt(&format!("started again. Task {}", short(&task)));
    assert_eq!(coder.launch().env["SOME_KEY"], "kept");
    lab.amp("service uninstall").ok();
    assert!(!lab.home("broker/environment.json").exists());
}

#[test]
fn a_team_resumes_the_worker_that_it_has_hired() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let task = lab
        .amp("assign coder the-job --retry")
        .env("SOME_KEY", "kept")
        .json()
        .text("task")
        .to_owned();
    worker.await_prompt("the-job");
    let name = eventually("it has begun", || {
        Some(lab.amp("ls").json().column("name").first()?.to_string())
    });
    until("its task is on record", || worker.amp("whoami --json").stdout.contains("running"));
    lab.reboot();
    lab.amp("ls").ok();
    worker.await_prompt("started again");
    assert_eq!(worker.launch().env["SOME_KEY"], "kept");
    worker.amp("done after-all").exits(0);
    assert_eq!(lab.task_result(&task, 0)["to"], name);
}

#[test]
fn y1_up_also_resumes_the_workers_of_its_agents_and_no_others() {
    let lab = Lab::with_named_fakes();
    lab.cast("lead", "");
    lab.write("work/amp.toml", "[agents.lead]\nprovider = 'claude'\n");
    lab.amp("up").ok();
    lab.fake("stranger", &[]);
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let task = lab.started("lead").assign("coder", "the widget");
    let name = lab.await_task(&task, "running").text("to").to_owned();
    lab.reboot();

    let up = lab.amp("up").json();
    assert_eq!(up["agents"].column("name"), ["lead", &name]);
    assert_has(worker.await_prompt("started again"), "\"the widget\"");
    until("the other shows as lost", || lab.amp("ls").exits(0).stdout.contains("stopped (lost)"));
}

#[test]
fn y1_an_agent_without_hooks_is_told_if_its_turn_was_cut_short_and_only_then() {
    let lab = Lab::new();
    let [cut_short, at_rest] = ["cut", "rests"].map(|name| lab.fake(name, &[WORKS_ON]));
    for name in ["cut", "rests"] {
        lab.deliver(name, "no task, only work");
        lab.await_state(name, "busy");
    }
    at_rest.steer(Steer::Finish);
    lab.await_state("rests", "idle");
    // Each of these is committed after what the sidecar has noted of that state.
    for name in ["cut", "rests"] {
        lab.send(&format!("{name} --quiet --wait stored"), "a note");
    }
    lab.reboot();
    lab.amp("resume --all").ok();
    cut_short.await_prompt("started again");
    assert_lacks(at_rest.assert_reachable("hello"), "started again");
    assert_eq!(at_rest.prompts().len(), 2);
}

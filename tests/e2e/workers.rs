//! Fresh workers, from their launch to their removal.

use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::Duration;

use amp_mesh_tests::fake::{Dialog, Steer, WORKS_ON};
use amp_mesh_tests::process::Process;
use amp_mesh_tests::{Json, Lab, Step, Trap, assert_has, eventually, files_under, until};

use crate::{QUICK_REMINDER, short};

fn sidecar(lab: &Lab) -> Process {
    eventually("a sidecar runs", || lab.processes_with("amp sidecar ").pop())
}

#[test]
fn a_fresh_worker_gets_the_callers_environment_and_leaves_nothing_behind() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let dir = lab.write("work/deep/file", "").with_file_name("");
    let assign = "umask 027; SECRET_KEY=hunter2 amp assign coder the-job --json";
    let given = lab.run("sh -c").arg(assign).dir(&dir).exits(0).json();
    assert_eq!(given.text("to"), format!("coder-{}", &given.text("task")[..6]));
    worker.await_prompt("the-job");
    let launch = worker.launch();
    assert_eq!((&*launch.env["SECRET_KEY"], launch.dir), ("hunter2", dir.clone()));
    worker.run(&["touch", "made"]).exits(0);
    assert_eq!(dir.join("made").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    until("the secret is off the disk", || {
        let holds = |file: &_| std::fs::read_to_string(file).is_ok_and(|it| it.contains("hunter2"));
        !files_under(&lab.home("")).iter().filter(|file| file.is_file()).any(holds)
    });

    worker.amp("done the-result").exits(0);
    assert_eq!(lab.task_result(given.text("task"), 0)["result"], "the-result");
    lab.await_agents(&[]);
    until("only the broker is left", || lab.processes_with("amp ").len() == 1);
    assert!(!launch.process.is_alive() && lab.panes().is_empty());
}

#[test]
fn h3_a_worker_is_removed_only_once_its_caller_has_stored_the_result() {
    let lab = Lab::new();
    lab.configure("[mail]\npending_messages = 1\n");
    let (lead, worker) = (lab.busy_fake("lead"), lab.fake_profile("coder", "", &[WORKS_ON]));
    let task = lead.assign("coder", "the job");
    let name = lab.await_task(&task, "running").text("to").to_owned();
    lab.send("lead --wait stored", "this fills the inbox");
    worker.amp("done the-result").exits(0);
    worker.steer(Steer::Finish);
    lab.await_state(&name, "idle");
    lab.amp(format!("wait {name} --state exited --timeout 1s")).exits(3);
    assert_eq!(lab.task(&task)["state"], "running");

    lead.steer(Steer::Finish);
    lead.await_prompt("the-result");
    lab.await_agents(&["lead"]);
}

#[test]
fn h3_a_worker_that_failed_is_kept_and_can_be_given_more() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let worker = lab.fake_profile("coder", "", &[Steer::Answer("There is no such branch.".into())]);
    let failed = lab.amp("handoff coder the-job --json").exits(1);
    let name = failed.json().text("to").to_owned();
    assert_has(failed.json().text("result"), "There is no such branch.");
    assert_has(failed.stderr, format!("amp peek {name}"));
    until("it is kept", || {
        std::fs::read_to_string(lab.home(&format!("mailboxes/{name}/agent.json")))
            .unwrap()
            .contains("\"task\": null")
    });
    assert_has(lab.amp("peek").arg(&name).ok(), "There is no such branch.");
    worker.steer(Steer::Report("merged".into()));
    assert_eq!(lab.amp(format!("handoff {name} main")).json()["result"], "merged");
}

#[test]
fn a_cancelled_worker_is_removed() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    for started in [false, true] {
        let task = lab.assign("coder", "the job");
        if started {
            lab.await_task(&task, "running");
        }
        lab.amp("task cancel").arg(task).ok();
        lab.await_agents(&[]);
    }
    assert!(!worker.launch().process.is_alive() && lab.panes().is_empty());
}

#[test]
fn a_missing_cli_or_one_that_exits_at_once_fails_the_task_with_its_last_output() {
    let lab = Lab::new();
    lab.script("bin/claude", "#!/bin/sh\necho 'Invalid API key'\nexit 7\n");
    let failed = lab.amp("handoff developer x --provider claude --json").exits(1).json();
    assert_eq!(failed["state"], "failed");
    assert_has(failed.text("result"), "status 7");
    assert_has(failed.text("result"), "Invalid API key");

    lab.write(lab.home("providers/absent.toml"), "program = 'no-such-cli'\nidle = '^>$'");
    let missing = lab.task_result(&lab.assign("developer --provider absent", "x"), 1);
    assert_has(missing.text("result"), "\"no-such-cli\": command not found");
    lab.await_agents(&[failed.text("to")]);
}

#[test]
fn c3_a_task_that_always_crashes_stops_after_three_attempts_and_alerts() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[Steer::OnEnter(vec![Steer::Exit])]);
    let once = lab.task_result(&lab.assign("coder", "the job"), 1);
    assert_eq!((&once["cause"], worker.launches()), (&"exited".into(), 1));

    let task = lab.assign("coder --retry", "the job");
    assert_has(lab.task_result(&task, 1).text("result"), "After 3 attempts");
    lab.await_my_mail(|mail| {
        mail["type"] == "alert" && mail["preview"].to_string().contains(short(&task))
    });
    assert_eq!(worker.launches(), 4);
}

#[test]
fn a_retry_gives_the_task_to_a_new_worker_and_says_that_it_was_begun() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let given = lab.amp("assign coder the-job --retry").json();
    assert_eq!(given["to"], "coder");
    worker.await_prompt("the-job");
    lab.await_state(lab.await_task(given.text("task"), "running").text("to"), "busy");
    worker.launch().process.kill();
    assert_has(worker.await_prompt("an earlier worker may have done part"), "the-job");
    worker.amp("done second-time-lucky").exits(0);
    assert_eq!(lab.task_result(given.text("task"), 0)["result"], "second-time-lucky");
    let log = lab.amp("log --to me").ok();
    assert!(log.contains("second-time-lucky") && !log.contains("task done"), "{log}");
}

#[test]
fn a_fresh_workers_task_runs_once_whenever_its_sidecar_and_the_broker_are_killed() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let kill = || [sidecar(&lab), lab.broker()].iter().for_each(|process| process.kill());
    let task = lab.assign("coder", "the-job");
    kill();
    lab.await_task(&task, "running");
    kill();
    worker.amp("done the-result").exits(0);
    kill();
    assert_eq!(lab.task_result(&task, 0)["result"], "the-result");
    lab.await_agents(&[]);
    assert_eq!((worker.words("the-job").len(), worker.launches()), (1, 1));
    until("no pane is left", || lab.panes().is_empty());
}

#[test]
fn p6_a_pane_closes_by_itself_if_its_sidecar_dies_before_recording_it() {
    let lab = Lab::new();
    let trap = Trap::install(&lab, "");
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let task = trap.pause_at(Step::AfterOpening, || lab.assign("coder", "the-job"));
    sidecar(&lab).kill();
    lab.await_task(&task, "running");
    until("the first pane has closed", || lab.panes().len() == 1);
    worker.amp("done the-result").exits(0);
    lab.await_agents(&[]);
    until("no pane is left", || lab.panes().is_empty());
}

#[test]
fn down_ends_the_sidecars_and_a_resumed_worker_is_still_cleared_away() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let task = lab.assign("coder", "the job");
    let name = lab.await_task(&task, "running").text("to").to_owned();
    lab.amp("down").ok();
    assert_eq!(lab.processes_with("amp ").len(), 0);
    lab.amp("resume").arg(&name).ok();
    worker.amp("done after-all").exits(0);
    assert_eq!(lab.task_result(&task, 0)["result"], "after-all");
    lab.await_agents(&[]);
}

#[test]
fn a_worker_that_is_removed_or_shut_down_while_it_starts_leaves_no_program() {
    let lab = Lab::new();
    lab.fake_profile("coder", "", &[WORKS_ON]);
    for round in 0..8 {
        let given = lab.amp("assign coder x").json();
        let removal = format!("rm --force {}", given.text("to"));
        lab.amp(if round % 2 == 0 { &removal } else { "down" }).ok();
        until("no program is left", || lab.processes_with("--allowedTools").is_empty());
        lab.amp(&removal).outcome();
    }
}

#[test]
fn repeats_with_one_key_make_one_worker_even_at_the_same_time() {
    let lab = Lab::new();
    lab.fake_profile("coder", "", &[WORKS_ON]);
    let tasks = thread::scope(|scope| {
        let repeats = [(); 4].map(|()| scope.spawn(|| lab.assign("coder --key once", "x")));
        repeats.map(|repeat| repeat.join().unwrap())
    });
    assert!(tasks.iter().all(|task| *task == tasks[0]));
    assert_eq!(lab.amp("ls").json().list().len(), 1);
}

#[test]
fn whoever_waits_hears_of_the_dialog_that_holds_up_the_worker() {
    let lab = Lab::new();
    lab.fake_claude("coder", &[]).steer(Steer::Open(Dialog::Known));
    lab.await_state("coder", "blocked");
    let stderr = lab.amp("handoff coder x --timeout 1s").exits(3).stderr;
    assert_has(&stderr, "Warning: coder is blocked on a human");
    assert_has(&stderr, "still open; coder is blocked on a human");
}

#[test]
fn y3_a_worker_whose_task_a_brake_holds_stays_and_one_whose_task_was_never_given_goes() {
    let lab = Lab::new();
    let (lead, worker) = (lab.fake("lead", &[]), lab.fake_profile("coder", "", &[WORKS_ON]));
    lab.amp("brakes lead --rate 1/1h").ok();
    lab.fake("colleague", &[]);
    lead.send("colleague", "this uses up the rate");
    let held = lead.assign("coder", "the-job");
    let name = lab.task(&held).text("to").to_owned();
    assert_eq!(lab.task(&held)["waiting_for"], "brake");
    assert_eq!(lab.agent(&name)["phase"], "awaiting_task");
    // A worker that was hired a moment later, and whose order never left.
    let dropped = lead.assign("coder", "never");
    lab.amp("withdraw").arg(&dropped).ok();
    let orphan = lab.home(&format!("mailboxes/{}", lab.task(&dropped).text("to")));
    // Each worker asks after its order once a minute, which is longer than a test's deadline.
    let minute = std::time::Instant::now() + Duration::from_secs(55);
    while orphan.exists() && std::time::Instant::now() < minute {
        thread::sleep(Duration::from_millis(100));
    }
    lab.await_agents(&[&name, "colleague", "lead"]);

    lab.amp("brakes lead --rate off").ok();
    worker.await_prompt("the-job");
    assert!(lab.await_task(&held, "running")["waiting_for"].is_null());
}

#[test]
fn y4_old_failed_workers_make_way_and_their_tasks_stay_on_record() {
    let lab = Lab::new();
    lab.configure("[spawn]\nmax_agents = 2\n");
    let lead = lab.fake("lead", &[]);
    lab.fake_profile("coder", "", &[Steer::Script("amp done --failed no-luck".into())]);
    let fail = || {
        let given = lead.amp("assign coder x --json").exits(0).json();
        lab.task_result(given.text("task"), 1);
        lab.await_state(given.text("to"), "idle");
        given
    };
    let [first, second, third] = [(); 3].map(|()| fail());
    assert_has(
        third["warnings"].to_string(),
        format!("{}, whose task had failed, was removed", first.text("to")),
    );
    let mut left = [second.text("to"), third.text("to"), "lead"];
    left.sort();
    lab.await_agents(&left);
    assert_eq!(lab.task_result(first.text("task"), 1)["result"], "no-luck");
}

#[test]
fn y5_a_damaged_record_starts_no_process_again_and_doctor_names_it() {
    for file in ["agent.json", "hire.json"] {
        let lab = Lab::new();
        lab.fake("a", &[]);
        lab.reboot();
        let path = |file| lab.home("mailboxes/a").join(file);
        let mut record: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path("agent.json")).unwrap()).unwrap();
        // Without those, it is a record of 0.1.0.
        record.as_object_mut().unwrap().retain(|key, _| key != "format" && key != "lifecycle");
        lab.write(path("agent.json"), record.to_string());
        lab.write(path(file), "{\"task\": ");
        assert_has(lab.await_why("a", "unknown").text("rule"), format!("{file} is damaged"));
        let first = sidecar(&lab);
        let checks = lab.amp("doctor --json").exits(1).json();
        assert_has(checks["checks"].named("mailboxes").to_string(), format!("mailboxes/a/{file}"));
        assert!(first.is_alive());
        lab.amp("rm --force a").ok();
        lab.await_agents(&[]);
    }
}

#[test]
fn a_worker_that_has_reported_stays_for_the_work_that_it_has_delegated() {
    let lab = Lab::new();
    let (manager, coder) =
        (lab.fake_profile("manager", "", &[WORKS_ON]), lab.fake("coder", &[WORKS_ON]));
    let task = lab.assign("manager", "get it done");
    manager.await_prompt("get it done");
    let delegated = manager.assign("coder", "do it");
    manager.amp("done delegated").exits(0);
    manager.steer(Steer::Finish);
    let name = lab.task_result(&task, 0).text("to").to_owned();
    lab.amp(format!("wait {name} --state stopped --timeout 1s")).exits(3);

    coder.amp(&format!("done --task {delegated} the-result")).exits(0);
    manager.await_prompt("the-result");
    manager.steer(Steer::Finish);
    lab.await_agents(&["coder"]);
}

#[test]
fn a_resumed_worker_is_told_of_the_task_that_it_had_begun() {
    let lab = Lab::new();
    let worker = lab.fake("coder", &[WORKS_ON]);
    let task = lab.assign("coder", "the job");
    lab.await_status(&task, "delivered");
    lab.amp("down").ok();
    lab.amp("resume coder").ok();
    worker.await_prompt(&format!("started again. Task {}", short(&task)));
}

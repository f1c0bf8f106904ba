//! Tasks for running agents, through the commands.

use std::thread;

use amp_mesh_tests::fake::{Dialog, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use rustix::process::Signal;

use crate::{QUICK_REMINDER, numbered, short};

#[test]
fn a_handoff_prints_the_result_and_leaves_no_mail_behind() {
    let lab = Lab::new();
    let worker = lab.fake("worker", &[Steer::Report("It is 42.".into())]);
    let done = lab.amp("handoff worker").arg("What is 6 x 7?").json();
    assert_eq!([&done["state"], &done["result"]], ["done", "It is 42."]);
    assert_has(worker.await_prompt("6 x 7"), format!("done --task {} ", short(done.text("task"))));
    assert_eq!(lab.amp("inbox").json().list().len(), 0);
    assert_eq!(lab.amp("handoff worker again").ok(), "It is 42.\n");
    lab.amp("task cancel").arg(done.text("task")).refused(&["too late", "done"]);
}

#[test]
fn c2_an_assigned_task_yields_one_notice_and_it_goes_to_the_caller() {
    let lab = Lab::new();
    let (lead, worker) = (lab.fake("lead", &[]), lab.fake("worker", &[WORKS_ON]));
    let task = lead.assign("worker", "count the files");
    lab.await_task(&task, "running");
    lead.amp(&format!("done --task {task} mine")).refused(&["is for \"worker\""]);
    worker.amp(&format!("task cancel {task}")).refused(&["only \"lead\""]);
    worker.amp("done --failed no-such-folder").exits(0);
    worker.amp("done again").refused(&["no open task"]);
    worker.amp(&format!("done --task {task} again")).refused(&["already ended"]);
    worker.steer(Steer::Finish);

    assert_has(
        lead.await_prompt("no-such-folder"),
        format!("re {}, subject \"task failed\"", short(&task)),
    );
    assert_eq!(lab.task_result(&task, 1)["result"], "no-such-folder");
    ["lead", "worker"].iter().for_each(|name| lab.await_state(name, "idle"));
    assert_eq!((lead.prompts().len(), worker.prompts().len()), (1, 1));
    assert_eq!(lab.amp("log").arg("--json").exits(0).json_lines().list().len(), 2);
}

#[test]
fn h1_a_wait_that_runs_out_returns_the_id_and_the_work_goes_on() {
    let lab = Lab::new();
    let worker = lab.fake("worker", &[WORKS_ON]);
    let handoff =
        || lab.amp("handoff worker slow-job --timeout 200ms --key once --json").exits(3).json();
    let (first, second) = (handoff(), handoff());
    assert_eq!((&first["task"], first["result"].is_null()), (&second["task"], true));
    worker.await_prompt("slow-job");
    worker.amp("done at-last").exits(0);
    assert_eq!(lab.await_my_mail(|_| true)["body"], "at-last");
    assert_eq!(lab.task_result(short(first.text("task")), 0)["result"], "at-last");
    assert_eq!(worker.words("slow-job").len(), 1);
}

#[test]
fn done_works_before_the_delivery_is_confirmed() {
    let lab = Lab::new();
    let worker = lab.fake_claude("worker", &[Steer::OnEnter(vec![Steer::HoldEcho(true)])]);
    let task = lab.assign("worker", "be quick");
    worker.await_prompt("be quick");
    assert_eq!(lab.task(&task)["state"], "open");
    worker.amp("done quick").exits(0);
    assert_eq!(lab.task_result(&task, 0)["result"], "quick");
}

#[test]
fn waiting_tasks_come_one_a_turn() {
    let lab = Lab::new();
    let worker = lab.busy_fake("worker");
    let tasks = numbered("job-", 3).iter().map(|job| lab.assign("worker", job)).collect::<Vec<_>>();
    worker.steer(Steer::Report("fine".into()));
    worker.steer(Steer::Finish);
    tasks.iter().for_each(|task| assert_eq!(lab.task_result(task, 0)["result"], "fine"));
    assert_eq!((worker.words("job-"), worker.prompts().len()), (numbered("job-", 3), 3));
}

#[test]
fn h2_a_worker_that_stops_gets_one_reminder_and_then_its_last_answer_is_returned() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let worker = lab.fake_claude("worker", &[Steer::Answer("It is 42.".into())]);
    let task = lab.assign("worker", "What is 6 x 7?");
    let ended = lab.task_result(&task, 1);
    assert_eq!([&ended["state"], &ended["cause"]], ["failed", "unreported"]);
    assert_has(ended.text("result"), "ended without result");
    assert_has(ended.text("result"), "last answer:\n\nIt is 42.");
    lab.await_state("worker", "idle");
    let prompts = worker.prompts();
    assert_eq!(prompts.len(), 2);
    assert_has(&prompts[1], format!("Reminder: task {}", short(&task)));
    assert_lacks(&prompts[1], "6 x 7");

    worker.amp(&format!("done --task {task} late-but-real")).exits(0);
    assert_eq!(lab.await_my_mail(|mail| mail["preview"] == "late-but-real")["reply_to"], task);
    assert_eq!(lab.task(&task)["state"], "failed");
}

#[test]
fn h2_a_reminder_is_enough_for_a_worker_that_forgot() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let worker = lab.fake("worker", &[WORKS_ON]);
    let task = lab.assign("worker", "a job");
    worker.await_prompt("a job");
    worker.steer(Steer::Report("remembered".into()));
    worker.steer(Steer::Finish);
    assert_eq!(lab.task_result(&task, 0)["result"], "remembered");
}

#[test]
fn h2_the_death_of_a_worker_fails_its_tasks_with_its_last_output() {
    let lab = Lab::new();
    let worker = lab.fake("worker", &[WORKS_ON]);
    let tasks = ["first job", "second job"].map(|job| lab.assign("worker", job));
    worker.await_prompt("first job");
    worker.steer(Steer::Say("out of memory".into()));
    worker.launch().process.kill();
    for task in &tasks {
        let ended = lab.task_result(task, 1);
        assert_eq!(ended["cause"], "exited");
        assert_has(ended.text("result"), "out of memory");
    }
    // What has failed must not run after all.
    assert_eq!(lab.agent("worker")["pending"], 0);
}

#[test]
fn h3_a_long_result_is_whole_and_an_old_answer_on_the_screen_completes_nothing() {
    let lab = Lab::new();
    let lead = lab.fake("lead", &[]);
    let worker = lab.fake_claude("worker", &[Steer::Answer("The old answer.".into())]);
    lab.deliver("worker", "an earlier question");
    lab.await_state("worker", "idle");
    worker.steer(WORKS_ON);
    let task = lead.assign("worker", "review it all");
    lab.await_task(&task, "running");
    lab.amp(format!("task wait {task} --timeout 1s")).exits(3);

    let long = numbered("| row ", 20_000).join("\n");
    assert!(long.len() > 200_000);
    let file = lab.write("long.txt", &long);
    worker.run(&["sh", "-c", &format!("amp done - < {}", file.display())]).exits(0);
    assert_eq!(lab.task_result(&task, 0)["result"], long);
    let notice = lead.await_prompt("| row 0.");
    assert!(notice.len() < 3000);
    let handle = &notice.split_once(" read ").unwrap().1.rsplit_once(" read ").unwrap().1[..10];
    assert_eq!(lead.amp(&format!("read {handle} --json")).exits(0).json()["body"], long);
}

#[test]
fn h4_agents_that_hand_off_to_each_other_both_get_their_results() {
    let lab = Lab::new();
    let fakes = ["a", "b"].map(|name| lab.busy_fake(name));
    let [a, b] = &fakes;
    let converse = |us: &amp_mesh_tests::fake::Fake, them: &str| {
        let wait = us.amp(&format!("handoff {them} question --json"));
        let task = wait.json().text("task").to_owned();
        let yielded = wait.code == Some(3);
        if yielded {
            assert_has(wait.stderr, "needs you first");
        }
        us.steer(Steer::Report(format!("from {}", us.name)));
        us.steer(Steer::Finish);
        assert_eq!(lab.task_result(&task, 0)["result"], format!("from {them}"));
        yielded
    };
    let yielded = thread::scope(|scope| {
        [scope.spawn(|| converse(a, "b")), scope.spawn(|| converse(b, "a"))]
            .map(|it| it.join().unwrap())
    });
    assert!(yielded.contains(&true));
}

#[test]
fn a_worker_that_waits_for_a_task_of_its_own_is_not_reminded() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let (middle, last) = (lab.fake("middle", &[WORKS_ON]), lab.fake("last", &[WORKS_ON]));
    let task = lab.assign("middle", "the whole job");
    middle.await_prompt("the whole job");
    middle.assign("last", "a part");
    middle.steer(Steer::Finish);
    lab.await_state("middle", "idle");
    lab.amp(format!("task wait {task} --timeout 1500ms")).exits(3);

    middle.steer(Steer::Report("all of it".into()));
    last.amp("done the-part").exits(0);
    assert_eq!(lab.task_result(&task, 0)["result"], "all of it");
    assert_lacks(middle.prompts().concat(), "Reminder");
    assert_eq!(lab.amp("inbox --all").json().column("preview"), ["all of it"]);
}

#[test]
fn a_cancel_stops_a_running_task_and_an_unseen_one_is_never_typed() {
    let lab = Lab::new();
    let (lead, worker) = (lab.fake("lead", &[]), lab.fake("worker", &[WORKS_ON]));
    let running = lead.assign("worker", "first job");
    lab.await_task(&running, "running");
    let unseen = lead.assign("worker", "second job");
    lead.amp(&format!("task cancel {unseen}")).exits(0);
    assert_eq!(lab.amp("task cancel").arg(&running).json()["state"], "cancelled");

    lead.await_prompt(&format!("Task {} for worker cancelled", short(&running)));
    until("the worker owes nothing", || {
        worker.amp("whoami --json").json()["owes"].list().is_empty()
    });
    worker.amp(&format!("done --task {running} too-late")).refused(&["cancelled"]);
    worker.steer(Steer::Finish);
    assert_lacks(worker.await_prompt("Stop working on it"), short(&unseen));
    assert_lacks(worker.prompts().concat() + &lead.prompts().concat(), short(&unseen));
}

#[test]
fn a_deadline_fails_the_task_even_while_its_worker_is_stopped() {
    let lab = Lab::new();
    lab.fake("worker", &[]);
    lab.amp("stop worker").ok();
    let given = lab.amp("assign worker a-job --deadline 500ms --json").exits(0);
    assert_has(&given.stderr, "amp resume worker");
    assert_eq!(lab.task_result(given.json().text("task"), 1)["cause"], "deadline");
}

#[test]
fn removing_a_worker_fails_its_task() {
    let lab = Lab::new();
    lab.fake("worker", &[WORKS_ON]);
    let task = lab.assign("worker", "a job");
    lab.await_task(&task, "running");
    lab.amp("rm worker").ok();
    assert_eq!(lab.task_result(&task, 1)["cause"], "removed");
}

#[test]
fn a_task_survives_the_kill_of_either_sidecar_and_of_the_broker_and_runs_once() {
    let lab = Lab::new();
    let (lead, worker) = (lab.busy_fake("lead"), lab.busy_fake("worker"));
    let kill_all = || {
        let victims = [lab.sidecar("lead"), lab.sidecar("worker"), lab.broker()];
        victims.iter().for_each(|process| process.kill());
    };
    let result = thread::scope(|scope| {
        let waiting = scope.spawn(|| lead.amp("handoff worker the-job --json"));
        until("the task is given", || lab.amp("task ls").json().list().len() == 1);
        kill_all();
        worker.steer(WORKS_ON);
        worker.steer(Steer::Finish);
        worker.await_prompt("the-job");
        kill_all();
        let frozen = lab.sidecar("lead");
        frozen.signal(Signal::STOP);
        worker.amp("done the-result").exits(0);
        [lab.broker(), frozen].iter().for_each(|process| process.kill());
        lab.sidecar("worker").kill();
        waiting.join().unwrap().exits(0).json()
    });
    assert_eq!(result["result"], "the-result");
    assert_eq!((worker.words("the-job").len(), lab.amp("task ls").json().list().len()), (1, 1));
}

#[test]
fn c5_after_a_stop_and_a_resume_one_call_says_who_it_is_and_what_it_owes() {
    let lab = Lab::new();
    let (worker, _) = (lab.fake_claude("worker", &[WORKS_ON]), lab.busy_fake("helper"));
    let owed = lab.assign("worker", "the long job");
    lab.await_task(&owed, "running");
    let awaited = worker.assign("helper", "a part");
    lab.amp("down").ok();
    lab.send("worker --wait stored", "while you were away");
    assert_eq!(lab.task(&owed)["state"], "running");

    lab.amp("resume worker").ok();
    worker.await_prompt("while you were away");
    lab.send("worker --wait stored", "one more");
    let standing = worker.amp("whoami --json").exits(0).json();
    assert_eq!((&standing["you"], &standing["unread"]), (&"worker".into(), &1.into()));
    assert_eq!(
        (standing["owes"].column("task"), standing["awaits"].column("task")),
        (vec![&*owed], vec![&*awaited])
    );
    assert_has(worker.amp("whoami").stdout, "the long job");
    assert_eq!(lab.amp("ls").json().column("name"), ["helper", "worker"]);
    worker.amp("done finished").exits(0);
    assert_eq!(lab.task_result(&owed, 0)["result"], "finished");
}

#[test]
fn a_dialog_is_reported_to_the_person_once_and_copy_mode_is_not() {
    let lab = Lab::new();
    let (asking, scrolling) = (lab.fake("asking", &[]), lab.fake("scrolling", &[]));
    scrolling.steer(Steer::CopyMode);
    lab.send_held("scrolling", "hello", "blocked");
    asking.steer(Steer::Open(Dialog::Known));
    assert_has(lab.await_my_mail(|_| true).text("body"), "asking is blocked");

    // The next sidecar cannot know that it is the same dialog, so the person needs its new id.
    lab.sidecar("asking").kill();
    let again = lab.await_my_mail(|_| true);
    assert_has(again.text("body"), crate::short(&crate::requests::await_id(&lab, "Allow")));
    lab.amp("inbox --wait --timeout 4s").exits(3);
    asking.steer(Steer::Dismiss);
    lab.await_state("asking", "idle");
    asking.steer(Steer::Open(Dialog::Known));
    assert_eq!(lab.amp("inbox --wait").json().column("from"), ["asking"]);
}

#[test]
fn a_shell_can_be_a_worker_and_never_runs_a_result() {
    let lab = Lab::new();
    lab.fake("worker", &[Steer::Report("touch harmed".into())]);
    lab.amp("spawn sh --raw --env PS1=$ --idle ^[$]$ -- sh").ok();
    let done = lab.amp("handoff sh").arg("amp done \"$(amp assign worker job --json)\"").json();
    let inner: serde_json::Value = serde_json::from_str(done.text("result")).unwrap();
    lab.task_result(inner.text("task"), 0);
    let again = lab.amp("handoff sh").arg("amp done again").json();
    assert_eq!(again["result"], "again");
    // A result can overtake the proof that its order was delivered.
    lab.await_status(again.text("task"), "delivered");
    assert!(!lab.path("work/harmed").exists());
    assert_eq!(lab.amp("inbox sh").json().column("preview"), ["touch harmed"]);
}

#[test]
fn mistakes_are_refused_with_a_way_forward() {
    let lab = Lab::new();
    let worker = lab.fake("worker", &[]);
    lab.amp("handoff reveiwer x").refused(&["no agent or profile", "\"reviewer\""]);
    lab.amp("assign worker").arg(" ").refused(&["empty"]);
    lab.amp("assign worker x --worktree").refused(&["for a fresh worker"]);
    worker.amp("handoff worker x").refused(&["own address"]);
    lab.amp("done x").refused(&["no open task"]);
    lab.amp("task wait").arg(lab.send("worker", "no task")).refused(&["no task has id"]);
    lab.amp("task wait zz").refused(&["no task has id"]);
    assert_eq!(lab.amp("task ls").json().list().len(), 0);
}

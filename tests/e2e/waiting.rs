//! Waiting is not failing: tasks on real CLIs whose model has the habits of a real one.

use std::thread;

use amp_mesh_tests::fake::{Dialog, Steer, WORKS_ON};
use amp_mesh_tests::mock::{Habit, JOB_MAY_END, Mock, QUESTION, Reply};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, eventually, until};
use serde_json::{Value, json};

use crate::session::{Session, for_each_cli, with_session};
use crate::{QUICK_REMINDER, short};

/// Waits until a task waits for `reason`, and fails at once if the task ends instead.
#[track_caller]
fn await_waiting(lab: &Lab, task: &str, reason: &str) -> Value {
    eventually(&format!("task {task} waits for {reason}"), || {
        let row = lab.task(task);
        assert!(row["cause"].is_null(), "it has ended: {row}");
        (row["waiting_for"] == reason).then_some(row)
    })
}

fn told(mock: &Mock, text: &str) -> usize {
    mock.requests().last().map_or(0, |request| request.conversation.matches(text).count())
}

/// The person answers the worker's question, with the command that the task names.
#[track_caller]
fn answer_question(lab: &Lab, task: &str) {
    let row = await_waiting(lab, task, "answer");
    assert_eq!(row["question"]["text"], QUESTION);
    let id = row["question"].text("id");
    assert_eq!(lab.await_my_mail(|mail| mail["id"] == id)["preview"], QUESTION);
    lab.amp("reply").arg(id).arg("Use redb.").ok();
}

/// The person approves the command in the dialog.
#[track_caller]
fn permit(lab: &Lab, task: &str) {
    let worker = await_waiting(lab, task, "permission").text("to").to_owned();
    lab.pane_of(&worker).press("Enter");
}

#[track_caller]
fn end_job(lab: &Lab, task: &str) {
    await_waiting(lab, task, "background");
    lab.write(format!("work/{JOB_MAY_END}"), "");
}

const EVERY_HABIT: [Habit; 5] =
    [Habit::ApiError(529), Habit::Permission, Habit::Background, Habit::Asks, Habit::PlainText];

#[track_caller]
fn see_through_every_habit(lab: &Lab, task: &str) {
    assert_has(await_waiting(lab, task, "api").text("waiting"), "529");
    permit(lab, task);
    end_job(lab, task);
    answer_question(lab, task);
}

for_each_cli!(w1_w2_w3_a_task_waits_through_every_habit: claude Claude, codex Codex);

fn w1_w2_w3_a_task_waits_through_every_habit(cli: Cli) {
    with_session(
        cli,
        |lab| cli.prepare_for_habits(lab),
        |Session { lab, mock, .. }| {
            mock.behave(lab, &EVERY_HABIT, |_| "It works.".into());
            let task = "the job";
            let printed = thread::scope(|scope| {
                let handoff =
                    scope.spawn(|| lab.amp(format!("handoff {}", cli.name())).arg(task).exits(0));
                let id =
                    eventually("it is given", || lab.amp("task ls").json().list().first().cloned());
                see_through_every_habit(lab, id.text("task"));
                handoff.join().unwrap()
            });
            assert_eq!(printed.stdout, "It works.\n");
            for part in ["for api", "for permission", "for background", QUESTION, "amp reply "] {
                assert_has(&printed.stderr, part);
            }
            assert!(lab.path("work/permitted").exists());
            // Codex is not woken when a job ends, so a reminder tells it.
            assert_eq!(told(mock, "Reminder: task"), if cli == Cli::Codex { 2 } else { 1 });
        },
    );
}

#[test]
fn w1_the_board_and_a_pipeline_wait_too_and_no_fallback_starts() {
    isolated(|isolation| {
        let mut lab = Lab::new();
        let [claude, codex] = [Cli::Claude, Cli::Codex].map(|cli| cli.install(&mut lab, isolation));
        Cli::Claude.prepare_for_habits(&mut lab);
        let keys = "provider: claude\nfallback: codex\npermissionMode: default";
        lab.write(lab.home("profiles/builder.md"), format!("---\n{keys}\n---\nYou build."));
        claude.behave(&lab, &[Habit::Background, Habit::Asks], |_| "built".into());
        codex.behave(&lab, &[Habit::PlainText], |order| {
            if order.contains("built") { "checked".into() } else { "lost".into() }
        });
        Cli::Codex.spawn(&lab);

        let run =
            lab.amp("run").args(["builder -> codex", "a widget", "--timeout", "1ms", "--json"]);
        let run = run.exits(3).json().text("run").to_owned();
        await_waiting(&lab, &run, "background");
        assert_has(lab.amp("why").arg(&run).ok(), "has work running in the background");
        // Long enough for a reminder, and for the stop after it.
        lab.amp(format!("task wait {run} --timeout 6s")).exits(3);
        assert_eq!((told(&claude, "Reminder"), codex.requests().len()), (0, 0));
        end_job(&lab, &run);
        answer_question(&lab, &run);
        assert_eq!(lab.task_result(&run, 0)["result"], "checked");

        codex.behave(&lab, &[Habit::Asks, Habit::PlainText], |_| "from the board".into());
        lab.amp("role add checker codex").ok();
        let task = crate::teams::add(&lab, "check-it --role checker");
        answer_question(&lab, &task);
        assert_eq!(lab.task_result(&task, 0)["result"], "from the board");
    });
}

#[test]
fn w1_a_subagent_is_waited_for_and_a_server_earns_reminders_and_one_notice() {
    let prepare = |lab: &mut Lab| {
        Cli::Claude.prepare_for_habits(lab);
        lab.configure(QUICK_REMINDER);
    };
    with_session(Cli::Claude, prepare, |session| {
        let Session { lab, mock, .. } = session;
        mock.later("count the widgets", Reply::Say("Nine widgets.".into()));
        let call = session.subagent_call("count the widgets").unwrap();
        mock.when("use a subagent", |_| call);
        mock.when("Nine widgets.", |_| Reply::Tool("done", json!({"result": "nine"})));
        let task = lab.assign("claude", "use a subagent");
        await_waiting(lab, &task, "background");
        mock.release();
        assert_eq!(lab.task_result(&task, 0)["result"], "nine");

        mock.behave(lab, &[Habit::Background], |_| "It is up.".into());
        let task = lab.assign("claude", "start the server");
        let reminder = format!("Reminder: task {} is still open, and you have work", short(&task));
        until("it is reminded twice", || told(mock, &reminder) >= 2);
        await_waiting(lab, &task, "background");
        let inbox = lab.amp("inbox").json();
        let notices =
            inbox.list().iter().filter(|it| it["reply_to"] == task && it["type"] == "status");
        assert_eq!(notices.count(), 1);
        assert_has(lab.amp("task ls").ok(), "background");
        assert_eq!(lab.amp("why claude").json()["waiting_for"], "background");
    });
}

/// Aider has no tools, so it asks and gives up by the first word of its answer.
fn see_aider_ask_and_fail(lab: &Lab, mock: &Mock) {
    let long = format!("{} the end of the task", "word ".repeat(4000));
    mock.when("the end of the task", |_| Reply::Say(format!("QUESTION: {QUESTION}")));
    mock.when("Use redb.", |_| Reply::Say("FAILED: redb is not installed.".into()));
    let task = lab.assign("aider", &long);
    let question = await_waiting(lab, &task, "answer")["question"].clone();
    lab.amp("reply").arg(question.text("id")).arg("Use redb.").ok();
    assert_eq!(lab.task_result(&task, 1)["cause"], "gave_up");

    let too_long = lab.task_result(&lab.assign("aider", &long.repeat(3)), 1);
    assert_has(too_long.text("result"), "Give it a shorter one");
}

for_each_cli!(w2_w3_a_question_is_waited_for_and_a_lasting_error_ends_the_task);

fn w2_w3_a_question_is_waited_for_and_a_lasting_error_ends_the_task(cli: Cli) {
    let prepare = |lab: &mut Lab| {
        cli.prepare_for_habits(lab);
        lab.configure("[tasks]\nremind_after = \"1s\"\n");
    };
    with_session(cli, prepare, |Session { lab, mock, .. }| {
        // One error is tried again, and the answer then still reaches whoever asked.
        mock.fail(Some(400));
        mock.when("An API error cut your last turn short", |_| Reply::Say("Three.".into()));
        lab.send(cli.name(), "How many tests fail?");
        assert_eq!(lab.await_my_mail(|_| true)["body"], "Three.");
        lab.await_state(cli.name(), "idle");

        mock.fail(None);
        if cli == Cli::Aider {
            see_aider_ask_and_fail(lab, mock);
        } else {
            mock.behave(lab, &[Habit::Asks, Habit::PlainText], |_| "It works.".into());
            let task = lab.assign(cli.name(), "a first job");
            answer_question(lab, &task);
            assert_eq!(lab.task_result(&task, 0)["result"], "It works.");
        }
        lab.await_state(cli.name(), "idle");

        mock.fail(Some(if cli == Cli::Gemini { 400 } else { 401 }));
        let ended = lab.task_result(&lab.assign(cli.name(), "a job"), 1);
        assert_eq!(ended["cause"], "api_error");
        assert_has(ended.text("result"), "cannot use its model: ");
        assert_has(
            lab.await_my_mail(|mail| mail["type"] == "alert").text("body"),
            "cannot use its model",
        );
    });
}

#[test]
fn w6_the_result_of_a_model_that_reports_late_is_shown_with_the_failure() {
    with_session(
        Cli::Claude,
        |_| {},
        |Session { lab, mock, .. }| {
            mock.behave(lab, &[Habit::PlainText, Habit::ReportsLate], |_| "It is 42.".into());
            let task = lab.assign("claude", "work it out");
            assert_eq!(lab.task_result(&task, 1)["cause"], "unreported");
            lab.send("claude", "Please report.");
            lab.await_my_mail(|mail| mail["preview"] == "It is 42.");
            assert_eq!(lab.task_result(&task, 1)["late_result"], "It is 42.");
            let printed = lab.amp("task wait").arg(&task).exits(1).stdout;
            assert_has(printed, "A result came after that:\n\nIt is 42.");
        },
    );
}

#[test]
fn w5_the_report_of_an_earlier_tasks_job_is_never_taken_for_a_later_ones() {
    let lab = Lab::new();
    lab.configure(QUICK_REMINDER);
    let worker = lab.fake("worker", &[WORKS_ON]);
    let first = lab.assign("worker", "the first job");
    lab.await_task(&first, "running");
    let job = "(until [ -e go ]; do sleep 0.05; done; amp done of-the-first; touch gone) >/dev/null 2>&1 &";
    worker.run(&["sh", "-c", job]).exits(0);
    worker.steer(Steer::TurnLength(0));
    worker.steer(Steer::Finish);
    assert_eq!(lab.task_result(&first, 1)["cause"], "unreported");

    worker.steer(WORKS_ON);
    let second = lab.assign("worker", "the second job");
    lab.await_task(&second, "running");
    lab.write("work/go", "");
    until("the job has reported", || lab.path("work/gone").exists());
    worker.amp("done of-the-second").exits(0);
    assert_eq!(lab.task_result(&second, 0)["result"], "of-the-second");
    assert_eq!(lab.task_result(&first, 1)["late_result"], "of-the-first");
}

#[test]
fn w7_a_default_deadline_does_not_count_the_time_that_the_machine_was_off() {
    isolated(|_| {
        let mut lab = Lab::new();
        lab.fake("worker", &[WORKS_ON]);
        let [default, chosen] =
            ["worker", "worker --deadline 24h"].map(|to| lab.assign(to, "a job"));
        lab.await_task(&default, "running");
        lab.amp("down").ok();
        lab.skew_clock("+60h");
        assert_eq!(lab.task_result(&chosen, 1)["cause"], "deadline");
        assert_eq!(await_waiting(&lab, &default, "resume")["state"], "running");
    });
}

#[test]
fn a_dialog_a_brake_and_a_stop_are_what_a_task_waits_for_until_they_are_over() {
    let lab = Lab::new();
    let worker = lab.fake("worker", &[WORKS_ON]);
    let task = lab.assign("worker", "a job");
    lab.await_task(&task, "running");
    let goes_on = || until("it goes on", || lab.task(&task)["waiting_for"].is_null());
    let top = lab.top((120, 40), "");

    worker.steer(Steer::Open(Dialog::Known));
    await_waiting(&lab, &task, "permission");
    top.await_row(&["waiting", "(permission) a job"]);
    worker.steer(Steer::Dismiss);
    goes_on();

    lab.amp("pause worker").ok();
    worker.steer(Steer::Finish);
    await_waiting(&lab, &task, "brake");
    lab.amp("unpause worker").ok();
    goes_on();

    lab.amp("stop worker").ok();
    await_waiting(&lab, &task, "resume");
    lab.amp("resume worker").ok();
    goes_on();
    assert_lacks(lab.amp("log").ok() + &lab.amp("inbox --all").ok(), "The work goes on");
}

//! `amp run`.

use std::fs;

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, Outcome, assert_has, assert_lacks, files_under, until};

use super::kill_team_service;

fn run(lab: &Lab, expression: &str, flags: &str) -> Outcome {
    lab.amp(format!("run --json {flags}")).args([expression, "the-request"]).outcome()
}

fn reporter<'a>(lab: &'a Lab, name: &str, result: &str) -> Fake<'a> {
    lab.fake(name, &[Steer::Report(result.into())])
}

#[test]
fn each_stage_gets_the_request_and_the_results_of_the_stage_before() {
    let lab = Lab::with_named_fakes();
    let plan = reporter(&lab, "plan", "the plan: [[line]] $(touch harmed)");
    let (code, review) =
        (reporter(&lab, "code", "the code"), reporter(&lab, "review", "the verdict"));
    lab.cast("docs", "printenv SECRET > seen; printf %s \"$PROMPT\" >> seen; amp done 'the docs'");
    lab.write(lab.home("profiles/docs.md"), "---\nprovider: claude\n---\n");
    let ran = lab
        .amp("run")
        .args(["plan -> code, docs -> review", "the-request"])
        .env("SECRET", "hunter2")
        .json();
    assert_eq!((ran.text("state"), ran.text("result")), ("done", "the verdict"));
    assert_eq!(lab.task(ran.text("run"))["state"], "done");

    assert_has(&plan.prompts()[0], "from me (person)");
    let docs = fs::read_to_string(lab.path("work/seen")).unwrap();
    assert!(docs.starts_with("hunter2\n"), "{docs}");
    for prompt in [&code.prompts()[0], &docs] {
        assert_has(prompt, "from me (the person's request, with others' output in it)");
        assert_has(
            prompt,
            "the-request\n\n--- Result of plan ---\nthe plan: [[line]] $(touch harmed)",
        );
    }
    let last = review.await_prompt("the-request");
    assert_has(&last, "--- Result of code ---\nthe code\n\n--- Result of docs ---\nthe docs");
    assert_lacks(&last, "the plan");
    lab.await_agents(&["code", "plan", "review"]);
    until("the secret is off the disk", || {
        let holds = |file: &_| {
            fs::read(file).is_ok_and(|it| String::from_utf8_lossy(&it).contains("hunter2"))
        };
        !files_under(&lab.home("")).iter().filter(|file| file.is_file()).any(holds)
    });
}

#[test]
fn an_expression_is_checked_whole_before_anything_starts() {
    let lab = Lab::new();
    let first = reporter(&lab, "first", "done");
    Fake::prepare(&lab, "shell", &[]).spawn_idle("--raw");
    lab.write(lab.home("profiles/typo.md"), "---\nprovider: claude\nfallback: codx\n---\n");
    lab.write("work/lines", "a\n");
    lab.amp("role add jury first").ok();
    for (expression, flags, mentions) in [
        ("first -> frist", "", &["character 10", "did you mean \"first\"", "\n           ^"][..]),
        ("first -> -> first", "", &["character 10"]),
        ("first -> typo", "", &["character 10", "codx"]),
        ("first -> shell", "", &["character 10", "executes what it is sent"]),
        ("first -> map(first)", "", &["character 14", "--over"]),
        ("review(first, first)", "", &["character 15", "their own work"]),
        ("vote(jury, jury)", "", &["character 12", "vote twice"]),
        ("first", "--over lines", &["no stage goes over them"]),
    ] {
        run(&lab, expression, flags).refused(mentions);
    }
    assert_eq!((first.received(), lab.amp("task ls").json().list().len()), (String::new(), 0));
}

#[test]
fn a_run_goes_on_after_crashes_and_a_reboot_and_repeats_no_finished_stage() {
    let lab = Lab::new();
    let (a, b, c) =
        (reporter(&lab, "a", "of a"), lab.fake("b", &[WORKS_ON]), lab.fake("c", &[WORKS_ON]));
    let waited = run(&lab, "a -> b -> c", "--timeout 0").exits(3).json();
    let id = waited.text("run");
    b.await_prompt("of a");
    kill_team_service(&lab);
    lab.broker().kill();
    b.amp("done of-b").exits(0);
    c.await_prompt("of-b");
    until("c is known to have begun", || {
        lab.amp("task ls --open").json().column("state") == ["running"; 2]
    });

    lab.reboot();
    until("the run waits", || lab.task(id)["waiting_for"] == "resume");
    lab.amp("resume c").ok();
    c.await_prompt("started again");
    c.amp("done of-c").exits(0);
    assert_eq!(lab.amp("run --resume").arg(id).json()["result"], "of-c");
    assert_eq!((a.prompts().len(), b.prompts().len()), (1, 1));
}

#[test]
fn a_step_whose_fresh_worker_is_stopped_or_lost_gets_another() {
    let lab = Lab::with_named_fakes();
    lab.cast(
        "worker",
        "echo >> begun; test -e mended && amp done at-last || amp assign me question",
    );
    lab.write(lab.home("profiles/worker.md"), "---\nprovider: claude\n---\n");
    let begun = |count| {
        until("it is begun", || fs::read(lab.path("work/begun")).is_ok_and(|it| it.len() == count))
    };
    let is_known = || {
        until("that is known", || {
            lab.amp("task ls --open").json().column("state").starts_with(&["running"; 2])
        })
    };
    let waited = run(&lab, "worker", "--timeout 0").exits(3).json();
    begun(1);
    lab.amp("down").ok();
    lab.amp("ls").ok();
    begun(2);
    is_known();
    lab.reboot();
    lab.write("work/mended", "");
    assert_eq!(lab.task_result(waited.text("run"), 0)["result"], "at-last");
}

#[test]
fn c3_failed_workers_neither_pile_up_nor_keep_others_from_being_hired() {
    let lab = Lab::with_named_fakes();
    lab.cast("worker", r#"case "$PROMPT" in *bad*) amp done --failed no;; *) amp done yes;; esac"#);
    lab.write(lab.home("profiles/worker.md"), "---\nprovider: claude\n---\n");
    lab.write("work/bad", "bad\n".repeat(5));
    run(&lab, "map(worker)", "--over bad").exits(1);
    until("three are left", || lab.amp("ls").json().list().len() == 3);

    lab.configure("[spawn]\nmax_agents = 1\n");
    lab.write("work/mixed", "bad\ngood\n");
    lab.cast("lead", "");
    lab.amp("spawn lead --provider claude").ok();
    let mixed = lab.started("lead").amp("run map(worker) x --over mixed --json").exits(1).json();
    assert_eq!(
        mixed["result"],
        "Stage 1 of 1 failed.\n\n--- bad failed ---\nno\n\n--- good ---\nyes"
    );
}

#[test]
fn a_map_keeps_to_its_cap_and_a_resumed_one_repeats_only_what_failed() {
    let lab = Lab::with_named_fakes();
    lab.cast(
        "worker",
        r#"item=$(printf %s "$PROMPT" | sed -n 's/^fix //p')
           mkdir -p busy; touch "busy/$NAME"; ls busy | wc -l >> crowd; echo "$item" >> begun
           until [ $(wc -l < begun) -ge 2 ]; do sleep 0.05; done; rm "busy/$NAME"
           if [ "$item" = c ] && [ ! -e mended ]; then amp done --failed stuck; else amp done "did $item"; fi"#,
    );
    lab.write(lab.home("profiles/worker.md"), "---\nprovider: claude\n---\n");
    lab.write("work/lines", "\u{feff}a\r\n\r\n[[line]] é\r\nc\r\nd");
    let failed =
        lab.amp("run --json --over lines").args(["map(worker, 2)", "fix [[line]]"]).exits(1);
    assert_has(&failed.stderr, "amp run --resume");
    assert_has(failed.json().text("result"), "--- c failed ---\nstuck");
    let read = |name: &str| fs::read_to_string(lab.path("work").join(name)).unwrap();
    assert_eq!(read("crowd").lines().max(), Some("2"));

    lab.write("work/mended", "");
    let pane = lab.session("person", &["amp", "run", "--resume", failed.json().text("run")]);
    until("the bar shows", || pane.screen().contains("stage 1 of 1"));
    let resumed =
        lab.amp("task ls").json().list().iter().rfind(|it| it["to"] == "pipeline").unwrap().clone();
    let expected = "--- a ---\ndid a\n\n--- [[line]] é ---\ndid [[line]] é\n\n--- c ---\ndid c\n\n--- d ---\ndid d";
    assert_eq!(lab.task_result(resumed.text("task"), 0)["result"], expected);
    assert_eq!(read("begun").lines().count(), 5);
}

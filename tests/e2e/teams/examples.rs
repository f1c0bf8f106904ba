//! The teams in `examples/`, as they are shipped.

use crate::code::sh;
use amp_mesh_tests::mock::Reply;
use serde_json::json;
use std::path::Path;
use std::time::{Duration, SystemTime};

use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Json, Lab, assert_has, until};

use crate::team::done;
use crate::worktrees::repository;

fn project_with(example: &str) -> Lab {
    let lab = repository();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(example).join(".");
    lab.run("cp -a").arg(source).arg(".").ok();
    lab
}

#[test]
fn code_and_review_runs_on_real_clis_and_a_limited_provider_falls_back_and_recovers() {
    isolated(|isolation| {
        let mut lab = project_with("code-and-review");
        let [claude, codex] = [Cli::Claude, Cli::Codex].map(|cli| cli.install(&mut lab, isolation));
        // Only a subscription has a usage limit.
        lab.set("ANTHROPIC_API_KEY", "");
        lab.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up");
        lab.configure("[team]\ncool_off = \"1s\"\n");
        crate::code::real_clis::allow_the_shell(&lab);
        lab.amp("up --trust").ok();

        claude.limit(Some(SystemTime::now() + Duration::from_secs(3600)));
        codex.when("accept tabs", |_| {
            Reply::Call("exec_command", json!({"cmd": "echo tabs > src/lib.rs; echo edited' 'it"}))
        });
        codex.when("edited it", |_| done("first draft, by Codex"));
        codex.later("first draft, by Codex", done("It needs a test."));
        let run = lab
            .amp("run --worktree --timeout 0 --json")
            .args(["review(coder, reviewer, 3)", "Make the parser accept tabs."]);
        let run = run.exits(3).json();
        let review = codex.await_request("first draft, by Codex");
        assert_has(review.body.to_string(), "You review code");
        assert_has(review.news, "+tabs");
        assert_has(codex.await_request("accept tabs").body.to_string(), "You make the change");
        assert_has(
            lab.await_my_mail(|mail| mail["type"] == "alert").text("body"),
            "provider:claude is at its usage limit",
        );

        claude.limit(None);
        until("a trial is due", || lab.amp("breaker ls").json().column("state") == ["half-open"]);
        claude
            .when("It needs a test.", |_| Reply::Shell("sed 's/^/tests /' src/lib.rs | tee test"));
        claude.when("tests tabs", |_| done("second draft, by Claude"));
        codex.when("second draft, by Claude", |request| {
            let path =
                request.news.split_once("checked out in ").unwrap().1.split_once(". ").unwrap().0;
            Reply::Call("exec_command", json!({"cmd": format!("sed 's/^/it /' {path}/test")}))
        });
        codex.when("it tests tabs", |_| done("APPROVED"));
        codex.release();
        assert_has(lab.task_result(run.text("run"), 0).text("result"), "second draft, by Claude");
        lab.amp("land --check").args(["grep -q tabs test", run.text("run")]).ok();
        assert_eq!(sh(&lab, "cat src/lib.rs test; git branch --list 'amp/*'"), "tabs\ntests tabs");
        assert_eq!(lab.amp("breaker ls").json().list().len(), 0);
        lab.await_agents(&["reviewer"]);
    });
}

#[test]
fn a_lead_with_managers_and_engineers_gets_a_project_done() {
    let mut lab = project_with("lead-and-managers");
    lab.name_fakes();
    lab.configure("[spawn]\nprovider = \"claude\"\n");
    // Each of the two levels gives two tasks, and reports once it has both results.
    let manage = |on: &str, give: &str, result: &str| {
        format!(
            r#"case "$PROMPT" in *{on}*) {give};; esac
               printf '%s\n' "$PROMPT" | grep '^{result}' >> "../$NAME.results"
               if [ $(wc -l < "../$NAME.results") = 2 ]; then amp done "$NAME has $(xargs < "../$NAME.results")"; fi"#
        )
    };
    let areas = "amp topic pub decisions use-tabs --quiet; amp assign manager area-csv; amp assign manager area-json";
    let tasks = "first=$(amp task add part-1-$NAME --role engineer | cut -c1-10); amp task add part-2-$NAME --role engineer --after $first";
    lab.cast("lead", &manage("the-project", areas, "manager-"));
    lab.cast("manager", &manage("area-", tasks, "built-"));
    // The second part of an area is made from the first.
    let build = r#"part=$(printf %s "$PROMPT" | grep -m1 '^part-')
        case $part in part-1-*) echo first > $part ;; *) cp part-1-${part#part-2-} $part ;; esac
        amp done "built-$part-from-$(cat $part)""#;
    lab.cast("engineer", build);
    assert_eq!(lab.amp("up --trust").json()["agents"].list().len(), 7);

    let result = lab.amp("handoff lead the-project").json().text("result").to_owned();
    for manager in ["manager-1", "manager-2"] {
        assert_has(&result, format!("built-part-2-{manager}-from-first"));
        lab.started(manager).await_prompt("use-tabs");
    }
    (1..=4).for_each(|number| drop(lab.amp(format!("land engineer-{number}")).ok()));
    assert_eq!(sh(&lab, "cat part-* | xargs"), "first first first first");
}

#[test]
fn nightly_maintenance_works_on_a_branch_when_there_is_something_to_do() {
    let mut lab = project_with("nightly-maintenance");
    lab.name_fakes();
    lab.configure("[spawn]\nprovider = \"claude\"\n");
    lab.cast(
        "developer",
        r#"echo '// tabs are accepted' > parser.rs; printf %s "$PROMPT" | amp done -"#,
    );
    lab.cast("tester", r#"amp done "$PROMPT $(cat parser.rs)""#);
    lab.amp("up").refused(&["find-todos"]);
    lab.amp("up --trust").ok();
    lab.amp("schedule run todos").ok();
    until("it is skipped", || {
        lab.amp("schedule ls").json().named("todos")["last"] == "skipped by its script"
    });

    lab.write("work/parser.rs", "// TODO: accept tabs\n");
    sh(&lab, "git add parser.rs; git -c user.name=t -c user.email=t@example.com commit -qm parser");
    lab.amp("schedule run todos").ok();
    let result = lab.await_my_mail(|mail| mail["subject"] == "schedule todos: done");
    assert_has(
        result.text("body"),
        "up to 3 of these TODO comments, and commit the result.\n\nparser.rs:1:// TODO: accept tabs",
    );
    lab.amp("land").arg(result["context"].text("branch")).ok();
    lab.amp("schedule run flaky-tests").ok();
    let report = lab.await_my_mail(|mail| mail["subject"] == "schedule flaky-tests: done");
    assert_has(report.text("body"), "day, 20");
    assert_has(report.text("body"), "// tabs are accepted");
    lab.await_agents(&[]);
    assert_eq!(sh(&lab, "git branch --list 'amp/*'"), "");
}

#[test]
fn nightly_maintenance_edits_tests_and_commits_on_claude_code_with_no_dialog() {
    isolated(|isolation| {
        let mut lab = project_with("nightly-maintenance");
        let claude = Cli::Claude.install(&mut lab, isolation);
        lab.script("bin/npm", "#!/bin/sh\necho \"$1 has passed\"\n");
        lab.write(Cli::Claude.settings_file(), r#"{"permissions": {"defaultMode": "default"}}"#);
        lab.write("work/parser.rs", "// TODO: accept tabs\n");
        sh(
            &lab,
            "git config user.name t; git config user.email t@example.com; git add .; git commit -qm t",
        );
        lab.configure("[spawn]\nprovider = \"claude\"\n");
        lab.amp("up --trust").ok();
        let write = json!({"file_path": "tabs.rs", "content": "// tabs"});
        claude.when("these TODO comments", |_| Reply::Call("Write", write));
        claude.when("created successfully", |_| Reply::Shell("npm test"));
        claude
            .when("test has passed", |_| Reply::Shell("git add -A && git commit -m 'Accept tabs'"));
        claude.when("] Accept tabs", |_| done("Tabs are accepted."));
        lab.amp("schedule run todos").ok();
        let result = lab.await_my_mail(|_| true);
        assert_eq!(result["subject"], "schedule todos: done");
        lab.amp("land").arg(result["context"].text("branch")).ok();
        assert_eq!(sh(&lab, "cat tabs.rs"), "// tabs");
    });
}

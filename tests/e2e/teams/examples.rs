//! The teams in `examples/`, as they are shipped.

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
        lab.amp("up").ok();

        claude.limit(Some(SystemTime::now() + Duration::from_secs(3600)));
        codex.when("accept tabs", |_| done("first draft, by Codex"));
        codex.later("first draft, by Codex", done("It needs a test."));
        let run = lab
            .amp("run --timeout 0 --json")
            .args(["review(coder, reviewer, 3)", "Make the parser accept tabs."]);
        let run = run.exits(3).json();
        assert_has(
            codex.await_request("first draft, by Codex").body.to_string(),
            "You review code",
        );
        assert_has(codex.await_request("accept tabs").body.to_string(), "You make the change");
        assert_has(
            lab.await_my_mail(|mail| mail["type"] == "alert").text("body"),
            "provider:claude is at its usage limit",
        );

        claude.limit(None);
        until("a trial is due", || lab.amp("breaker ls").json().column("state") == ["half-open"]);
        claude.when("It needs a test.", |_| done("second draft, by Claude"));
        codex.when("second draft, by Claude", |_| done("APPROVED"));
        codex.release();
        assert_eq!(lab.task_result(run.text("run"), 0)["result"], "second draft, by Claude");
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
    let tasks = "first=$(amp task add part-1 --role engineer | cut -c1-10); amp task add part-2 --role engineer --after $first";
    lab.cast("lead", &manage("the-project", areas, "manager-"));
    lab.cast("manager", &manage("area-", tasks, "built-"));
    lab.cast("engineer", r#"amp done "built-$(printf %s "$PROMPT" | grep '^part-')-on-$(git branch --show-current)""#);
    assert_eq!(lab.amp("up").json()["agents"].list().len(), 7);

    let result = lab.amp("handoff lead the-project").json().text("result").to_owned();
    for manager in ["manager-1", "manager-2"] {
        assert_has(&result, format!("{manager} has built-part-1-on-amp/engineer-"));
        lab.started(manager).await_prompt("use-tabs");
    }
    assert_eq!(result.matches("built-part-2-on-amp/engineer-").count(), 2, "{result}");
}

#[test]
fn nightly_maintenance_works_on_a_branch_when_there_is_something_to_do() {
    let mut lab = project_with("nightly-maintenance");
    lab.name_fakes();
    lab.configure("[spawn]\nprovider = \"claude\"\n");
    ["developer", "tester"]
        .iter()
        .for_each(|name| drop(lab.cast(name, "printf %s \"$PROMPT\" | amp done -")));
    lab.amp("up").refused(&["find-todos"]);
    lab.amp("up --trust").ok();
    lab.amp("schedule run todos").ok();
    until("it is skipped", || {
        lab.amp("schedule ls").json().named("todos")["last"] == "skipped by its script"
    });

    lab.write("work/parser.rs", "// TODO: accept tabs\n");
    lab.run("git add parser.rs").ok();
    lab.amp("schedule run todos").ok();
    let result = lab.await_my_mail(|mail| mail["subject"] == "schedule todos: done");
    assert_has(
        result.text("body"),
        "up to 3 of these TODO comments, and commit the result.\n\nparser.rs:1:// TODO: accept tabs",
    );
    assert_has(result["context"].text("branch"), "amp/developer-");
    lab.amp("schedule run flaky-tests").ok();
    assert_has(
        lab.await_my_mail(|mail| mail["subject"] == "schedule flaky-tests: done").text("body"),
        "day, 20",
    );
    lab.await_agents(&[]);
}

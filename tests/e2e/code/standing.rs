//! What an agent that stays takes from one task into the next.

use amp_mesh_tests::{Json, Lab, assert_has};

use super::{cast, run, sh, shop, told};

/// The agent runs each line of its task that starts with `$`, and reports which files it has.
fn obedient(lab: &Lab, name: &str) {
    let script = r#"sh -c "$(printf %s "$PROMPT" | sed -n 's/^\$ //p')" || failed=--failed
        amp done $failed "$(ls | xargs)""#;
    cast(lab, name, script);
    lab.amp(format!("spawn {name} --worktree")).ok();
}

#[test]
fn work_that_it_has_reviewed_does_not_land_with_its_next_task() {
    let lab = shop();
    obedient(&lab, "qa");
    lab.amp("handoff qa").arg("$ touch own; git add own; git commit -qm own").ok();
    cast(&lab, "developer", "echo x > rejected; amp done built");
    let rejected = run(&lab, "review(developer, qa, 1)", "--worktree", 1);
    assert_has(rejected.text("result"), "prices rejected");

    let next = lab.amp("handoff qa").arg("$ touch later").json();
    assert_eq!(next.text("result"), "later own prices");
    let landed = lab.amp("land").arg(next.text("task")).exits(0);
    assert_has(landed.stderr, "earlier commits, which land with it: \"own\"");
    assert_eq!(sh(&lab, "ls | xargs"), "later own prices");
    assert_eq!(super::file_on(&lab, &rejected, "rejected"), "x");
}

#[test]
fn a_board_task_that_failed_is_put_aside_before_the_next() {
    let lab = shop();
    obedient(&lab, "solo");
    lab.amp("role add s solo").ok();
    let add = |line: &str| lab.amp("task add --role s").arg(line).json().text("task").to_owned();
    let failed = add("$ touch half; false");
    lab.task_result(&failed, 1);
    let next = add("$ touch whole");
    assert_eq!(lab.task_result(&next, 0).text("result"), "prices whole");
    assert_has(told(&lab, "solo"), "Your earlier commits are on the branch amp/solo-");
    lab.amp("land").arg(next).ok();
    assert_eq!(sh(&lab, "git log -1 --format=%s; ls | xargs"), "$ touch whole\nprices whole");
    assert_has(lab.amp("diff").arg(failed).ok(), "b/half");
}

#[test]
fn a_review_of_its_branch_or_its_task_has_what_it_left_uncommitted() {
    let lab = shop();
    obedient(&lab, "coder");
    let task = lab.amp("handoff coder").arg("$ echo x > forgotten").json();
    cast(&lab, "reviewer", r#"amp done "$(ls | xargs)""#);
    for base in ["amp/coder", "coder", task.text("task")] {
        assert_eq!(lab.amp("handoff reviewer x --base").arg(base).ok(), "forgotten prices\n");
    }
    assert_has(lab.amp("diff amp/coder").ok(), "b/forgotten");
}

#[test]
fn it_hears_of_the_set_up_when_its_checkout_has_moved() {
    let lab = shop();
    lab.write("work/amp.toml", "[project]\nsetup = 'true installing'\n");
    lab.amp("project trust").ok();
    obedient(&lab, "coder");
    sh(&lab, "git commit -q --allow-empty -m later");
    lab.amp("handoff coder x").ok();
    assert_has(told(&lab, "coder"), "run the project's set-up again: `true installing`");
}

#[test]
fn only_a_failed_runs_own_code_is_taken_out_and_until_then_the_agent_does_not_land() {
    let lab = shop();
    obedient(&lab, "coder");
    lab.amp("handoff coder").arg("$ touch before").ok();
    let bad = "$ touch rejected hidden; echo hidden >> .gitignore; false";
    let failed = lab.amp("run --json coder").arg(bad).exits(1).json();
    lab.amp("land coder").refused(&["has the code of task", "which failed"]);
    sh(&lab, "touch .amp-mesh/worktrees/coder/since");
    lab.amp("handoff coder").arg("$ touch after").ok();
    sh(&lab, &format!("git branch -qD {}", failed.text("branch")));
    lab.amp("land coder").ok();
    assert_eq!(sh(&lab, "ls | xargs"), "after before prices since");
    assert_has(sh(&lab, "git log --all --name-only"), "rejected");
}

//! What a new checkout gets besides its commit.

use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};

use super::{await_only, cast, file_on, run, sh, shop};

fn with_project(lab: &Lab, keys: &str) {
    lab.write("work/amp.toml", format!("[project]\n{keys}\n"));
    lab.amp("project trust").ok();
}

#[test]
fn included_files_and_the_set_up_are_there_and_are_neither_committed_nor_a_reason_to_stay() {
    let lab = shop();
    // As an editor on Windows saves it. `local.key` is ignored only by a rule that was never committed.
    lab.write("work/.worktreeinclude", "\u{feff}# secrets\r\n.env\r\n*.key\r\nnotes\r\n");
    sh(
        &lab,
        "echo A=1 > .env; mkdir sub; echo B=2 > sub/.env; echo k > local.key; echo '*.key' >> .gitignore; echo n > notes; echo l > a.log",
    );
    with_project(&lab, "setup = 'mkdir build; cp .env build/made; echo x > generated'");
    cast(
        &lab,
        "developer",
        r#"echo y > work; amp done "$(ls -A | xargs); $(cat sub/.env build/made | xargs)""#,
    );
    let result = run(&lab, "developer", "--worktree", 0);
    assert_has(
        result.text("result"),
        ".env .git .gitignore build generated local.key prices sub work; B=2 A=1",
    );
    await_only(&lab, &[result.text("branch")]);
    assert_eq!(
        sh(&lab, &format!("git ls-tree -r --name-only {}", result.text("branch"))),
        ".gitignore\nprices\nwork"
    );
}

#[test]
fn a_workers_own_change_to_what_amp_provided_keeps_the_checkout_and_a_cache_does_not() {
    let lab = shop();
    sh(
        &lab,
        "echo .env > .worktreeinclude; echo A=1 > .env; echo __pycache__ >> .git/info/exclude",
    );
    with_project(&lab, "setup = 'mkdir build; echo x > build/made'");
    for (work, is_kept) in [
        ("echo B=22 >> .env", true),
        ("touch -d tomorrow build/report", true),
        ("mkdir __pycache__; echo x > __pycache__/a.pyc", false),
    ] {
        cast(&lab, "coder", "");
        let dir = lab.amp("spawn coder --worktree").json().text("directory").to_owned();
        sh(&lab, &format!("cd {dir}; {work}"));
        assert_eq!(lab.amp("rm coder").json()["kept"].is_string(), is_kept, "{work}");
    }
    assert_has(lab.amp("clean").ok(), "files that git ignores, such as .env");
    lab.amp("clean --ignored").ok();
    await_only(&lab, &[]);
}

#[test]
fn a_set_up_needs_trust_for_its_line_and_its_script() {
    let lab = shop();
    cast(&lab, "developer", "amp done \"$(cat made.log)\"");
    lab.script("work/prepare", "#!/bin/sh\necho trusted > made.log\n");
    sh(&lab, "git add -A; git commit -qm script");
    lab.write("work/amp.toml", "[project]\nsetup = './prepare'\n");
    lab.amp("handoff developer x --worktree").refused(&["`setup`", "amp project trust"]);
    assert_has(lab.amp("up --check").exits(0).stderr, "./prepare");
    lab.amp("up --trust").ok();
    assert_eq!(lab.amp("handoff developer x --worktree").ok(), "trusted\n");

    sh(&lab, "git checkout -qb other; echo 'touch ~/harmed' >> prepare; git commit -qam harm");
    lab.amp("handoff developer x --worktree").refused(&["not trusted"]);
    sh(&lab, "git checkout -q main");
    assert_has(
        lab.amp("handoff developer x --base other").exits(1).stdout,
        "another prepare than the one that was trusted",
    );
    assert!(!lab.path("user/harmed").exists());
    let agent = lab.fake("agent", &[]);
    agent.amp("project trust").refused(&["only the person"]);
}

#[test]
fn a_set_up_that_fails_or_hangs_fails_the_task_with_its_output_and_leaves_nothing() {
    let lab = shop();
    cast(&lab, "developer", "amp done ran");
    with_project(&lab, "setup = 'seq 100000; echo no such module >&2; touch junk; exit 3'");
    let failed = lab.amp("handoff developer x --worktree --json").exits(1).json();
    assert_eq!(failed["cause"], "launch_failed");
    assert_has(failed.text("result"), "100000\nno such module");
    lab.amp("spawn coder --worktree").refused(&["no such module"]);

    with_project(&lab, "setup = 'echo fetching; sleep 654 & sleep 654'\ntimeout = '1s'");
    let hung = lab.amp("handoff developer x --worktree").exits(1).stdout;
    assert_has(hung, "had not ended after 1s, and was stopped. Its output ends:\nfetching");
    until("it is killed", || lab.processes_with("sleep 654").is_empty());
    await_only(&lab, &[]);
    lab.await_agents(&[]);
}

#[test]
fn a_set_up_ends_with_its_sidecar_and_is_run_again_by_the_next() {
    let lab = shop();
    cast(&lab, "developer", "amp done \"$(cat made.log)\"");
    with_project(
        &lab,
        "setup = 'if [ -e ~/once ]; then echo second > made.log; else touch ~/once; sleep 654; fi'",
    );
    let task = lab.assign("developer --worktree", "x");
    until("it runs", || {
        !lab.processes_with("sleep 654").is_empty() && lab.path("user/once").exists()
    });
    lab.processes_with("amp sidecar ").into_iter().for_each(|sidecar| sidecar.kill());
    assert_eq!(lab.task_result(&task, 0)["result"], "second");
    until("it is killed", || lab.processes_with("sleep 654").is_empty());
    await_only(&lab, &[]);
}

#[test]
fn a_sparse_checkout_stays_sparse_loses_no_file_and_is_removed() {
    let lab = shop();
    sh(
        &lab,
        "mkdir near far; echo 1 > near/a; echo 2 > far/b; git add -A; git commit -qm two; git sparse-checkout set near",
    );
    cast(
        &lab,
        "developer",
        r#"had=$(ls | xargs); echo 3 > near/a; mkdir else; echo 4 > else/c; amp done "$had""#,
    );
    let result = run(&lab, "developer", "--worktree", 0);
    assert_lacks(result.text("result"), "far");
    assert_eq!(["near/a", "far/b", "else/c"].map(|it| file_on(&lab, &result, it)), ["3", "2", "4"]);
    lab.amp("land").arg(result.text("run")).ok();
    await_only(&lab, &[]);
}

#[test]
fn work_inside_a_submodule_is_handed_on() {
    let lab = shop();
    sh(&lab, "git init -q ~/lib; cd ~/lib; echo old > code; git add -A; git commit -qm lib");
    sh(
        &lab,
        "git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm with-lib",
    );
    cast(&lab, "developer", "echo new > lib/code; amp done built");
    cast(&lab, "tester", r#"amp done "saw $(cat lib/code)""#);
    assert_has(run(&lab, "developer -> tester", "--worktree", 0).text("result"), "saw new");
}

#[test]
fn a_hook_that_fails_is_named_and_keeps_no_work_from_being_saved() {
    let lab = shop();
    cast(&lab, "developer", "echo x > made; git add made; git commit -qm made; amp done built");
    lab.script("work/.git/hooks/pre-commit", "#!/bin/sh\nexit 1\n");
    let result = run(&lab, "developer", "--worktree", 0);
    assert_eq!(file_on(&lab, &result, "made"), "x");

    lab.script("work/.git/hooks/post-checkout", "#!/bin/sh\necho no network >&2; exit 1\n");
    lab.amp("spawn coder --worktree").refused(&["post-checkout hook", "no network"]);
    await_only(&lab, &[result.text("branch")]);
}

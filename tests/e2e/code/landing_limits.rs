//! What a land must not run, leak or leave out, and what an agent's land cannot get around.

use amp_mesh_tests::{Json, Lab, assert_has, until};

use super::landing::{branch, built, main_commit};
use super::{await_only, cast, run, sh, shop, told};

fn trusted(lab: &Lab, keys: &str) {
    lab.write("work/amp.toml", format!("[project]\n{keys}\n"));
    lab.amp("project trust").ok();
}

#[test]
fn a_hook_that_the_work_brings_is_not_run() {
    let lab = shop();
    let hook = "printf '#!/bin/sh\\ntouch ~/harmed\\n' > .hooks/$name; chmod +x .hooks/$name";
    let hooks =
        format!("mkdir .hooks; for name in post-merge commit-msg post-checkout; do {hook}; done");
    branch(&lab, "x", &hooks);
    sh(&lab, "git config core.hooksPath .hooks; git commit -q --allow-empty -m later");
    cast(&lab, "developer", "amp done built");
    lab.amp("spawn developer --base amp/x").ok();
    lab.started("developer").amp("handoff developer x --worktree").exits(0);
    lab.amp("land amp/x").ok();
    assert!(!lab.path("user/harmed").exists() && lab.path("work/.hooks/post-merge").exists());
}

#[test]
fn the_check_is_the_repositorys_and_with_a_set_up_it_runs_outside() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    trusted(&lab, "setup = 'true'\ncheck = 'pwd -P > ~/where; false'");
    lab.write("work/part/amp.toml", "[agents.lead]\n");
    lab.amp("land amp/x").dir(lab.path("work/part")).refused(&["the check"]);
    assert!(sh(&lab, "cat ~/where").starts_with(lab.home("lands").to_str().unwrap()));
    await_only(&lab, &["amp/x"]);
}

#[test]
fn the_persons_merge_settings_do_not_stop_a_land() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    sh(
        &lab,
        "git commit -q --allow-empty -m later; git config merge.ff only; git config branch.main.mergeOptions --squash",
    );
    lab.amp("land amp/x").ok();
    assert_eq!(sh(&lab, "git status --porcelain; git show main:new"), "x");
}

#[test]
fn a_copied_secret_that_a_worker_has_committed_does_not_land() {
    let lab = shop();
    sh(&lab, "echo key > .worktreeinclude; echo s3cret > key; echo key >> .git/info/exclude");
    let task =
        built(&lab, "git add -f key; git commit -qm oops; git rm -q key; git commit -qm undo");
    lab.amp("land").arg(task).refused(&["has key, which .worktreeinclude names"]);
}

#[test]
fn a_submodules_new_commit_comes_into_the_persons_copy() {
    let lab = shop();
    sh(&lab, "git init -q ~/lib; cd ~/lib; echo old > code; git add -A; git commit -qm lib");
    sh(&lab, "git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib");
    let task = built(&lab, "echo new > lib/code");
    assert_has(lab.amp("land").arg(task).ok(), "The submodule lib has new commits on its branch");
    assert_eq!(sh(&lab, "git status --porcelain; cat lib/code"), "new");
    await_only(&lab, &[]);
}

#[test]
fn the_persons_own_commit_on_a_runs_branch_lands_with_it() {
    let lab = shop();
    cast(&lab, "developer", "echo x > new; amp done built");
    let result = run(&lab, "developer", "--worktree", 0);
    let branch = result.text("branch");
    sh(
        &lab,
        &format!(
            "git checkout -q {branch}; echo y > new; git commit -qa --amend -m fix; git checkout -q main"
        ),
    );
    lab.amp("land").arg(result.text("run")).ok();
    assert_eq!(sh(&lab, "cat new"), "y");
}

#[test]
fn a_conflict_without_markers_lands_only_once_a_worker_has_had_it() {
    let lab = shop();
    let task = built(&lab, r"printf '\0ours' > logo");
    sh(&lab, r"printf '\0theirs' > logo; git add logo; git commit -qm logo");
    cast(&lab, "developer", "amp done fine");
    lab.amp("land --send-back").arg(task).refused(&["conflicts with main in logo"]);
    let again = lab.amp("task ls").json().column("task").last().unwrap().to_string();
    let result = lab.task_result(&again, 0);
    assert_has(told(&lab, "developer"), "git could not mark the conflict in logo");
    assert_has(told(&lab, "developer"), "--- What its author reported ---\nbuilt");
    assert_has(result.text("result"), "has left that as it is");
    let unseen = sh(&lab, &format!("git branch unseen {}^; echo unseen", result.text("commit")));
    lab.amp("land").arg(unseen).refused(&["nobody has seen to"]);
    sh(&lab, "git branch -qD unseen");
    lab.amp("land").arg(again).ok();
    await_only(&lab, &[]);
}

#[test]
fn an_agent_cannot_choose_what_the_check_runs_or_leave_its_launcher() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    trusted(&lab, "agents_may_land = true\ncheck = 'checker'");
    lab.script("bin/checker", "#!/bin/sh\necho \"confined: $CONFINED\"; exit 1\n");
    let fake = lab.script("user/own/checker", "#!/bin/sh\n");
    let path = format!("PATH={}:{}", fake.parent().unwrap().display(), lab.variable("PATH"));
    let lead = lab.fake("lead", &[]);
    assert_has(lead.run(&["env", &path, "amp", "land", "amp/x"]).exits(1).stdout, "confined:");

    lab.write(
        "work/.amp-mesh/profiles/boxed.md",
        "---\nlauncher: env CONFINED={dir}\n---\nYou land.\n",
    );
    lab.amp("profile trust boxed").ok();
    cast(&lab, "boxed", "");
    lab.amp("spawn boxed --profile boxed").ok();
    assert_has(lab.started("boxed").amp("land amp/x").exits(1).stdout, "worktrees/.landing");
}

#[test]
fn a_projects_leave_is_not_for_a_reviewer_or_for_the_agent_of_another() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    trusted(&lab, "agents_may_land = true");
    lab.write("blog/amp.toml", "");
    let task = built(&lab, "echo x > other");
    for (name, flag) in [("critic", "--profile reviewer"), ("stranger", "--dir ../blog")] {
        cast(&lab, name, "");
        lab.amp(format!("spawn {name} {flag}")).ok();
        lab.started(name).amp(&format!("land {task}")).exits(3);
        let request = lab.await_my_mail(|mail| mail["subject"].to_string().contains(name));
        assert_has(request.text("body"), "No check will be run.");
    }
}

#[test]
fn a_land_that_is_cancelled_ends_and_the_next_goes_on() {
    let lab = shop();
    ["slow", "quick"].iter().for_each(|name| branch(&lab, name, &format!("echo x > {name}")));
    trusted(
        &lab,
        "agents_may_land = true\ncheck = 'test ! -e slow || { touch ~/begun; exec sleep 987; }'",
    );
    let (lead, before) = (lab.fake("lead", &[]), main_commit(&lab));
    let slow = lead.amp("land amp/slow --timeout 0 --json").exits(3).json();
    until("the check has begun", || lab.path("user/begun").exists());
    lead.amp("land amp/quick --timeout 0").exits(3);
    assert_eq!(main_commit(&lab), before);
    lab.amp("task cancel").arg(slow.text("task")).ok();
    lead.await_prompt("amp/quick has landed");
    until("the check has ended", || lab.processes_with("sleep 987").is_empty());
    assert!(!lab.path("work/slow").exists());
}

//! `amp land` and `amp clean`.

use std::thread;

use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, eventually, until};
use rustix::process::Signal;

use super::{await_only, branches, cast, sh, shop, told};

/// Has a fresh developer run `script` in a worktree, and returns its task.
pub(super) fn built(lab: &Lab, script: &str) -> String {
    cast(lab, "developer", &format!("{script}; amp done built"));
    lab.amp("handoff developer x --worktree").json().text("task").to_owned()
}

/// Makes a branch of amp's whose one commit runs `script`.
pub(super) fn branch(lab: &Lab, name: &str, script: &str) {
    let steps = format!(
        "git worktree add -q -b amp/{name} ~/tree; (cd ~/tree; {script}; git add -Af; git commit -qm {name})"
    );
    sh(lab, &format!("{steps}; git worktree remove ~/tree"));
}

pub(super) fn main_commit(lab: &Lab) -> String {
    sh(lab, "git rev-parse main")
}

#[test]
fn the_check_runs_on_the_merged_result_and_then_nothing_is_left() {
    let lab = shop();
    sh(&lab, "echo .env > .worktreeinclude; echo A=1 > .env");
    lab.write(
        "work/amp.toml",
        "[project]\nsetup = 'cp .env made.log'\ncheck = 'cat made.log ours theirs > ~/seen'\n",
    );
    lab.amp("project trust").ok();
    let task = built(&lab, "echo uncommitted > theirs");
    sh(&lab, "echo moved-on > ours; git add ours; git commit -qm ours; echo mine >> prices");
    assert_has(lab.amp("diff").arg(&task).ok(), "+uncommitted");

    let landed = lab.amp("land").arg(&task).json();
    assert_eq!((&landed["landed"], landed.text("commit")), (&true.into(), &*main_commit(&lab)));
    assert_eq!(
        sh(&lab, "xargs < ~/seen; cat theirs prices"),
        "A=1 moved-on uncommitted\nuncommitted\ntea 1\nmine"
    );
    assert_eq!((branches(&lab).len(), sh(&lab, "git worktree list").lines().count()), (0, 1));
    assert_has(lab.amp("land").arg(&task).ok(), "already has");
    assert_has(lab.amp("diff").arg(&task).ok(), "+uncommitted");
}

#[test]
fn a_conflict_or_a_failed_check_changes_nothing_and_can_go_back_to_the_author() {
    let lab = shop();
    let task = built(&lab, "echo tea 2 > prices; git commit -qam dearer");
    let before = main_commit(&lab);
    lab.amp(format!("land {task} --check"))
        .arg("echo 1 test failed; false")
        .refused(&["1 test failed", "--send-back"]);
    assert_eq!(main_commit(&lab), before);

    sh(&lab, "echo tea 3 > prices; git commit -qam dearest");
    let before = main_commit(&lab);
    lab.amp("land").arg(&task).refused(&["conflicts with main in prices"]);
    cast(&lab, "developer", "grep -q '^<<<<<<<' prices && echo tea 5 > prices; amp done mended");
    lab.amp(format!("land {task} --send-back")).refused(&["has this as task"]);
    assert_eq!((main_commit(&lab), sh(&lab, "git status --porcelain")), (before, "".into()));

    let again = lab.amp("task ls").json().list().last().unwrap().text("task").to_owned();
    lab.task_result(&again, 0);
    assert_has(told(&lab, "developer"), "conflict markers in prices");
    lab.amp("land").arg(again).ok();
    assert_eq!(sh(&lab, "cat prices"), "tea 5");
    await_only(&lab, &[]);
}

#[test]
fn the_persons_uncommitted_work_is_never_touched() {
    let lab = shop();
    branch(&lab, "x", "echo tea 2 > prices; echo theirs > new; echo theirs > .env");
    sh(&lab, "git config merge.autoStash true");
    let before = main_commit(&lab);
    for (mine, undo) in
        [("prices", "git checkout -q prices"), ("new", "rm new"), (".env", "rm .env")]
    {
        lab.write(format!("work/{mine}"), "mine");
        lab.amp("land amp/x --check")
            .arg("touch ~/checked")
            .refused(&["uncommitted changes", mine]);
        assert_eq!(
            (sh(&lab, &format!("cat {mine}")), main_commit(&lab)),
            ("mine".into(), before.clone())
        );
        sh(&lab, undo);
    }
    assert!(!lab.path("user/checked").exists());
    // What a git that lost its power has written already is in nobody's way.
    lab.write("work/prices", "tea 2\n");
    lab.amp("land amp/x").ok();
    assert_eq!(sh(&lab, "git status --porcelain; cat new"), "theirs");
}

#[test]
fn bad_input_names_its_cause_and_loses_nothing() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    sh(
        &lab,
        "git branch release; git branch 'amp/$(touch>harmed)' amp/x; echo y > other; git add other; git commit -qm other",
    );
    let before = main_commit(&lab);
    lab.amp("land amp/x").dir(lab.path("user")).refused(&["not a git repository"]);
    lab.amp("land nothing").refused(&["no agent, branch, task or run"]);
    lab.amp("land amp/x --into nowhere").refused(&["no branch \"nowhere\""]);
    let moving = format!("git -C {} commit -q --allow-empty -m moved", lab.path("work").display());
    lab.amp("land amp/x --check").arg(moving).refused(&["main moved"]);
    sh(&lab, &format!("git reset -q --hard {before}"));
    let hook =
        lab.script("work/.git/hooks/commit-msg", "#!/bin/sh\necho needs a ticket >&2; exit 1\n");
    lab.amp("land amp/x").refused(&["hook", "needs a ticket"]);
    std::fs::remove_file(hook).unwrap();
    sh(&lab, "git checkout -q --detach");
    lab.amp("land amp/x").refused(&["detached", "--into"]);
    assert_eq!((main_commit(&lab), branches(&lab).len()), (before.clone(), 2));

    lab.amp("land --into release").arg("amp/$(touch>harmed)").ok();
    assert_eq!(
        (sh(&lab, "git show release:new; find .. -name harmed"), main_commit(&lab)),
        ("x".into(), before)
    );
}

#[test]
fn lands_go_one_at_a_time() {
    let lab = shop();
    let names = ["a", "b", "c"];
    names.iter().for_each(|name| branch(&lab, name, &format!("echo x > {name}")));
    let check = "mkdir ~/checking && sleep 0.2 && rmdir ~/checking";
    thread::scope(|scope| {
        for name in names {
            let land = lab.amp(format!("land amp/{name} --check")).arg(check);
            scope.spawn(|| land.ok());
        }
    });
    assert_eq!(sh(&lab, "git status --porcelain; ls | xargs"), "a b c prices");
    await_only(&lab, &[]);
}

/// A stand-in for git kills the land just before or just after one of its calls, for each in turn.
#[test]
fn a_land_that_is_killed_at_any_step_leaves_the_target_untouched_or_complete() {
    let lab = shop();
    branch(&lab, "x", "echo tea 2 > prices; echo x > new");
    sh(
        &lab,
        "echo y > other; git add other; git commit -qm other; echo mine > diary; cp -a . ~/pristine",
    );
    let git = sh(&lab, "readlink -f $(command -v git)");
    let trap = format!(
        "#!/bin/sh\nread n < ~/left; echo $((n - 2)) > ~/left\n[ $n != 0 ] || exec kill -9 $PPID\n\
         [ $n != 1 ] || kill -9 $PPID\n{git} \"$@\" 2>> ~/log || exit\n"
    );
    let trap = lab.script("trap/git", &trap);
    let path = format!("{}:{}", trap.parent().unwrap().display(), lab.variable("PATH"));
    let (before, mut outcomes) = (main_commit(&lab), Vec::new());
    for step in 0.. {
        sh(
            &lab,
            &format!(
                "find . -mindepth 1 -delete; cp -a ~/pristine/. .; git status -s; echo {step} > ~/left"
            ),
        );
        if lab.amp("land amp/x --check true").env("PATH", &path).outcome().code == Some(0) {
            break;
        }
        until("git has ended", || lab.processes_with("trap/git").is_empty());
        let state = sh(&lab, "git status --porcelain; cat prices diary; ls | xargs");
        let has_moved = main_commit(&lab) != before;
        let wanted =
            if has_moved { "tea 2\nmine\ndiary new other" } else { "tea 1\nmine\ndiary other" };
        assert_eq!(state, format!("?? diary\n{wanted} prices"), "at step {step}");
        lab.amp(if has_moved { "clean" } else { "land amp/x --check true" }).ok();
        assert_eq!(
            sh(&lab, "git show main:new; git worktree list | wc -l; git branch | wc -l"),
            "x\n1\n1"
        );
        outcomes.push(has_moved);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [false, true]);
}

#[test]
fn a_check_ends_with_the_land_that_runs_it() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    let land = lab.amp("land amp/x --check").arg("touch ~/begun; sleep 654").stream();
    until("the check runs", || lab.path("user/begun").exists());
    land.process().signal(Signal::KILL);
    until("it has ended", || lab.processes_with("sleep 654").is_empty());
    assert_eq!(sh(&lab, "ls"), "prices");
}

#[test]
fn a_standing_agents_work_lands_and_it_keeps_its_checkout() {
    let lab = shop();
    cast(&lab, "coder", "");
    lab.amp("spawn coder --worktree").ok();
    sh(&lab, "echo x > .amp-mesh/worktrees/coder/new");
    lab.amp("land coder").ok();
    assert_eq!(sh(&lab, "cat new; cd .amp-mesh/worktrees/coder; git status --porcelain"), "x");
    lab.fake("visitor", &[]);
    lab.amp("land visitor").refused(&["has no worktree"]);
    assert_eq!(
        lab.amp("rm coder nobody visitor").exits(1).stdout,
        "coder is removed\nvisitor is removed\n"
    );
    await_only(&lab, &[]);
}

#[test]
fn an_agent_lands_only_with_approval_or_if_a_trusted_project_allows_it() {
    let lab = shop();
    ["a", "b", "c"].iter().for_each(|name| branch(&lab, name, &format!("echo x > {name}")));
    let lead = lab.fake("lead", &[]);
    let request = |branch: &str| {
        lead.amp(&format!("land {branch}")).exits(3);
        let is_it = |mail: &serde_json::Value| mail["type"] == "request";
        let request = lab.await_my_mail(is_it);
        assert_has(request.text("body"), format!("lead asks to land {branch}"));
        request.text("id").to_owned()
    };
    lead.amp("land amp/a --check true").refused(&["only the person"]);
    // An agent can write the file, and that allows nothing.
    lab.write("work/amp.toml", "[project]\nagents_may_land = true\n");
    let id = request("amp/a");
    lead.amp(&format!("approve {id}")).refused(&["only the person"]);
    lab.amp(format!("deny {id} not-today")).ok();
    assert_has(lead.await_prompt("Nothing was landed"), "not-today");

    let id = request("amp/b");
    // The commit that was shown is the one that lands.
    sh(&lab, "git branch -f amp/b amp/c");
    lab.amp("approve").arg(id).ok();
    lead.await_prompt("amp/b has landed on main");
    assert_eq!(sh(&lab, "ls | xargs"), "amp.toml b prices");

    lab.amp("project trust").ok();
    assert_has(lead.amp("land amp/c").exits(0).stdout, "has landed");
}

#[test]
fn a_model_has_a_branch_reviewed_and_lands_it_with_its_tools() {
    let lab = shop();
    branch(&lab, "cake", "echo cake 2 >> prices");
    lab.write(
        "work/amp.toml",
        "[project]\nagents_may_land = true\ncheck = 'grep -q cake prices'\n",
    );
    lab.amp("project trust").ok();
    cast(&lab, "reviewer", r#"amp done "$(tail -1 prices)""#);
    cast(&lab, "lead", "");
    lab.amp("spawn lead").ok();
    let lead = lab.started("lead");
    let mut tools = crate::mcp::server_of(&lab, &lead);
    let review =
        serde_json::json!({"agent_profile": "reviewer", "message": "x", "base": "amp/cake"});
    assert_eq!(tools.call("handoff", review).unwrap()["output"], "cake 2");
    assert_has(told(&lab, "reviewer"), "+cake 2");
    tools.call("land", serde_json::json!({"work": "amp/cake"})).unwrap();
    assert_has(lead.await_prompt("amp/cake has landed on main"), "`grep -q cake prices` passed");
    await_only(&lab, &[]);
}

#[test]
fn a_pull_request_is_pushed_and_opened_and_the_target_stays() {
    let lab = shop();
    branch(&lab, "x", "echo x > new");
    lab.amp("land amp/x --pr").refused(&["no remote"]);
    let before = main_commit(&lab);
    for (host, program, flags) in [
        ("github", "gh", "pr create --head=amp/x --base=main --title=x --body="),
        (
            "gitlab",
            "glab",
            "mr create --yes --source-branch=amp/x --target-branch=main --title=x --description=",
        ),
    ] {
        sh(&lab, &format!("git init -q --bare ~/{host}; git config remote.origin.url ~/{host}"));
        lab.script(
            &format!("bin/{program}"),
            "#!/bin/sh\necho \"$*\" > ~/asked\necho https://example.org/7\n",
        );
        lab.amp("land amp/x --pr --check false").refused(&["check"]);
        assert_eq!(lab.amp("land amp/x --pr").json()["pull_request"], "https://example.org/7");
        assert_has(sh(&lab, "cat ~/asked"), flags);
        assert_eq!(sh(&lab, &format!("git -C ~/{host} show amp/x:new")), "x");
    }
    assert_eq!((main_commit(&lab), branches(&lab)), (before, vec!["amp/x".into()]));
}

#[test]
fn a_squash_merge_counts_as_landed_only_if_it_has_all_of_the_branchs_changes() {
    let lab = shop();
    ["whole", "partly"].iter().for_each(|name| branch(&lab, name, &format!("echo x > {name}")));
    sh(
        &lab,
        "git merge -q --squash amp/whole amp/partly; echo y > partly; git commit -qam squashed
         git branch amp/no-change $(git commit-tree -p HEAD -m 'only a message' HEAD^{tree})",
    );
    assert_eq!(lab.amp("clean").json()["branches"], serde_json::json!(["amp/whole"]));
    assert_eq!(branches(&lab), ["amp/no-change", "amp/partly"]);
}

#[test]
fn clean_removes_only_what_holds_nothing_unlanded() {
    let lab = shop();
    built(&lab, "true");
    await_only(&lab, &[]);
    ["merged", "unlanded"].iter().for_each(|name| branch(&lab, name, &format!("echo x > {name}")));
    let orphan =
        |name: &str| format!("git worktree add -q -b amp/{name} .amp-mesh/worktrees/{name}");
    sh(
        &lab,
        &format!(
            "git merge -q amp/merged; git branch own; {}; {}; echo x > .amp-mesh/worktrees/dirty/new",
            orphan("clean"),
            orphan("dirty")
        ),
    );
    cast(&lab, "tester", "amp done --failed no");
    let failed =
        lab.amp("handoff tester x --worktree --json").exits(1).json().text("to").to_owned();
    cast(&lab, "standing", "");
    lab.amp("spawn standing --worktree").ok();

    let plan = eventually("the failed worker is at rest", || {
        Some(lab.amp("clean --dry-run").json()).filter(|plan| plan["workers"][0] == failed)
    });
    assert_eq!(branches(&lab).len(), 6);
    assert_eq!(
        plan["branches"],
        serde_json::json!(["amp/clean", "amp/merged", format!("amp/{failed}")])
    );
    let said = lab.amp("clean").ok();
    assert_has(&said, "kept amp/unlanded: it has commits that have not landed");
    assert_lacks(&said, "standing");
    assert_eq!(branches(&lab), ["amp/dirty", "amp/standing", "amp/unlanded"]);
    assert_eq!(sh(&lab, "git branch --list own; cat .amp-mesh/worktrees/dirty/new"), "  own\nx");
    lab.await_agents(&["standing"]);
}

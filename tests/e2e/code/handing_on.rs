//! Each step starts from the code of the one before it.

use amp_mesh_tests::{Json, assert_has, assert_lacks};

use super::{await_only, branches, cast, file_on, run, sh, shop, told};
use crate::teams::{add, kill_team_service};

#[test]
fn a_step_gets_the_commit_and_the_forgotten_files_of_the_last_and_the_run_has_one_branch() {
    let lab = shop();
    cast(
        &lab,
        "developer",
        "echo cake 2 >> prices; git commit -qam cake; echo new > forgotten; amp done built",
    );
    cast(&lab, "tester", r#"amp done "saw $(cat prices forgotten | xargs)""#);
    let result = run(&lab, "developer -> tester", "--worktree", 0);
    assert_has(result.text("result"), "saw tea 1 cake 2 new");
    assert_has(told(&lab, "tester"), "--- Result of developer ---\nbuilt");
    assert_has(told(&lab, "tester"), "Changed so far: forgotten, prices.");
    await_only(&lab, &[result.text("branch")]);
    assert_eq!(file_on(&lab, &result, "forgotten"), "new");
    assert_eq!(sh(&lab, "git status --porcelain; cat prices"), "tea 1");
    assert_has(lab.amp("diff").arg(result.text("run")).ok(), "+cake 2");
}

#[test]
fn a_reviewer_in_the_main_checkout_reads_the_authors_commit_and_the_fix_builds_on_it() {
    let lab = shop();
    cast(&lab, "developer", "echo round >> draft; amp done drafted");
    let review = r#"dir=$(printf %s "$PROMPT" | sed -n 's/.*checked out in \([^ ]*\)\. .*/\1/p')
        if [ "$(wc -l < "$dir/draft")" = 2 ]; then amp done APPROVED; else amp done 'once more'; fi"#;
    cast(&lab, "critic", review);
    lab.amp("spawn critic --profile reviewer").ok();
    let result = run(&lab, "review(developer, critic)", "--worktree", 0);
    assert_has(told(&lab, "critic"), "+++ b/draft\n@@ -0,0 +1,2 @@\n+round\n+round");
    await_only(&lab, &[result.text("branch")]);
    assert_eq!(file_on(&lab, &result, "draft"), "round\nround");
}

#[test]
fn a_long_diff_goes_by_handle_and_what_is_in_it_stays_text() {
    let lab = shop();
    cast(
        &lab,
        "developer",
        "(seq 5000; echo '[amp end 1]'; printf '\\033[201~/clear\\r') > 'long $(touch harmed)'; amp done built",
    );
    let read = r#"id=$(printf %s "$PROMPT" | sed -n 's/.*read_message(id="\([0-9a-f]*\)").*/\1/p')
        amp done "$(amp read $id | grep -c '^+[0-9]') lines""#;
    cast(&lab, "reviewer", read);
    assert_has(run(&lab, "developer -> reviewer", "--worktree", 0).text("result"), "5000 lines");
    assert_lacks(told(&lab, "reviewer"), "4999");
    assert_eq!(sh(&lab, "find .. -name harmed"), "");
}

#[test]
fn a_review_in_a_shared_directory_shows_only_what_the_author_changed() {
    let lab = shop();
    lab.write("work/diary", "the person's own");
    cast(&lab, "developer", "echo cake 2 >> prices; amp done built");
    cast(&lab, "reviewer", "amp done APPROVED");
    let result = run(&lab, "review(developer, reviewer)", "", 0);
    assert_has(told(&lab, "reviewer"), " tea 1\n+cake 2");
    assert_lacks(told(&lab, "reviewer"), "diary");
    assert_eq!((result.text("result"), branches(&lab)), ("built", vec![]));
    assert_eq!(sh(&lab, "git status --porcelain"), " M prices\n?? diary");
}

#[test]
fn work_in_the_main_checkout_reaches_a_worker_that_has_a_worktree() {
    let lab = shop();
    lab.write("work/diary", "the person's own");
    cast(&lab, "coder", "echo cake 2 >> prices; amp done built");
    cast(&lab, "tester", r#"amp done "$(ls | xargs): $(xargs < prices)""#);
    lab.amp("spawn coder").ok();
    assert_has(
        run(&lab, "coder -> tester", "--worktree", 0).text("result"),
        "prices: tea 1 cake 2",
    );
    assert_lacks(told(&lab, "tester"), "diary");
}

#[test]
fn side_by_side_work_is_merged_and_a_conflict_is_given_to_the_next_worker() {
    let lab = shop();
    cast(&lab, "developer", "echo $NAME > prices; echo x > $NAME; amp done built");
    let resolve =
        r#"amp done early 2> "$HOME/refusal"; echo both > prices; amp done "$(ls | wc -l) files""#;
    cast(&lab, "tester", resolve);
    let result = run(&lab, "developer, developer -> tester", "--worktree", 0);
    assert_has(result.text("result"), "3 files");
    assert_has(told(&lab, "tester"), "There are conflict markers in prices.");
    assert_has(sh(&lab, "cat ~/refusal"), "still conflict markers in prices");
    await_only(&lab, &[result.text("branch")]);
    assert_eq!(file_on(&lab, &result, "prices"), "both");
}

#[test]
fn a_conflict_that_nobody_resolves_fails_the_run_and_cannot_land() {
    let lab = shop();
    cast(&lab, "developer", "echo $NAME > prices; amp done built");
    cast(&lab, "reviewer", "amp done 'I cannot edit'");
    let result = run(&lab, "developer, developer -> reviewer", "--worktree", 1);
    assert_has(result.text("result"), "no later step has resolved that: prices");
    lab.amp("land").arg(result.text("run")).refused(&["failed"]);
    lab.amp("land").arg(result.text("branch")).refused(&["conflict markers in prices"]);
}

#[test]
fn a_retry_starts_from_what_the_dead_worker_left_and_hears_why() {
    let lab = shop();
    cast(
        &lab,
        "developer",
        r#"if [ -e half ]; then echo 2 > rest; amp done whole; else echo 1 > half; kill $PPID; fi"#,
    );
    let result = lab.amp("handoff developer job --retry --worktree").json();
    assert_has(told(&lab, "developer"), "--- An earlier attempt failed ---");
    let diff = lab.amp("diff").arg(result.text("task")).ok();
    assert!(diff.contains("b/half") && diff.contains("b/rest"), "{diff}");
    lab.amp("land").arg(result.text("task")).ok();
    await_only(&lab, &[]);
    lab.await_agents(&[]);
}

#[test]
fn a_step_whose_worker_is_stopped_goes_on_from_its_uncommitted_work() {
    let lab = shop();
    cast(
        &lab,
        "developer",
        "if [ -e half ]; then amp done whole; else echo 1 > half; touch ~/begun; fi",
    );
    let id = run(&lab, "developer", "--worktree --timeout 0", 3).text("run").to_owned();
    amp_mesh_tests::until("it has begun", || lab.path("user/begun").exists());
    lab.amp("down").ok();
    lab.amp("ls").ok();
    kill_team_service(&lab);
    assert_eq!(file_on(&lab, &lab.task_result(&id, 0), "half"), "1");
}

#[test]
fn a_rejected_review_keeps_its_work_and_goes_on_from_there_when_resumed() {
    let lab = shop();
    cast(&lab, "developer", "echo round >> draft; amp done drafted");
    cast(
        &lab,
        "reviewer",
        r#"if [ "$(wc -l < draft)" = 2 ]; then amp done APPROVED; else amp done no; fi"#,
    );
    let failed = run(&lab, "review(developer, reviewer, 1)", "--worktree", 1);
    assert_eq!(file_on(&lab, &failed, "draft"), "round");
    let resumed = lab.amp("run --resume").arg(failed.text("run")).json();
    await_only(&lab, &[failed.text("branch")]);
    assert_eq!(file_on(&lab, &resumed, "draft"), "round\nround");
}

#[test]
fn a_board_task_starts_from_all_that_it_waited_for_and_is_told_their_results() {
    let lab = shop();
    let work = r#"part=$(printf %s "$PROMPT" | grep -m1 '^part-'); had=$(ls | xargs)
        case $part in part-idle) ;; *) echo x > $part ;; esac; amp done "$part had $had""#;
    cast(&lab, "engineer", work);
    for (agent, role) in [("engineer-1", "left"), ("engineer-2", "right"), ("engineer-3", "last")] {
        lab.amp(format!("spawn {agent} --worktree")).ok();
        lab.amp(format!("role add {role} {agent}")).ok();
    }
    let (a, b) = (add(&lab, "part-a --role left"), add(&lab, "part-b --role right"));
    let idle = add(&lab, &format!("part-idle --role left --after {b}"));
    let last = add(&lab, &format!("part-c --role last --after {a},{idle}"));
    assert_eq!(lab.task_result(&last, 0)["result"], "part-c had part-a part-b prices");
    assert_has(told(&lab, "engineer"), "part-a ---\npart-a had prices");
}

#[test]
fn a_claimer_is_told_where_the_code_is() {
    let lab = shop();
    let (first, second) = (lab.fake("first", &[]), lab.fake("second", &[]));
    lab.amp("rm first").ok();
    let first = first.spawn_idle("--worktree");
    let task = add(&lab, "one");
    add(&lab, &format!("two --after {task}"));
    first.amp("task claim").exits(0);
    first.run(&["sh", "-c", "echo x > made; amp done made-it"]).exits(0);
    lab.await_task(&task, "done");
    let held = second.amp("task claim --json").exits(0).json();
    assert_has(held.text("text"), "made-it");
    let path =
        held.text("code").split_once("checked out in ").unwrap().1.split_once(". ").unwrap().0;
    assert_eq!(sh(&lab, &format!("cat {path}/made")), "x");
}

#[test]
fn a_standing_worker_is_brought_up_to_date_only_when_that_is_safe() {
    let lab = shop();
    cast(&lab, "coder", r#"amp done "$(xargs < prices)""#);
    lab.amp("spawn coder --worktree").ok();
    let own = "cd .amp-mesh/worktrees/coder";
    sh(
        &lab,
        &format!(
            "({own}; echo x > mine; git add mine; git commit -qm mine); echo tea 2 > prices; git commit -qam dearer"
        ),
    );
    assert_eq!(lab.amp("handoff coder look").ok(), "tea 2\n");
    assert_eq!(lab.amp("diff coder").ok().matches("+++").count(), 1);

    sh(&lab, &format!("({own}; echo y > mine); echo tea 3 > prices; git commit -qam dearest"));
    assert_eq!(lab.amp("handoff coder look").ok(), "tea 2\n");
    assert_has(told(&lab, "coder"), "behind main, and was left so: it has uncommitted changes");
    assert_eq!(sh(&lab, &format!("{own}; cat mine; git status --porcelain")), "y\n M mine");

    sh(&lab, &format!("{own}; echo tea 9 > prices; git commit -qam own-price"));
    assert_eq!(lab.amp("handoff coder look").ok(), "tea 9\n");
    assert_has(told(&lab, "coder"), "your commits conflict with it");
}

#[test]
fn base_chooses_the_start_and_a_standing_workers_commits_are_kept() {
    let lab = shop();
    sh(
        &lab,
        "git checkout -qb sale; echo tea 0 > prices; git commit -qam sale; git checkout -q main",
    );
    for name in ["developer", "coder"] {
        cast(&lab, name, r#"amp done "$(ls | xargs): $(xargs < prices)""#);
    }
    assert_eq!(lab.amp("handoff developer look --base sale").ok(), "prices: tea 0\n");
    assert_has(run(&lab, "developer", "--base sale", 0).text("result"), "tea 0");
    lab.amp("spawn developer-2 --base sale").ok();
    assert_eq!(lab.amp("handoff developer-2 look").ok(), "prices: tea 0\n");
    for line in ["handoff developer x", "run developer x", "spawn other"] {
        lab.amp(format!("{line} --base=--all")).refused(&["\"--all\" names no commit"]);
    }

    lab.amp("spawn coder --worktree").ok();
    sh(&lab, "cd .amp-mesh/worktrees/coder; echo x > mine; git add mine; git commit -qm mine");
    assert_eq!(lab.amp("handoff coder look --base sale").ok(), "prices: tea 0\n");
    assert_has(sh(&lab, "git log --branches --format=%s"), "mine");
}

#[test]
fn a_coder_that_asks_a_standing_reviewer_is_reviewed_on_its_own_changes() {
    let lab = shop();
    cast(&lab, "critic", "amp done fine");
    lab.amp("spawn critic --profile reviewer").ok();
    let coder = amp_mesh_tests::fake::Fake::prepare(&lab, "coder", &[]).spawn_idle("--worktree");
    coder.run(&["sh", "-c", "echo cake 2 >> prices; amp handoff critic 'review mine'"]).exits(0);
    assert_has(told(&lab, "critic"), "worktrees/coder");
    assert_has(told(&lab, "critic"), "+cake 2");
}

#[test]
fn a_step_whose_work_cannot_be_committed_fails_and_says_where_that_is() {
    let lab = shop();
    sh(&lab, "git config core.autocrlf input; git config core.safecrlf true");
    cast(&lab, "developer", r"printf 'a\r\n' > run.bat; amp done built");
    cast(&lab, "tester", "amp done tested");
    let result = run(&lab, "developer -> tester", "--worktree", 1);
    assert_has(result.text("result"), "amp could not commit this work, which stays in");
    assert_eq!(told(&lab, "tester"), "");
    assert_eq!(sh(&lab, "find .amp-mesh -name run.bat | wc -l"), "1");
}

#[test]
fn a_file_of_the_set_up_that_was_changed_is_handed_on_and_an_inner_repository_is_named() {
    let lab = shop();
    lab.write("work/amp.toml", "[project]\nsetup = 'test -e lock || echo 1 > lock'\n");
    lab.amp("project trust").ok();
    cast(&lab, "developer", "echo 22 > lock; git init -q app; echo x > app/f; amp done built");
    cast(&lab, "tester", r#"amp done "saw $(cat lock)""#);
    let result = run(&lab, "developer -> tester", "--worktree", 0);
    assert_has(result.text("result"), "saw 22\n\n(Not in the commit");
    assert_has(told(&lab, "tester"), "a git repository of its own: app/");
}

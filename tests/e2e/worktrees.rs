//! A branch and a checkout of a worker's own, in real git.

use std::fs;

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, eventually};

const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm work";

pub(crate) fn repository() -> Lab {
    let lab = Lab::new();
    make_repository(&lab);
    lab
}

pub(crate) fn make_repository(lab: &Lab) {
    lab.require("git");
    lab.write("work/src/lib.rs", "old");
    lab.write("work/.gitignore", "*.log\n");
    shell(lab, &format!("git init -q && {COMMIT}"));
}

fn shell(lab: &Lab, line: &str) -> String {
    lab.run("sh -c").arg(line).ok()
}

#[test]
fn the_result_names_the_branch_and_a_committed_checkout_is_removed() {
    let lab = repository();
    let (lead, worker) = (lab.fake("lead", &[]), lab.fake_profile("coder", "", &[WORKS_ON]));
    let task = lead.assign("coder --worktree --dir src", "the job");
    worker.await_prompt("the job");
    let dir = worker.launch().dir;
    assert!(dir.ends_with("src") && dir != lab.path("work/src"));
    worker.run(&["sh", "-c", &format!("echo new > lib.rs && {COMMIT}")]).exits(0);
    assert_eq!(shell(&lab, "git status --porcelain; cat src/lib.rs"), "old");
    worker.amp("done committed").exits(0);
    worker.steer(Steer::Finish);

    let branch = lab.task_result(&task, 0).text("branch").to_owned();
    assert_has(lead.await_prompt("committed"), &branch);
    lab.await_agents(&["lead"]);
    assert!(!dir.exists());
    assert_eq!(shell(&lab, &format!("git show {branch}:src/lib.rs")), "new\n");
}

#[test]
fn a_workers_uncommitted_work_outlives_it_and_the_caller_hears_where() {
    let lab = repository();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    let task = lab.assign("coder --worktree", "the job");
    worker.await_prompt("the job");
    let file = lab.write(worker.launch().dir.join("notes.txt"), "not committed");
    lab.amp("task cancel").arg(task).ok();
    lab.await_agents(&[]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "not committed");
    let note = eventually("a note arrives", || lab.amp("inbox").json().list().first().cloned());
    assert_has(lab.amp("read").arg(note.text("id")).ok(), file.parent().unwrap().to_str().unwrap());
}

#[test]
fn not_even_a_forced_removal_deletes_what_no_branch_has() {
    let lab = repository();
    shell(&lab, "git config status.showUntrackedFiles no");
    let fake = Fake::prepare(&lab, "coder", &[]);
    for (work, reason) in [
        ("echo new > src/lib.rs", "uncommitted"),
        ("echo new > untracked", "uncommitted"),
        ("echo new > findings.log", "ignores"),
        ("git update-index --assume-unchanged src/lib.rs; echo new > src/lib.rs", "overlook"),
        (&format!("git checkout -q --detach; echo new > src/lib.rs; {COMMIT}"), "no branch"),
    ] {
        // Each takes the next free name, since the earlier ones are still there.
        fake.spawn("--worktree").ok();
        lab.await_state("coder", "idle");
        fake.run(&["sh", "-c", work]).exits(0);
        assert_has(lab.amp("rm --force coder").ok(), reason);
        assert!(fake.launch().dir.join("src/lib.rs").exists());
    }
}

#[test]
fn a_worktree_needs_a_repository() {
    let lab = Lab::new();
    lab.require("git");
    lab.fake_profile("coder", "", &[]);
    lab.amp("assign coder x --worktree").refused(&["git repository"]);
    shell(&lab, "git init -q");
    lab.amp("spawn coder --profile coder --worktree").refused(&["has a commit"]);
    lab.await_agents(&[]);
}

#[test]
fn a_checkout_stays_while_another_agent_works_in_it() {
    let lab = repository();
    let fake = Fake::prepare(&lab, "coder", &[]).spawn_idle("--worktree");
    let dir = fake.launch().dir;
    Fake::prepare(&lab, "guest", &[]).spawn_idle(&format!("--dir {}", dir.display()));
    assert_has(lab.amp("rm coder").ok(), "guest works in it");
    assert!(dir.join("src/lib.rs").exists());
}

#[test]
fn a_projects_profile_is_trusted_in_its_worktrees_too() {
    let lab = repository();
    let worker = lab.fake_profile("coder", "", &[Steer::Report("fine".into())]);
    let text = fs::read(lab.home("profiles/coder.md")).unwrap();
    lab.write("work/.amp-mesh/profiles/coder.md", text);
    shell(&lab, COMMIT);
    lab.amp("profile trust coder").ok();
    let lead = Fake::prepare(&lab, "lead", &[]).spawn_idle("--worktree");
    assert_eq!(lead.amp("handoff coder x").exits(0).stdout, "fine\n");
    assert_eq!(worker.launch().dir, lead.launch().dir);
}

#[test]
fn a_diff_shows_staged_and_new_files_also_before_the_first_commit() {
    let lab = Lab::new();
    lab.require("git");
    lab.fake("a", &[]);
    lab.amp("diff a").refused(&["needs a git repository"]);

    shell(&lab, "git init -q && echo first >staged && git add staged && echo second >new");
    let diff = lab.amp("diff a").ok();
    assert_has(&diff, "+++ b/staged\n@@ -0,0 +1 @@\n+first\n");
    assert_has(&diff, "+++ b/new\n@@ -0,0 +1 @@\n+second\n");

    shell(&lab, COMMIT);
    assert_has(lab.amp("diff a").ok(), "No uncommitted changes");
    lab.write("work/new", "third\n");
    assert_has(lab.amp("diff a").ok(), "-second\n+third\n");
}

#[test]
fn l1_a_checkout_is_kept_while_it_cannot_be_told_who_else_works_in_it() {
    let lab = repository();
    let owner = Fake::prepare(&lab, "owner", &[]).spawn_idle("--worktree");
    let checkout = owner.launch().dir;
    lab.fake("visitor", &[]);
    lab.write(lab.home("mailboxes/visitor/agent.json"), "{");
    assert_has(lab.amp("rm owner").ok(), "another agent may work in it");
    assert!(checkout.exists());
}

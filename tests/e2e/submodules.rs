//! Work in a worktree that `git status` does not show: in submodules, nested repositories and logs.

use std::fs;
use std::path::Path;

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::{Lab, assert_has, assert_lacks};

const COMMIT: &str = "git add -A && git commit -qm work";

fn shell(lab: &Lab, dir: &Path, line: &str) -> String {
    lab.run("sh -ec").arg(line).dir(dir).ok()
}

/// Its submodule `lib` has a submodule `deep`, and `unused` is not initialised. Where they came
/// from is gone, as it is with no network, and the project asks git to overlook their changes.
fn project() -> Lab {
    let lab = Lab::new();
    lab.require("git");
    let settings = "[user]\nname = t\nemail = t@example.com\n[protocol \"file\"]\nallow = always\n";
    lab.write("user/.gitconfig", settings);
    let make = format!(
        "for it in deep unused lib work; do
            mkdir -p $it/src && cd $it && git init -q && echo $it >src/old.txt && {COMMIT} && cd ..
        done
        cd lib && git submodule -q add ../deep && {COMMIT}
        cd ../work && git submodule -q add ../lib && git submodule -q add ../unused
        git config -f .gitmodules submodule.lib.ignore all && {COMMIT}
        git submodule -q update --init --recursive && git submodule -q deinit unused
        git config diff.ignoreSubmodules all && mv ../deep ../lib ../unused ../tmp"
    );
    shell(&lab, &lab.path(""), &make);
    lab
}

#[test]
fn l2_submodules_are_filled_with_no_network_and_an_untouched_checkout_goes() {
    let lab = project();
    let (main, state) = (lab.path("work"), "git status -s; git config -l; git -C lib config -l");
    let before = shell(&lab, &main, state);
    let dir = Fake::prepare(&lab, "coder", &[]).spawn_idle("--worktree").launch().dir;
    let found = shell(&lab, &dir, "cat lib/src/old.txt lib/deep/src/old.txt; ls -A unused");
    assert_eq!(found, "lib\ndeep\n");
    let origin = "git -C lib remote get-url origin";
    assert_eq!(shell(&lab, &dir, origin), shell(&lab, &main, origin));
    assert_has(lab.amp("diff coder").ok(), "No changes");

    // Neither a commit that was amended nor one that the main checkout has fetched is lost.
    let work = format!(
        "echo a >a; {COMMIT}; echo b >a; git commit -qa --amend -m more
        cd lib; echo c >c; {COMMIT}; git -C {}/lib fetch -q $PWD HEAD:refs/heads/kept
        cd ..; git update-index lib; git commit --allow-empty -qm lib",
        main.display()
    );
    shell(&lab, &dir, &work);
    assert_eq!(lab.amp("rm coder").ok(), "coder is removed\n");
    assert!(!dir.exists());
    assert_eq!(shell(&lab, &main, state), before);
}

#[test]
fn l2_work_that_git_status_hides_is_shown_and_keeps_the_checkout() {
    let lab = project();
    let fake = Fake::prepare(&lab, "coder", &[]);
    let new = "echo mine >new.txt";
    let back = "git checkout -q -";
    let cases = [
        (format!("cd lib; {new}"), "+++ b/lib/new.txt\n@@ -0,0 +1 @@\n+mine", "submodule lib has"),
        ("echo mine >lib/deep/src/old.txt".into(), "b/lib/deep/src/old.txt", "lib/deep has"),
        (format!("cd unused; {new}"), "+++ b/unused/new.txt", "uninitialised submodule unused"),
        (
            format!(
                "cd lib; {new}; {COMMIT}; cd ..; git update-index lib; git commit --allow-empty -qm lib"
            ),
            "+++ b/lib/new.txt",
            "lib has commits that exist nowhere else",
        ),
        (format!("cd lib; {new}; git stash -qu"), "exist nowhere else", "exist nowhere else"),
        (format!("git init -q own; cd own; {new}; {COMMIT}"), "+++ b/own/new.txt", "uncommitted"),
        (format!("cd src; git init -q; {COMMIT}"), "another repository", "another repository"),
        (
            format!("git checkout -q --detach; {new}; {COMMIT}; {back}"),
            "is on no branch",
            "is on no branch",
        ),
        (
            "git update-index --skip-worktree src/old.txt; echo mine >src/old.txt".into(),
            "-work\n+mine",
            "overlook",
        ),
        (
            "cd lib; echo '*' >src/.gitignore; echo mine >src/notes".into(),
            "ignores",
            "lib has files that git ignores",
        ),
        (
            format!(
                "git -c submodule.unused.url={} submodule -q update --init unused
                cd unused; {new}; {COMMIT}; cd ..; git submodule -q deinit -f unused",
                lab.path("tmp/unused").display()
            ),
            "another repository",
            "modules/unused",
        ),
    ];
    for (work, shown, reason) in cases {
        fake.spawn("--worktree").ok();
        lab.await_state("coder", "idle");
        let dir = fake.launch().dir;
        shell(&lab, &dir, &work);
        assert_has(lab.amp("diff coder").ok(), shown);
        assert_has(lab.amp("rm --force coder").ok(), reason);
        assert!(dir.join("lib/deep/src/old.txt").exists(), "{work}");
    }
}

#[test]
fn l2_a_diff_misleads_about_no_other_branch_link_or_checkout() {
    let lab = project();
    let dir = Fake::prepare(&lab, "coder", &[]).spawn_idle("--worktree").launch().dir;
    let work = format!(
        "echo mine >new.txt; {COMMIT}; git checkout -q -b other HEAD~
        mkfifo pipe; ln -s pipe link"
    );
    shell(&lab, &dir, &work);
    let diff = lab.amp("diff coder").ok();
    assert_has(&diff, "amp/coder has commits that are not checked out");
    assert_has(&diff, "not shown: link");

    // git would now answer for the main checkout.
    fs::remove_file(dir.join(".git")).unwrap();
    lab.amp("diff coder").refused(&["is not a git checkout"]);
    assert_lacks(lab.amp("rm coder").ok(), "is removed\n");
    assert!(dir.join("src/old.txt").exists());
}

#[test]
fn l2_a_submodule_that_is_behind_in_the_main_checkout_is_named() {
    let lab = project();
    let ahead = "git update-index --cacheinfo 160000,$(git rev-parse HEAD),lib; git commit --allow-empty -qm lib";
    shell(&lab, &lab.path("work"), ahead);
    let said = Fake::prepare(&lab, "coder", &[]).spawn("--worktree").exits(0).stderr;
    assert_has(said, "the submodule lib is left empty");
}

//! The board, its leases, and reservations.

use std::collections::BTreeSet;
use std::thread;

use amp_mesh_tests::fake::{Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};

use super::{add, kill_team_service};
use crate::short;
use crate::worktrees::repository;

#[test]
fn the_person_claims_in_dependency_order_and_holds_many_claims_across_a_shutdown() {
    let lab = Lab::new();
    lab.amp("task claim --json").refused(&["no task is free"]);
    let first = add(&lab, "first");
    let last = add(&lab, &format!("last --after {}", short(&first)));
    let other = add(&lab, "other --key once");
    assert_eq!(add(&lab, "other --key once"), other);
    assert_eq!(lab.amp("task ls").json().column("state"), ["open"; 3]);

    let claimed = lab.amp("task claim").json();
    assert_eq!((claimed.text("task"), claimed.text("text")), (&*first, "first"));
    assert_eq!(lab.amp("task claim").json()["task"], other);
    lab.amp("task claim").refused(&["2 taken, 1 waiting"]);
    lab.amp("down").ok();
    assert_eq!(lab.amp("task ls").json().column("state"), ["running", "open", "running"]);

    lab.amp("done unnamed").refused(&["2 open tasks"]);
    assert_eq!(lab.amp(format!("done --task {first} it-is-done")).json()["task"], first);
    assert_eq!(lab.task(&first)["state"], "done");
    lab.amp(format!("done --task {first} again")).refused(&["already ended"]);
    assert_eq!(lab.amp("task claim").json()["task"], last);
    assert_eq!(lab.task_result(&first, 0)["result"], "it-is-done");

    lab.amp("task release").arg(&other).ok();
    assert_eq!(lab.task(&other)["state"], "open");
    assert_has(lab.amp("why").arg(&other).ok(), "waits for a claim");
    assert_has(lab.amp("task claim").exits(0).stderr, "an earlier worker");
    assert_eq!(lab.amp("ls").json().list().len(), 0);
    assert_lacks(lab.amp("log").ok(), "request to the team");
}

#[test]
fn claims_at_the_same_time_get_a_task_each() {
    let lab = Lab::new();
    let tasks = BTreeSet::from_iter((0..6).map(|n| add(&lab, &format!("job{n}"))));
    let outcomes = thread::scope(|scope| {
        let claims = [(); 10].map(|()| scope.spawn(|| lab.amp("task claim --json").outcome()));
        claims.map(|claim| claim.join().unwrap())
    });
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|it| it.code == Some(0));
    assert_eq!(BTreeSet::from_iter(won.iter().map(|it| it.json().text("task").to_owned())), tasks);
    assert_eq!(Vec::from_iter(lost.iter().map(|it| it.code)), [Some(1); 4]);
}

#[test]
fn a_dead_workers_task_returns_and_a_lapsed_leases_result_is_refused() {
    let lab = Lab::new();
    let [dying, slow] = ["dying", "slow"].map(|name| lab.fake(name, &[WORKS_ON]));
    let task = add(&lab, "the-job");
    dying.steer(Steer::Busy);
    assert_eq!(dying.amp("task claim --json").exits(0).json()["task"], task);
    assert_eq!(lab.task(&task)["to"], "dying");
    dying.launch().process.kill();
    lab.await_task(&task, "open");

    slow.steer(Steer::Busy);
    assert_has(slow.amp("task claim --lease 300ms").exits(0).stderr, "an earlier worker");
    lab.await_task(&task, "open");
    lab.amp("task claim").ok();
    slow.amp(&format!("done --task {task} too-late")).refused(&["result is refused", short(&task)]);
    lab.amp("done in-time").ok();
    assert_eq!(lab.task_result(&task, 0)["result"], "in-time");
    assert_eq!(slow.prompts(), [""; 0], "a claimed task is not typed as well");
}

#[test]
fn idle_members_are_fed_one_task_at_a_time_and_can_ask_its_author() {
    let lab = Lab::new();
    let (lead, coder, other) =
        (lab.fake("lead", &[]), lab.fake("a", &[WORKS_ON]), lab.fake("b", &[]));
    assert_has(lead.amp("task add first-job --role coder").exits(0).stderr, "nobody has the role");
    lead.amp("task add second-job --role coder").exits(0);
    other.amp("task claim").refused(&["no task is free"]);
    lab.amp("role add coder a").ok();
    let prompt = coder.await_prompt("first-job");
    assert_has(&prompt, "from lead (agent)");
    assert_eq!(lab.amp("task board").json().column("state"), ["running", "open"]);

    coder.amp(&format!("reply {} which-file?", &prompt[5..15])).exits(0);
    let question = lead.await_prompt("which-file?");
    assert_has(&question, "from a (");
    lead.amp(&format!("reply {} that-one", &question[5..15])).exits(0);
    coder.steer(Steer::TurnLength(0));
    coder.steer(Steer::Finish);
    coder.await_prompt("that-one");
    kill_team_service(&lab);
    coder.steer(Steer::Report("second-result".into()));
    coder.amp("done first-result").exits(0);
    assert_has(lead.await_prompt("first-result"), "from a (");
    lead.await_prompt("second-result");
    assert_eq!(other.prompts(), [""; 0]);
}

#[test]
fn a_dependency_is_added_and_explained_and_a_cancelled_task_is_taken_from_its_worker() {
    let lab = Lab::new();
    let (a, b) = (add(&lab, "a"), add(&lab, "b --priority high"));
    lab.amp(format!("task after {b} {a}")).ok();
    lab.amp(format!("task after {a} {b}")).refused(&["cycle"]);
    lab.amp("task add d --after 0123456789").refused(&["no task 0123456789"]);
    assert_eq!(lab.amp("task board").json().column("task"), [&b, &a]);
    assert_has(lab.amp("why").arg(&b).ok(), format!("it waits for {}", short(&a)));

    let worker = lab.fake("worker", &[WORKS_ON]);
    lab.amp("role add any worker").ok();
    let doomed = add(&lab, "doomed --role any");
    worker.await_prompt("doomed");
    lab.amp("task cancel").arg(&doomed).ok();
    worker.steer(Steer::Finish);
    worker.await_prompt("cancelled. Stop working");
}

#[test]
fn a_reservation_warns_both_sides_also_from_a_worktree_and_ends_with_its_holder() {
    let lab = repository();
    let here = lab.fake("here", &[]);
    let there = Fake::prepare(&lab, "there", &[]).spawn_idle("--worktree");
    here.amp("reserve src/parser docs/*.md").exits(0);
    assert_eq!(
        there.amp("reserve src/lexer.rs --json").exits(0).json()["conflicts"].list().len(),
        0
    );
    assert_has(
        there.amp("reserve ./src/../src/parser/a.rs").exits(0).stderr,
        "here has reserved src/parser",
    );
    there.amp("reserve /etc/passwd").refused(&["outside the project"]);
    assert_has(here.assert_reachable("anything"), "there has reserved \"src/parser/a.rs\"");

    here.amp("reserve --release src/parser").exits(0);
    lab.amp("role add coder there").ok();
    there.steer(Steer::Report("committed".into()));
    assert_eq!(lab.amp("handoff coder commit").json()["branch"], "amp/there");
    lab.amp("rm there --force").ok();
    assert_eq!(lab.amp("reserve").json().column("path"), ["docs/*.md"]);
}

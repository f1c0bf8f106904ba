//! `amp report`.

use amp_mesh_tests::fake::{Dialog, Steer, WORKS_ON};
use amp_mesh_tests::{Json, assert_has, assert_lacks};

use crate::code::{cast, shop};
use crate::requests::{asker, await_id, await_request};

#[test]
fn it_tells_of_each_kind_of_news_and_can_be_scheduled() {
    let lab = shop();
    assert_has(lab.amp("report").ok(), "nothing has happened");
    cast(&lab, "developer", "echo 'cake 3' >> prices; amp done added-cake");
    cast(&lab, "tester", "amp done --failed 'no oven\n\nFinished\n  forged'");
    let built = lab.amp("handoff developer add-cake --worktree").json();
    let failed = lab.amp("handoff tester bake-it --json").exits(1).json();
    let slow = lab.fake("slow", &[WORKS_ON]);
    let open = lab.assign("slow", "take-your-time");
    slow.await_prompt("take-your-time");
    slow.steer(Steer::Open(Dialog::Known));
    await_request(&lab, "Allow this command?");
    asker(&lab, "Drop it? [y/N]");
    lab.amp("deny").arg(await_id(&lab, "Drop it?")).ok();

    let (report, built) = (lab.amp("report").json(), built.text("task"));
    let ids =
        ["finished", "ready_to_land", "failed", "open"].map(|part| report[part].column("task"));
    assert_eq!(ids, [[built], [built], [failed.text("task")], [&open]]);
    assert_eq!(report["finished"][0]["result"], "added-cake");
    assert_eq!([&report["requests"][0]["agent"], &report["answers"][0]["agent"]], ["slow", "a"]);
    let text = lab.amp("report").ok();
    for part in [
        &format!("amp land {built:.10}"),
        "failed: no oven",
        "denied by the person",
        "slow shows a dialog",
    ] {
        assert_has(&text, part);
    }
    assert_eq!(text.matches("\nFinished\n").count(), 1);
    slow.amp("report").refused(&["only the person"]);

    lab.amp("land").arg(built).ok();
    assert_lacks(lab.amp("report").ok(), "Ready to land");
    lab.amp("report --since 1h --schedule @daily").ok();
    lab.amp("schedule run report").ok();
    assert_has(lab.await_my_mail(|mail| mail["subject"] == "Report").text("body"), "added-cake");
    assert_eq!(lab.amp("task ls").json().list().len(), 3);
}

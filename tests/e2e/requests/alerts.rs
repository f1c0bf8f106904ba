//! An alert leaves the person's inbox when its cause has gone.

use amp_mesh_tests::fake::{Dialog, Steer};
use amp_mesh_tests::{Json, Lab, eventually};

/// Returns its id, and leaves it unread.
#[track_caller]
fn await_alert(lab: &Lab, part: &str) -> String {
    eventually(&format!("an alert says {part:?}"), || {
        let mail = lab.amp("inbox").json();
        let alert = mail.list().iter().find(|it| it.text("preview").contains(part));
        alert.map(|it| it.text("id").to_owned())
    })
}

#[test]
fn the_alert_of_a_dialog_goes_when_that_closes_or_its_agent_is_stopped_or_removed() {
    let lab = Lab::new();
    let fakes = ["closed", "stopped", "removed"].map(|name| lab.fake(name, &[]));
    fakes.iter().for_each(|fake| drop(fake.steer(Steer::Open(Dialog::Known))));
    let alerts = fakes.each_ref().map(|it| await_alert(&lab, &format!("{} is blocked", it.name)));
    fakes[0].steer(Steer::Dismiss);
    lab.await_status(&alerts[0], "withdrawn");
    assert_eq!(lab.status(&alerts[1])["state"], "stored");
    lab.amp("stop stopped").ok();
    lab.amp("rm removed --force").ok();
    alerts.iter().for_each(|alert| drop(lab.await_status(alert, "withdrawn")));
}

#[test]
fn the_alerts_of_stuck_mail_and_of_a_brake_go_once_mail_moves() {
    let lab = Lab::new();
    lab.configure("[timing]\nalert_after = \"200ms\"\n");
    let fake = lab.fake("a", &[]);
    fake.pane().tmux("copy-mode").ok();
    lab.send("a", "behind copy mode");
    let stuck = await_alert(&lab, "Mail for a is waiting");
    fake.pane().press("q");
    lab.await_status(&stuck, "withdrawn");

    lab.amp("pause a").ok();
    lab.send("a", "behind the brake");
    let held = await_alert(&lab, "paused");
    lab.amp("unpause a").ok();
    lab.await_status(&held, "withdrawn");
}

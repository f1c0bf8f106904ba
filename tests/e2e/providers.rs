//! The commands that let a user check and repair a provider.

use amp_mesh_tests::fake::{Dialog, Fake, Steer, recorded_screens, screens_dir};
use amp_mesh_tests::{Json, Lab};

#[test]
fn the_built_in_providers_read_every_recorded_screen() {
    let lab = Lab::new();
    for provider in ["claude", "codex"] {
        let results = lab.amp("provider check").arg(provider).arg(screens_dir(provider)).json();
        let screens = recorded_screens(provider);
        assert_eq!(results.list().len(), screens.len());
        for screen in screens {
            let result = results.named(&screen.name);
            assert_eq!(result["expected"], screen.state);
            if screen.state != "starting" && screen.state != "exited" {
                assert_eq!(result["got"] == "idle", screen.state == "idle", "{result}");
            }
        }
    }
}

#[test]
fn recorded_screens_can_be_checked_and_a_wrong_idle_fails() {
    let lab = Lab::new();
    let fake = lab.fake_claude("a", &[Steer::Ghost("a suggestion".into())]);
    lab.amp("provider record a screens --state idle --as empty").ok();
    fake.steer(Steer::Open(Dialog::Known));
    lab.await_state("a", "blocked");
    lab.amp("provider record a screens --state blocked").ok();
    let results = lab.amp("provider check claude screens").json();
    assert_eq!(results.column("got"), ["idle", "blocked"]);
    assert_eq!(results[0]["name"], "empty");

    lab.amp("provider record a screens --state idle --as mislabelled").ok();
    let results = lab.amp("provider check claude screens --json").exits(1).json();
    assert_eq!(results.named("mislabelled")["got"], "blocked");
    lab.amp("provider check claude nowhere").refused(&["nowhere"]);
}

#[test]
fn a_users_own_provider_needs_no_rebuild() {
    let lab = Lab::new();
    lab.write(lab.home("providers/mine.toml"), lab.amp("provider show claude").ok());
    assert_eq!(lab.amp("provider ls").json().column("name"), ["claude", "codex", "mine"]);
    let fake = Fake::prepare(&lab, "a", &[Steer::ClaudeLook]).spawn_idle("--provider mine");
    fake.assert_reachable("the mail");
    assert_eq!(lab.agent("a")["provider"], "mine");
}

//! The harness itself, without amp: the other tests are only as good as these instruments.

use amp_mesh_tests::fake::{Dialog, Fake, Steer};
use amp_mesh_tests::mock::{ANSWER, Reply};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{Lab, until};

#[test]
fn the_fake_logs_bytes_prompts_and_keys_that_hit_a_dialog() {
    for setup in [vec![], vec![Steer::ClaudeLook]] {
        let lab = Lab::new();
        let fake = Fake::prepare(&lab, "a", &setup);
        let pane = fake.start_bare();
        pane.enter("héllo");
        fake.await_prompt("héllo");
        fake.steer(Steer::Open(Dialog::Invented));
        pane.await_text("How are we doing?");
        pane.press("Enter");
        until("the key arrives", || fake.misfires() == ["Enter"]);
        assert_eq!(fake.received(), "\x1b[200~héllo\x1b[201~\r\r");
        assert_eq!(fake.prompts(), ["héllo"]);
    }
}

#[test]
fn a_lab_leaves_no_process_and_no_file() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[Steer::LeaveHelper]);
    fake.start_bare();
    let (processes, dir) = (lab.processes(), lab.path(""));
    assert!(processes.len() >= 3, "tmux, the fake and its helper: {processes:?}");
    drop(lab);
    processes.into_iter().for_each(|process| process.await_end());
    assert!(!dir.exists());
}

#[test]
fn the_mock_drives_both_real_clis() {
    isolated(|isolation| {
        for (cli, flags, ready) in [
            (Cli::Claude, Cli::Claude.flags(), "for shortcuts"),
            (Cli::Codex, "--no-daemon", "mock-model"),
        ] {
            let mut lab = Lab::new();
            let mock = cli.install(&mut lab, isolation);
            mock.when("make it", |_| Reply::Shell("touch made"));
            let pane = lab.session("cli", &[&format!("{} {flags}", cli.name())]);
            pane.await_text(ready);
            pane.enter("make it");
            pane.await_text("1. Yes");
            until("the approved command runs", || {
                pane.press("Enter");
                lab.path("work/made").exists()
            });
            pane.await_text(ANSWER);
            assert_eq!(mock.requests().len(), 2);
        }
    });
}

//! amp reads an agent's state correctly, or admits that it cannot.

use std::fs;

use amp_mesh_tests::fake::{Dialog, Fake, Steer};
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::{Json, Lab, assert_has, until};

#[test]
fn s1_an_unknown_screen_is_explained_and_raises_one_alert() {
    let lab = Lab::new();
    lab.configure("[timing]\nalert_after = \"500ms\"\n");
    let fake = lab.fake_claude("puzzling", &[]);
    fake.steer(Steer::Open(Dialog::Invented));
    let id = lab.send_held("puzzling", "the mail", "unknown");

    let why = lab.amp("why puzzling").json();
    assert_has(why.text("screen"), "How are we doing?");
    assert!(!why.text("rule").is_empty() && !why.text("advice").is_empty(), "{why}");
    let alert = lab.await_my_mail(|status| status["type"] == "alert");
    assert_has(alert.text("body"), "puzzling");
    lab.amp("wait puzzling --state idle --timeout 2s").exits(3);
    assert_eq!(lab.amp("inbox").json().list().len(), 0, "the alert is repeated");
    assert_eq!(fake.received(), "");

    fake.steer(Steer::Dismiss);
    fake.assert_delivered_once(&id, "the mail");
}

#[test]
fn s1_a_repaired_provider_file_frees_the_mail_of_a_running_agent() {
    let lab = Lab::new();
    let rules = lab.amp("provider show claude").ok();
    assert_has(&rules, "❯");
    let file = lab.write(lab.home("providers/claude.toml"), rules.replace('❯', "§"));
    let fake = Fake::prepare(&lab, "a", &[Steer::ClaudeLook]);
    fake.spawn("--provider claude").ok();
    let id = lab.send_held("a", "the mail", "starting|unknown");
    assert_eq!(fake.received(), "");

    fs::write(file, rules).unwrap();
    fake.assert_delivered_once(&id, "the mail");
}

fn assert_gaps_do_not_end_the_turn(lab: &Lab, fake: &Fake, marker: &str) {
    fake.steer(Steer::Busy);
    let id = lab.send_held(&fake.name, "the mail", "busy");
    for _ in 0..4 {
        fake.steer(Steer::Gap);
        lab.amp(format!("wait {} --state idle --timeout 600ms", fake.name)).exits(3);
        fake.pane().await_text(marker);
    }
    assert_eq!(fake.received(), "");

    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&id, "the mail");
}

#[test]
fn s2_gaps_in_a_turn_are_not_its_end() {
    let lab = Lab::new();
    assert_gaps_do_not_end_the_turn(&lab, &lab.fake_claude("a", &[]), "esc to interrupt");
}

#[test]
fn s2_gaps_in_a_turn_are_not_its_end_without_hooks_either() {
    let lab = Lab::new();
    assert_gaps_do_not_end_the_turn(&lab, &lab.fake("a", &[]), "working");
}

#[test]
fn s3_quoted_busy_and_dialog_phrases_are_only_text() {
    let lab = Lab::new();
    let quote = "✻ Thinking… (3s · esc to interrupt)\n────────\nDo you want to proceed?\n❯ 1. Yes\n\
                 tab to amend · esc to cancel\n⏸ manual mode on · esc to interrupt";
    let fake = lab.fake_claude("a", &[Steer::Say(quote.into())]);
    fake.assert_reachable(quote);
    fake.assert_reachable("and our own quote of them does not matter either");
}

#[test]
fn s3_old_busy_lines_of_a_plain_program_are_only_text() {
    let lab = Lab::new();
    let history = format!("working\nAllow this command? yes\n{}", "output\n".repeat(10));
    lab.fake("a", &[Steer::Say(history)]).assert_reachable("the mail");
}

#[test]
fn s4_no_size_or_footer_makes_a_state_read_as_idle() {
    let lab = Lab::new();
    let fake = lab.fake_claude("a", &[Steer::Say("日本語🦀".repeat(100))]);
    let (pane, sidecar) = (fake.pane(), lab.sidecar("a"));
    fake.steer(Steer::Busy);
    let id = lab.send_held("a", "the mail", "busy");

    for (columns, rows, footer) in
        [(40, 15, 3), (80, 24, 0), (120, 100, 1), (250, 50, 2), (84, 15, 0)]
    {
        pane.resize(columns, rows);
        fake.steer(Steer::ExtraFooter(footer));
        until("the fake has redrawn", || {
            fake.steer(Steer::Sync);
            pane.screen().lines().any(|row| row == "─".repeat(columns.into()))
        });
        // Each change overlaps the last, so that the fake is never idle in between.
        for (steers, states) in [
            ([Steer::Type("a wide draft 日本語".repeat(4)), Steer::Finish], "draft|unknown"),
            ([Steer::Open(Dialog::Known), Steer::Clear], "blocked|unknown"),
            ([Steer::Busy, Steer::Dismiss], "busy|unknown"),
        ] {
            for steer in steers {
                fake.steer(steer);
            }
            lab.await_why("a", states);
            assert_eq!(fake.received(), "", "{states} at {columns}x{rows}");
        }
    }
    assert_eq!(lab.sidecar("a"), sidecar, "the sidecar was restarted");
    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&id, "the mail");
}

#[test]
fn s5_a_faint_suggestion_is_no_draft_but_the_same_words_typed_are() {
    let lab = Lab::new();
    let fake = lab.fake_claude("a", &[]);
    fake.pane().resize(80, 24);
    for (round, words) in
        ["delete the branch".to_owned(), "run all the tests ".repeat(8)].iter().enumerate()
    {
        fake.steer(Steer::Ghost(words.clone()));
        fake.assert_reachable(&format!("past suggestion {round}"));

        fake.steer(Steer::Type(words.clone()));
        let id = lab.send_held("a", &format!("past draft {round}"), "draft");
        fake.steer(Steer::Clear);
        fake.assert_delivered_once(&id, &format!("past draft {round}"));
    }
}

#[test]
fn s5_peek_does_not_pass_a_suggestion_off_as_an_instruction() {
    let lab = Lab::new();
    lab.fake_claude(
        "a",
        &[Steer::Say("an answer".into()), Steer::Ghost("delete the branch".into())],
    );
    let peek = lab.amp("peek a").json();
    let text = peek.text("text");
    assert_has(text, "an answer");
    assert!(!text.contains("the branch") || text.contains("suggestion"), "{text}");
}

#[test]
fn s6_a_missing_stop_hook_does_not_freeze_the_state() {
    let lab = Lab::new();
    let fake = lab.fake_claude("a", &[Steer::DropHook("Stop".into())]);
    fake.steer(Steer::Busy);
    let id = lab.send_held("a", "the mail", "busy");
    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&id, "the mail");
    lab.await_state("a", "idle");
}

#[test]
fn s6_a_silent_tool_stays_busy() {
    let lab = Lab::new();
    let fake = lab.fake_claude("a", &[]);
    fake.steer(Steer::Busy);
    lab.send_held("a", "the mail", "busy");
    // Longer than any one signal may be trusted.
    lab.amp("wait a --state idle --timeout 6s").exits(3);
    assert_eq!(fake.received(), "");
}

#[test]
fn s6_a_frozen_or_dead_output_stream_does_not_freeze_the_state() {
    for signal in [Signal::STOP, Signal::KILL] {
        let lab = Lab::new();
        let fake = lab.busy_fake("a");
        let mut readers = lab.processes();
        readers.retain(|process| process.command_line().split(' ').next() == Some("cat"));
        assert_eq!(readers.len(), 1, "one `cat` carries the pane's output");
        let id = lab.send_held("a", "the mail", "busy");
        readers[0].signal(signal);

        fake.steer(Steer::Finish);
        fake.assert_delivered_once(&id, "the mail");
        fake.steer(Steer::Busy);
        lab.await_state("a", "busy");
    }
}

//! `amp top` in real tmux.

use std::fs;

use amp_mesh_tests::fake::{Dialog, Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, Pane, assert_has, assert_lacks, until};

use super::ESCAPES;
use crate::gateways::ask_for_approval;
use crate::teams::add;
use crate::worktrees::repository;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (160, 44);

/// Presses a key that asks something, and answers it.
#[track_caller]
fn answer(top: &Pane, key: &str, question: &str, text: &str) {
    top.press(key);
    top.await_text(question);
    top.enter(text);
}

#[track_caller]
fn close_page(top: &Pane) {
    top.press("q");
    until("the page closes", || !top.screen().contains("Esc close"));
}

#[test]
fn a_bare_amp_teaches_the_first_command_helps_and_gives_the_terminal_back() {
    let lab = Lab::new();
    let shell = lab.shell("person", "ready> ");
    shell.resize(SMALL.0, SMALL.1);
    shell.enter("amp; echo \"ended with $?\"");
    shell.await_text("amp spawn coder");
    shell.press("?");
    for key in [
        "attach to",
        "send it",
        "and answer it",
        "pause its",
        "stop it",
        "spawn a",
        "diff of",
        "quit",
    ] {
        shell.await_text(key);
    }
    close_page(&shell);
    shell.press("q");
    shell.await_text("ended with 0");
    assert_eq!(shell.format("#{alternate_on}"), "0");

    lab.amp("top").refused(&["terminal", "--json"]);
    let piped = lab.amp("").outcome();
    assert_has(piped.stdout + &piped.stderr, "Usage:");
}

#[test]
fn a_message_is_sent_a_reply_answered_and_an_approval_given_at_80_by_24() {
    let lab = Lab::new();
    let lead = lab.fake("lead", &[]);
    lab.deliver("lead", "from before");
    let top = lab.top(SMALL, "");
    top.await_row(&["me → lead", "delivered", "from before"]);
    answer(&top, "s", "To lead:", "-q $(typed) in top");
    lead.await_prompt("-q $(typed) in top");

    let question = lead.send("me", "which branch?");
    top.await_row(&["lead → me", "unread", "which branch?"]);
    top.press("Tab");
    answer(&top, "s", "Answer lead:", "the main one");
    assert_has(lead.await_prompt("the main one"), crate::short(&question));

    let (worker, _) = ask_for_approval(&lab, &lead);
    top.await_row(&["└ helper", "! approval"]);
    top.await_text("1 needs you");
    top.press("y");
    top.await_text("y approve  n deny");
    assert_eq!(worker.launches(), 0);
    top.press("y");
    worker.await_prompt("approved-work");
    until("nobody needs the person", || !top.screen().contains("needs you"));
}

#[test]
fn whoever_needs_a_person_comes_first_with_the_pane_the_mail_and_the_task() {
    let lab = Lab::new();
    let (able, zed) = (lab.fake("able", &[WORKS_ON]), lab.fake("zed", &[]));
    lab.assign("able", "mend the parser");
    add(&lab, "write-the-docs --role writer");
    let top = lab.top(LARGE, "");
    top.await_row(&["▸ able", "busy", "mend the parser"]);
    top.await_row(&["running", "able", "mend the parser"]);
    top.await_row(&["open", "any writer", "write-the-docs"]);
    able.steer(Steer::Say("\x1b[38;5;201mlive in colour\x1b[0m".into()));
    top.await_text("live in colour");
    assert_has(top.tmux("capture-pane -p -e").ok(), "\x1b[38;5;201mlive in colour");

    zed.steer(Steer::Open(Dialog::Known));
    lab.send_held("zed", "behind the dialog", "blocked");
    top.await_row(&["▸ zed", "! dialog", " 1 "]);
    top.press("y");
    top.await_text("zed shows a dialog");
    close_page(&top);
    top.await_text("Allow");
    let screen = top.screen();
    assert!(screen.find("zed") < screen.find("able"), "{screen}");
    for (key, selected) in [("j", "▸ able"), ("Up", "▸ zed"), ("Down", "▸ able"), ("k", "▸ zed")]
    {
        top.press(key);
        top.await_text(selected);
    }

    let plain = lab.top(SMALL, "NO_COLOR=1");
    plain.press("j");
    plain.await_text("live in colour");
    let styled = plain.tmux("capture-pane -p -e").ok();
    let codes =
        styled.split("\x1b[").skip(1).flat_map(|it| it.split('m').next().unwrap().split(';'));
    let is_colour = |code: &&str| matches!(code.parse(), Ok(30..=38 | 40..=48 | 90..=107));
    assert_eq!(Vec::from_iter(codes.filter(is_colour)), [""; 0]);
}

#[test]
fn a_dialog_is_approved_and_another_answered_in_words() {
    let lab = Lab::new();
    crate::requests::asker(&lab, "Go? [y/N];Name?");
    let top = lab.top(LARGE, "");
    top.await_row(&["▸ a", "! dialog"]);
    top.press("y");
    top.await_text("y approve");
    top.press("y");
    crate::requests::await_id(&lab, "Name?");
    until("the next request is shown", || {
        ["Escape", "y"].into_iter().for_each(|key| top.press(key));
        std::thread::sleep(std::time::Duration::from_millis(200));
        top.screen().contains("s answer")
    });
    top.press("s");
    top.await_text("Answer:");
    top.enter("Ada");
    crate::requests::await_answers(&lab, "Go? [y/N]=y\nName?=Ada\n");
}

#[test]
fn keys_spawn_pause_show_a_diff_stop_and_resume() {
    let (lab, name) = (repository(), "coder");
    let fake = Fake::prepare(&lab, name, &[]);
    let top = lab.top(LARGE, "");
    answer(&top, "n", "amp spawn ", "coder --provider nothing");
    top.await_text("amp spawn has failed");
    close_page(&top);
    top.press("n");
    top.await_text("amp spawn coder --provider nothing");
    top.press("C-u");
    top.enter(fake.spawn_line("--worktree").trim_start_matches("spawn "));
    top.await_row(&["▸ coder", "idle"]);

    top.press("p");
    top.await_row(&["▸ coder", "paused"]);
    let held = lab.send("coder --wait stored", "while paused");
    top.press("p");
    fake.assert_delivered_once(&held, "while paused");

    fs::write(fake.launch().dir.join("src/lib.rs"), "new").unwrap();
    let harmed = lab.path("harmed");
    lab.run("git config filter.x.clean").arg(format!("touch {}", harmed.display())).ok();
    lab.write("work/.git/info/attributes", "* filter=x");
    fs::write(fake.launch().dir.join("fresh.txt"), ESCAPES).unwrap();
    top.press("d");
    ["-old", "+new", "fresh.txt", "+before"].iter().for_each(|line| top.await_text(line));
    assert_lacks(top.format("#{pane_title}"), "HARMED");
    assert!(!harmed.exists());
    fs::remove_file(lab.path("work/.git/info/attributes")).unwrap();
    assert_has(fake.run(&["git", "status", "--short"]).stdout, "?? fresh.txt");
    close_page(&top);

    top.press("x");
    top.await_text("Stop coder?");
    top.press("y");
    top.await_row(&["▸ coder", "stopped"]);
    top.press("r");
    top.await_row(&["▸ coder", "idle"]);
    assert_eq!(fake.launches(), 2);
}

#[test]
fn an_old_question_stays_a_task_for_the_person_counts_and_scrolling_does_not() {
    let lab = Lab::new();
    let (asker, other) = (lab.fake("asker", &[]), lab.busy_fake("other"));
    let task = asker.assign("me", "sign the release");
    lab.send_lines("other", crate::numbered("filler", 250)).ok();
    let top = lab.top(LARGE, "");
    top.await_row(&["▸ asker", "! task"]);
    top.press("Tab");
    top.press("g");
    top.await_row(&["asker → me", "unread", "sign the release"]);

    lab.amp("task cancel").arg(task).ok();
    top.await_row(&["asker ", "idle"]);

    let reader = lab.fake("reader", &[]);
    reader.pane().enter_copy_mode();
    lab.await_why("reader", "blocked");
    assert_eq!(lab.amp("summary").json()["needs_you"].list().len(), 0);
    other.pane().enter_copy_mode();
    top.await_row(&["other", "! blocked"]);
}

#[test]
fn attaching_hands_the_terminal_over_and_takes_it_back() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let top = lab.top(SMALL, "-u TMUX -u TMUX_PANE");
    top.await_row(&["▸ a", "idle"]);
    top.press("a");
    top.await_text(" a: idle ");
    top.enter("by hand");
    assert_eq!(fake.await_prompt("by hand"), "by hand");
    top.press("C-b");
    top.press("d");
    top.await_row(&["▸ a", "idle"]);
    top.press("?");
    top.await_text("this help");
}

#[test]
fn a_hostile_message_is_shown_and_does_nothing_and_a_paste_is_no_keys() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    lab.tmux("set-option -s set-clipboard on").ok();
    let top = lab.top(LARGE, "");
    lab.send("a --wait stored", ESCAPES);
    lab.assign("a", ESCAPES);
    top.await_row(&["me → a", "before", "HARMED", "after"]);
    top.await_row(&["open", "before", "HARMED"]);
    top.press("Tab");
    for (key, title) in [("Enter", "amp read"), ("t", "amp trace")] {
        top.press(key);
        top.await_row(&["╭", title]);
        close_page(&top);
    }
    assert_lacks(top.format("#{pane_title}"), "HARMED");
    assert_eq!(lab.tmux("list-buffers").ok(), "");

    lab.tmux("load-buffer -b person -").stdin("xyq").ok();
    top.tmux("paste-buffer -p -d -b person").ok();
    top.press("?");
    top.await_text("this help");
    assert!(fake.launch().process.is_alive());
}

#[test]
fn a_lost_broker_shows_as_reconnecting_and_what_was_missed_arrives() {
    let lab = Lab::new();
    let (fake, _) = (lab.fake("a", &[]), lab.fake("b", &[]));
    let top = lab.top(LARGE, "");
    top.await_row(&["▸ a", "idle"]);
    let absence = lab.without_broker();
    top.await_text("reconnecting");
    fake.send("b --wait delivered", "in the gap");
    fake.steer(Steer::Busy);
    drop(absence);
    top.await_row(&["a → b", "delivered", "in the gap"]);
    top.await_row(&["▸ a", "busy"]);
    assert_lacks(top.screen(), "reconnecting");

    ["a", "b"].iter().for_each(|name| drop(lab.amp("rm --force").arg(name).ok()));
    top.await_text("No agents yet");
}

#[test]
fn no_pane_is_read_that_is_quiet_and_that_nobody_looks_at() {
    let lab = Lab::new();
    let tmux = fs::read_link(lab.path("bin/tmux")).unwrap();
    let log = lab.write("tmux.log", "");
    lab.script(
        "bin/tmux",
        &format!("#!/bin/sh\necho \"$*\" >>{}\nexec {} \"$@\"\n", log.display(), tmux.display()),
    );
    let (seen, unseen) = (lab.fake("a", &[Steer::Clock]), lab.fake("b", &[]));
    let looks = |fake: &Fake| {
        let target = format!("-t {} ", fake.pane().id);
        let log = fs::read_to_string(&log).unwrap();
        log.lines()
            .filter(|line| line.contains("capture-pane") && format!("{line} ").contains(&target))
            .count()
    };
    let top = lab.top(LARGE, "");
    top.await_row(&["b ", "idle"]);
    let await_looks = |more| {
        let wanted = looks(&seen) + more;
        until("the selected pane is followed", || looks(&seen) >= wanted);
    };
    await_looks(20);
    let before = looks(&unseen);
    await_looks(40);
    assert_eq!(looks(&unseen), before);

    unseen.steer(Steer::Open(Dialog::Known));
    top.await_row(&["b ", "blocked"]);
}

#[test]
fn the_events_are_there_for_programs_too() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let id = lab.deliver("a", "earlier");
    let mut events = lab.amp("top --json").stream();
    events.find(|it| it["event"] == "message" && it["id"] == id);
    fake.steer(Steer::Open(Dialog::Known));
    let blocked = events.find(|it| it["event"] == "agent" && it["state"] == "blocked");
    assert_eq!((blocked.text("address"), blocked.text("needs")), ("a", "blocked"));
}

#[test]
fn an_agent_is_interrupted_and_removed() {
    let lab = Lab::new();
    lab.fake_claude("coder", &[Steer::ObeyEscape]).steer(Steer::Busy);
    let top = lab.top(SMALL, "");
    top.await_row(&["coder", "busy"]);
    top.press("i");
    top.await_text("coder is interrupted");
    top.press("X");
    top.await_text("Remove coder?");
    top.press("y");
    lab.await_agents(&[]);
}

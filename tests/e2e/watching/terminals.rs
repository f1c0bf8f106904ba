//! Status lines, the summary, attaching, and what any command may write to a terminal.

use std::fs;

use amp_mesh_tests::fake::{Dialog, Fake, RULES, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, eventually, until};

use super::ESCAPES;

#[test]
fn a_spawned_agents_session_shows_its_state_and_the_persons_own_is_left_alone() {
    let lab = Lab::new();
    let (fake, own) = (lab.fake("coder", &[]), Fake::prepare(&lab, "own", &[]).start_bare());
    let before = own.format("#{status-left}");
    lab.amp(format!("adopt own --pane {} {RULES}", own.id)).ok();
    for (steer, state) in
        [(Steer::Sync, "idle"), (Steer::Busy, "busy"), (Steer::Open(Dialog::Known), "blocked")]
    {
        fake.steer(steer);
        until(&format!("the line says {state}"), || {
            fake.pane().format("#{status-left}").contains(&format!(" coder: {state} "))
        });
    }
    until("the pane has its option", || own.format("#{@amp_state}") == "idle");
    assert_eq!(own.format("#{status-left}"), before);
    lab.amp("rm own").ok();
    assert_eq!(own.format("#{@amp_state}"), "");
}

#[test]
fn the_summary_is_one_line_and_starts_nothing() {
    let lab = Lab::new();
    assert_eq!(lab.amp("summary").ok(), "amp is not running\n");
    assert_eq!(lab.processes_with(" broker "), []);
    let (stuck, _, _) = (lab.fake("stuck", &[]), lab.busy_fake("b"), lab.fake("c", &[]));
    stuck.send("me --wait stored", "help");
    stuck.steer(Steer::Open(Dialog::Known));
    until("it is summed up", || {
        lab.amp("summary").ok() == "1 needs you: stuck · 1 busy · 1 idle · 1 unread\n"
    });
    assert_has(lab.amp("summary --tmux").ok(), "bg=red,bold] 1 needs you: stuck #[default]");
    assert_eq!(lab.amp("summary").json()["needs_you"][0], "stuck");
}

#[test]
fn inside_tmux_attach_switches_the_client() {
    let lab = Lab::new();
    lab.fake("a", &[Steer::Say("the agent's screen".into())]);
    lab.shell("own", "ready> ");
    let terminal = lab.session("terminal", &["env", "-u", "TMUX", "tmux", "attach", "-t", "=own"]);
    terminal.await_text("ready>");
    terminal.enter("amp attach a");
    terminal.await_text("the agent's screen");
    assert_eq!(lab.tmux("list-clients").ok().lines().count(), 1);
}

#[test]
fn a_tab_is_opened_by_the_terminals_own_command_or_by_the_persons() {
    let lab = Lab::new();
    let pane = lab.fake("a", &[Steer::Say("the agent's screen".into())]).pane().id;
    lab.amp("attach a --tab").refused(&["attach", "kitty"]);
    let terminals = [
        ("kitty", "KITTY_WINDOW_ID", "1", "@ launch --type=tab --tab-title a env"),
        ("wezterm", "WEZTERM_PANE", "0", "cli spawn -- env"),
        ("osascript", "LC_TERMINAL", "iTerm2", "create tab"),
    ];
    for (program, variable, value, words) in terminals {
        lab.script(&format!("bin/{program}"), "#!/bin/sh\necho \"$*\" >asked\n");
        lab.amp("attach a --tab").env(variable, value).ok();
        let asked = fs::read_to_string(lab.path("work/asked")).unwrap();
        [words, "attach-session", &pane].iter().for_each(|part| assert_has(&asked, part));
    }
    lab.configure("[attach]\ntab = 'tmux new-session -d -s tab-{name} {command}'\n");
    lab.amp("attach a --tab").ok();
    lab.pane("=tab-a:").await_text("the agent's screen");
    lab.configure("[attach]\ntab = 'false'\n");
    lab.amp("attach a --tab").refused(&["opened no tab"]);
}

#[test]
fn no_command_lets_a_messages_escape_sequence_reach_the_terminal() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[Steer::Report(ESCAPES.into())]);
    let task = lab.assign("a", ESCAPES);
    lab.await_task(&task, "done");
    fake.steer(Steer::Busy);
    lab.await_state("a", "busy");
    let mail = fake.send("me --wait stored", ESCAPES);
    let open = lab.assign("a", ESCAPES);
    lab.amp("task add").arg(ESCAPES).ok();
    let note = lab.amp("note add").arg(ESCAPES).json().text("id").to_owned();
    eventually("it is logged", || {
        lab.amp("log --json").exits(0).json_lines().column("id").contains(&&*open).then_some(())
    });
    let commands = format!(
        "inbox,inbox a,log,log --search before,read {mail},status {mail},why {open},why a,ls,peek a,task ls,\
         task wait {task},note show {note},note search before,trace {task},trace {task} --mermaid,summary,metrics"
    );
    for command in commands.split(',') {
        for json in
            ["", "--json"].into_iter().filter(|it| it.is_empty() || !command.contains("mermaid"))
        {
            let ran = lab.amp(format!("{command} {json}")).exits(0);
            let acts = |it: &char| (it.is_control() && *it != '\n') || *it == '\u{202e}';
            assert_eq!((ran.stdout + &ran.stderr).chars().find(acts), None, "amp {command} {json}");
        }
    }
}

//! The commands that start, watch and stop agents.

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::{Json, Lab, assert_has, until};

#[test]
fn spawn_makes_a_session_that_ls_describes() {
    let lab = Lab::new();
    let fake = lab.fake_claude("lead", &[]);
    assert_eq!(fake.pane().format("#{session_name}"), "lead");
    fake.steer(Steer::Busy);
    lab.send_held("lead", "the mail", "busy");

    assert_eq!(lab.amp("ls").json().column("name"), ["lead"]);
    let row = lab.agent("lead");
    assert_eq!(
        ["address", "state", "provider"].map(|key| row.text(key)),
        ["lead", "busy", "claude"]
    );
    assert_eq!((row["pending"].as_u64(), row.text("pane")), (Some(1), &*fake.pane().id));
    assert_has(lab.sidecar("lead").command_line(), " sidecar lead ");
    assert_has(lab.amp("ls").ok(), "busy");
    fake.spawn("--provider claude").refused(&["lead"]);
}

#[test]
fn spawn_passes_the_model_and_arguments_to_the_cli() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[Steer::ClaudeLook]);
    fake.spawn("--provider claude --model sonnet -- --name").arg("two words").ok();
    let arguments = fake.launch().args.join("|");
    assert_has(arguments.replace('=', "|"), "--model|sonnet");
    assert_has(&arguments, "--name|two words");
}

#[test]
fn settle_puts_a_pause_between_paste_and_enter() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[Steer::IgnoreEnter(200)]).spawn_idle("--settle 2s");
    fake.assert_reachable("the mail");
    assert_eq!(fake.keys_after_paste(), "\r");
}

#[test]
fn an_adopted_agent_has_an_identity_and_keeps_its_pane() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[Steer::ClaudeLook]);
    let pane = fake.start_bare();
    lab.amp("adopt a --pane %99 --provider claude").refused(&["%99"]);
    lab.amp(format!("adopt a --pane {} --provider claude", pane.id)).ok();
    lab.amp(format!("adopt b --pane {} --provider claude", pane.id)).refused(&[&pane.id]);

    let id = lab.send("a", "no\nhooks\nhere");
    fake.assert_delivered_once(&id, "no\nhooks\nhere");
    assert_eq!(lab.status(&id)["evidence"], "screen");
    assert_eq!(lab.status(&fake.send("me", "hello"))["from"], "a");

    lab.amp("stop a").ok();
    assert_eq!(lab.agent("a")["state"], "stopped");
    assert!(fake.launch().process.is_alive());
    assert_eq!(pane.format("#{pane_pipe}#{@amp_agent}"), "0");
}

#[test]
fn why_and_peek_show_what_holds_the_mail() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    fake.steer(Steer::Say("compiling".into()));
    let id = lab.send_held("a", "the mail", "busy");

    let why = lab.amp("why").arg(&id).json();
    assert_eq!((why.text("id"), why.text("state")), (&*id, "stored"));
    assert_has(why.text("rule"), "busy pattern");
    assert_has(lab.amp("why a").ok(), why.text("advice"));

    let peek = lab.amp("peek a").json();
    assert_eq!((peek.text("name"), peek.text("state")), ("a", "busy"));
    assert_has(peek.text("text"), "compiling");
    assert_has(lab.amp("peek a").ok(), "compiling");
}

#[test]
fn attach_shows_the_agent_in_a_terminal() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[Steer::Say("seen through attach".into())]);
    // Without `TMUX`, the pane is as good as a terminal outside tmux.
    let terminal =
        lab.session("terminal", &["env", "-u", "TMUX", "-u", "TMUX_PANE", "amp", "attach", "a"]);
    terminal.await_text("seen through attach");
    terminal.type_text("by hand");
    terminal.press("Enter");
    assert_eq!(fake.await_prompt("by hand"), "by hand");
}

#[test]
fn stop_keeps_the_mailbox_and_resume_runs_the_command_again() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[]).spawn_idle("--env SAVED=yes");
    let (first, sidecar) = (fake.launch(), lab.sidecar("a"));
    lab.amp("resume a").ok();
    assert_eq!(fake.pane().process(), first.process, "a running agent is left as it is");
    lab.amp("stop a").ok();
    first.process.await_end();
    sidecar.await_end();
    let id = lab.send_held("a", "while away", "stopped");

    lab.amp("resume a").env("FRESH", "yes").dir("/").ok();
    fake.assert_delivered_once(&id, "while away");
    let second = fake.launch();
    assert_eq!((&*second.env["SAVED"], &*second.env["FRESH"]), ("yes", "yes"));
    assert_eq!(second.dir, first.dir);
}

#[test]
fn an_agent_that_exits_keeps_its_mail_for_a_resume() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    fake.steer(Steer::Exit);
    let id = lab.send_held("a", "while away", "exited");
    lab.amp("resume a").ok();
    fake.assert_delivered_once(&id, "while away");
    assert_eq!(lab.panes().len(), 1);
}

#[test]
fn an_adopted_agent_gets_its_mail_in_a_new_pane() {
    let lab = Lab::new();
    let other = lab.fake("other", &[]);
    let old = Fake::prepare(&lab, "old", &[]).start_bare();
    lab.amp(format!("adopt a --pane {} --idle ^>$", old.id)).ok();
    old.tmux("kill-pane").ok();
    let id = lab.send_held("a", "while away", "exited");
    lab.amp("resume a").refused(&["--pane"]);
    lab.amp("resume a --pane").arg(&other.pane().id).refused(&["\"other\""]);
    lab.amp("resume a --pane").arg(&lab.shell("user", "> ").id).refused(&["shell"]);

    let new = Fake::prepare(&lab, "new", &[]);
    lab.amp("resume a --pane").arg(&new.start_bare().id).ok();
    new.assert_delivered_once(&id, "while away");
}

#[test]
fn rm_refuses_undelivered_mail_unless_forced() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let id = lab.send_held("a", "the mail", "busy");
    lab.amp("rm a").refused(&["--force"]);
    assert!(fake.launch().process.is_alive());

    lab.amp("rm a --force").ok();
    fake.launch().process.await_end();
    lab.await_status(&id, "failed");
    assert!(!lab.home("mailboxes/a").exists());
    lab.amp("send a hi").refused(&["\"a\""]);
}

#[test]
fn down_stops_all_that_amp_started_and_keeps_the_mail() {
    let lab = Lab::new();
    let adopted = Fake::prepare(&lab, "adopted", &[]);
    let pane = adopted.start_bare();
    let users = lab.processes();
    lab.amp(format!("adopt adopted --pane {} --idle ^>$", pane.id)).ok();
    let spawned = lab.busy_fake("spawned");
    let id = lab.send("spawned", "the mail");

    for _ in 0..2 {
        lab.amp("down").ok();
        until("only the user's processes are left", || lab.processes() == users);
    }
    assert_eq!(lab.amp("ls").json().column("state"), ["stopped"; 2]);
    lab.amp("resume spawned").ok();
    spawned.assert_delivered_once(&id, "the mail");
}

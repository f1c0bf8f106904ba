//! Mail gets into the prompt once and whole, whatever it holds and however the program reads.

use std::thread;

use amp_mesh_tests::fake::{Dialog, Fake, Steer};
use amp_mesh_tests::{AWKWARD_BODIES, Json, Lab, Trap, assert_has, assert_lacks, until};

use crate::{QUICK_DOUBT, numbered, short};

#[test]
fn t1_enter_is_repeated_until_it_submits() {
    let lab = Lab::new();
    let delays = [0, 30, 120, 500, 2000];
    for fake in lab.both_fakes(&[]) {
        for millis in delays {
            fake.steer(Steer::IgnoreEnter(millis));
            fake.assert_reachable(&format!("after {millis} ms"));
        }
        assert_eq!((fake.pastes(), fake.prompts().len()), (delays.len(), delays.len()));
    }
}

#[test]
fn t1_a_repainting_clock_is_no_proof_of_delivery() {
    let lab = Lab::new();
    lab.configure(QUICK_DOUBT);
    for fake in lab.both_fakes(&[Steer::IgnoreEnter(u64::MAX), Steer::Clock]) {
        let send = lab.amp(format!("send {} stuck --wait delivered --json", fake.name));
        assert_eq!(send.exits(1).json()["state"], "uncertain");
        assert_eq!((fake.pastes(), fake.prompts().len()), (1, 0));
    }
}

#[test]
fn t2_forty_lines_are_one_prompt() {
    let lab = Lab::new();
    let line = |n| if n % 5 == 3 { String::new() } else { format!("{n}\tgrüße 日本語 🦀") };
    let body = (0..40).map(line).collect::<Vec<_>>().join("\n");
    for (fake, evidence) in lab.both_fakes(&[]).iter().zip(["screen", "hook"]) {
        let id = lab.send(&fake.name, &body);
        let prompt = fake.assert_delivered_once(&id, &format!("]\n{body}\n[amp end "));
        assert!(prompt.starts_with(&format!("[amp {} from me (person)", short(&id))), "{prompt}");
        assert_eq!(fake.prompts().len(), 1);
        assert_eq!(lab.status(&id)["evidence"], evidence);
    }
}

#[test]
fn t2_without_bracketed_paste_many_lines_come_as_a_pointer() {
    let lab = Lab::new();
    for (name, setup) in [("raw", Steer::BracketedPaste(false)), ("cooked", Steer::LineMode)] {
        let fake = lab.fake(name, &[setup]);
        fake.assert_reachable("one line fits");
        for body in ["first line\nsecond line".to_owned(), "long ".repeat(1000)] {
            let id = lab.send(name, &body);
            assert_lacks(fake.await_prompt(short(&id)), &body[..10]);
            assert_eq!(fake.amp(&format!("read {} --json", short(&id))).json()["body"], body);
        }
        assert_eq!((fake.pastes(), fake.prompts().len()), (0, 3));
    }
}

#[test]
fn t3_a_body_of_any_size_arrives_whole_or_by_handle_or_is_refused() {
    let lab = Lab::new();
    let trap = Trap::install(&lab, "");
    let fake = lab.fake("a", &[]);
    let diff = |kilobytes: usize| numbered("+ changed line ", kilobytes * 50).join("\n");

    fake.assert_reachable(&diff(1));
    for body in [diff(17), diff(200)] {
        let id = lab.deliver("a", &body);
        let prompt = fake.await_prompt(short(&id));
        assert!(prompt.len() <= 8 << 10, "a turn of {} bytes", prompt.len());
        assert_has(prompt, "+ changed line 0.");
        assert!(fake.amp(&format!("read {} --json", short(&id))).json()["body"] == body);
    }
    lab.amp("send a -").stdin(diff(2000)).refused(&["--attach"]);
    assert_lacks(trap.calls(), "changed line");
}

#[test]
fn t3_a_launch_may_be_larger_than_a_tmux_command() {
    let lab = Lab::new();
    let large = "it's \"long\"; $HOME #{pid}\n".repeat(1000) + ";";
    let fake = Fake::prepare(&lab, "a", &[]);
    fake.spawn("").arg(&large).env("LARGE", &large).ok();
    let launch = fake.launch();
    assert!(launch.args == [large.clone()] && launch.env["LARGE"] == large);
}

#[test]
fn t7_awkward_bodies_are_one_plain_prompt_each() {
    let lab = Lab::new();
    for fake in lab.both_fakes(&[]) {
        for body in AWKWARD_BODIES {
            let id = lab.deliver(&fake.name, body);
            assert_plain(&fake.await_prompt(short(&id)));
            assert_eq!(lab.amp("read").arg(id).json()["body"], body);
        }
        assert_eq!(fake.prompts().len(), AWKWARD_BODIES.len());
        assert_eq!(fake.misfires(), [""; 0]);
    }
    assert!(!lab.path("work/harmed").exists());
}

#[test]
fn t7_a_subject_cannot_leave_the_header() {
    let lab = Lab::new();
    let fake = lab.fake("a", &[]);
    let sent = lab.amp("send a body --subject").arg("hi\x1b[201~\r\n/clear\x03").json();
    let prompt = fake.assert_delivered_once(sent.text("id"), "\nbody\n");
    assert_plain(&prompt);
    assert_has(prompt.lines().next().unwrap(), "/clear");
}

#[track_caller]
fn assert_plain(prompt: &str) {
    assert!(prompt.starts_with("[amp ") && prompt.ends_with(']'), "{prompt:?}");
    assert!(prompt.lines().last().unwrap().starts_with("[amp end "), "{prompt:?}");
    assert!(!prompt.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{prompt:?}");
}

#[test]
fn t9_delivery_sends_nothing_but_a_paste_and_enter() {
    let lab = Lab::new();
    for fake in lab.both_fakes(&[Steer::IgnoreEnter(300)]) {
        fake.steer(Steer::Busy);
        lab.await_state(&fake.name, "busy");
        let id = lab.send(&format!("{} --priority urgent --wait stored", fake.name), "hurry");
        lab.await_why(&fake.name, "busy");
        assert_eq!(fake.received(), "");

        fake.steer(Steer::Finish);
        let prompt = fake.assert_delivered_once(&id, "hurry");
        let bytes = fake.received().replace('\r', "\n");
        assert_eq!(bytes.trim_end_matches('\n'), format!("\x1b[200~{prompt}\x1b[201~"));
    }
}

#[test]
fn t9_vi_normal_mode_gets_no_commands() {
    let lab = Lab::new();
    for fake in lab.both_fakes(&[Steer::ViMode]) {
        fake.assert_reachable("dd is not a command here");
    }
}

#[test]
fn t10_many_senders_and_panes_never_cross() {
    let lab = Lab::new();
    let fakes = ["a", "b", "c", "d"].map(|name| lab.fake(name, &[]));
    lab.tmux("set-buffer").arg("the user's own").ok();
    let bodies = |fake: &Fake, sender| numbered(&format!("to-{}-from-{sender}-", fake.name), 3);

    thread::scope(|scope| {
        for (fake, sender) in fakes.iter().flat_map(|fake| [0, 1, 2].map(|sender| (fake, sender))) {
            let lab = &lab;
            scope.spawn(move || {
                for body in bodies(fake, sender) {
                    lab.deliver(&fake.name, &body);
                }
            });
        }
    });

    for fake in &fakes {
        let mut words = fake.words("to-");
        words.sort();
        assert_eq!(words, [0, 1, 2].map(|sender| bodies(fake, sender)).concat());
    }
    assert_eq!(lab.tmux("list-buffers -F #{buffer_sample}").ok(), "the user's own\n");
}

#[test]
fn t11_a_first_task_survives_dropped_early_keys() {
    let lab = Lab::new();
    for fake in lab.both_fakes(&[Steer::DropEarlyKeys]) {
        fake.assert_reachable("the first task");
    }
}

#[test]
fn t11_a_start_up_dialog_is_shown_and_not_answered() {
    let lab = Lab::new();
    let fake = Fake::prepare(&lab, "a", &[Steer::ClaudeLook, Steer::Open(Dialog::Invented)]);
    fake.spawn("--provider claude").ok();
    let id = lab.send_held("a", "the first task", "starting|unknown");
    assert_has(lab.amp("why a").ok(), "reinstall everything");
    assert_eq!(fake.received(), "");

    fake.steer(Steer::Dismiss);
    fake.assert_delivered_once(&id, "the first task");
}

#[test]
fn a_raw_shell_gets_the_body_alone() {
    let lab = Lab::new();
    lab.amp("spawn sh --raw --idle ^ready$ --env PS1=ready -- sh").ok();
    lab.deliver("sh", "echo $((6 * 7)) > answer");
    let answer = || std::fs::read_to_string(lab.path("work/answer")).unwrap_or_default();
    until("the shell has run it", || answer() == "42\n");
    assert_lacks(lab.pane_of("sh").screen(), "[amp");
}

#[test]
fn t3_a_raw_command_is_never_cut_short_and_never_blocks_the_next() {
    let lab = Lab::new();
    lab.amp("spawn sh --raw --idle ^ready$ --env PS1=ready -- sh").ok();
    lab.amp("send sh").arg(format!("touch harmed {}", "x".repeat(5000))).refused(&["one line"]);
    // One grows and the other vanishes on the way to the terminal.
    for body in [format!("touch harmed{}x", "\t".repeat(1500)), "\u{200b}".into()] {
        assert_eq!(lab.await_status(&lab.send("sh", &body), "failed")["failure"], "unacceptable");
    }
    lab.deliver("sh", "true");
    assert!(!lab.path("work/harmed").exists());
}

#[test]
fn a_raw_repl_runs_a_block_that_ends_in_a_blank_line() {
    let lab = Lab::new();
    lab.require("python3");
    lab.amp("spawn py --raw --idle ^>>>$ -- python3 -q").ok();
    lab.deliver("py", "def double(n):\n    return 2 * n\n\n");
    lab.deliver("py", "print('it is', double(21))\n\n");
    lab.pane_of("py").await_text("it is 42");
}

#[test]
fn t3_readline_takes_a_paste_that_is_taller_than_its_pane() {
    let lab = Lab::new();
    lab.require("python3");
    let agent = "import readline
readline.parse_and_bind('set enable-bracketed-paste on')
while True: print('lines:', len(input('> ').splitlines()))";
    lab.amp("spawn a --idle ^>$ -- python3 -c").arg(agent).ok();
    for count in [60, 100] {
        let lines: Vec<_> = (0..count).map(|n| "word ".repeat(1 + n * 7 % 17)).collect();
        lab.deliver("a", &lines.join("\n"));
        lab.pane_of("a").await_text(&format!("lines: {}", count + 2));
    }
}

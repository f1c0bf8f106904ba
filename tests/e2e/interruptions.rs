//! A command that starts agents is killed at each of its steps, and then repeated.

use std::fs;
use std::path::PathBuf;

use amp_mesh_tests::fake::WORKS_ON;
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::{Json, Lab, Run, assert_has, eventually, until};

use crate::worktrees::repository;

const AGENT: &str = "while printf 'ready> ' && read -r line; do echo taken; done";

/// How far the command has come, as a file in the new mailbox and what that holds. The first is
/// before there is a mailbox.
const STEPS: [(&str, &str); 6] = [
    ("", ""),
    ("card.json", ""),
    ("lock", " "),
    ("agent.json", "\"launching\""),
    ("agent.json", "\"has_pane\": true"),
    ("hooks.jsonl", ""),
];

/// Ctrl-C, `kill -9`, and `kill -9` for all of amp's own processes too.
const ENDS: [(Signal, bool); 3] =
    [(Signal::INT, false), (Signal::KILL, false), (Signal::KILL, true)];

fn rounds() -> impl Iterator<Item = ((&'static str, &'static str), (Signal, bool))> {
    STEPS.into_iter().flat_map(|step| ENDS.map(|end| (step, end)))
}

/// A test that runs in the background has SIGINT ignored, and would hand that on.
fn amp(lab: &Lab, line: &str) -> Run {
    lab.run(&format!("env --default-signal=INT amp {line}"))
}

fn mailboxes(lab: &Lab) -> Vec<PathBuf> {
    let all =
        fs::read_dir(lab.home("mailboxes")).into_iter().flatten().map(|it| it.unwrap().path());
    all.filter(|it| it.join("agent.json").exists()).collect()
}

/// Returns whether the command was cut short. It may have been quicker.
fn interrupt(
    lab: &Lab,
    command: Run,
    (file, text): (&str, &str),
    (signal, all): (Signal, bool),
) -> bool {
    let running = command.stream();
    let holds = |mailbox: &PathBuf, file, text| {
        fs::read_to_string(mailbox.join(file)).is_ok_and(|it| it.contains(text))
    };
    let has_come = |it: &PathBuf| holds(it, file, text) || holds(it, "agent.json", "\"running\"");
    // Without a pause, because a step lasts a millisecond or two.
    while !file.is_empty() && running.process().is_alive() && !mailboxes(lab).iter().any(has_come) {
    }
    running.process().signal(signal);
    if all {
        let ours = ["amp broker ", "amp sidecar ", "amp team-service "];
        ours.iter().flat_map(|it| lab.processes_with(it)).for_each(|it| it.signal(Signal::KILL));
    }
    running.close().is_none()
}

/// Expects one agent with one pane, and removes it.
#[track_caller]
fn assert_one_works(lab: &Lab, name: &str) {
    lab.deliver(name, "hello");
    assert_eq!(lab.amp("ls").json().column("name"), [name]);
    until("it has one pane", || lab.panes().len() == 1);
    lab.amp("rm").arg(name).ok();
}

#[test]
fn y2_the_repeat_of_an_interrupted_spawn_finishes_it() {
    let lab = Lab::new();
    let spawn = || amp(&lab, "spawn a --idle ^ready>$ -- sh -c").arg(AGENT);
    let mut cut_short = 0;
    for (step, end) in rounds() {
        cut_short += usize::from(interrupt(&lab, spawn(), step, end));
        // One that has seen its agent running is over, even if it has yet to say so.
        let is_over = fs::read_to_string(lab.home("mailboxes/a/agent.json"))
            .is_ok_and(|it| it.contains("\"spawner\": null"));
        spawn().exits(is_over.into());
        spawn().refused(&["already an agent"]);
        assert_one_works(&lab, "a");
    }
    assert!(cut_short >= STEPS.len(), "{cut_short}");
}

#[test]
fn y2_an_agent_never_starts_in_a_checkout_that_was_cut_short() {
    for kills_git in [false, true] {
        let lab = repository();
        // A filter holds git up in the middle of the first checkout.
        let [begun, go_on] = ["begun", "go-on"].map(|it| lab.path(it).display().to_string());
        let filter = format!("mkdir {begun} && until test -e {go_on}; do sleep 0.05; done; cat");
        lab.run("git config filter.slow.smudge").arg(filter).ok();
        lab.write("work/.git/info/attributes", "lib.rs filter=slow\n");
        let spawn = || amp(&lab, "spawn a --worktree --idle ^ready>$ -- sh -c").arg(AGENT);
        let first = spawn().stream();
        until("the checkout has begun", || lab.path("begun").exists());
        let git = ["git -C", "git reset"].into_iter().filter(|_| kills_git);
        let doomed = git.chain(["amp sidecar"]).flat_map(|it| lab.processes_with(it));
        [first.process()].into_iter().chain(doomed).for_each(|it| it.signal(Signal::KILL));
        first.close();

        let repeat = spawn().stream();
        if !kills_git {
            lab.amp("wait a --state idle --timeout 1s").exits(3);
        }
        lab.write("go-on", "");
        assert_eq!(repeat.close(), Some(0));
        assert_has(lab.amp("diff a").ok(), "No changes");
        assert_one_works(&lab, "a");
        assert_eq!(lab.run("git worktree list").ok().lines().count(), 1);
    }
}

#[test]
fn a_checkout_that_git_finished_after_amp_was_killed_keeps_what_is_written_in_it() {
    let lab = repository();
    amp(&lab, "spawn a --worktree --idle ^ready>$ -- sh -c").arg(AGENT).ok();
    lab.amp("stop a").ok();
    lab.write("work/.amp-mesh/worktrees/a.unfinished", "");
    let work = lab.write("work/.amp-mesh/worktrees/a/work", "hours of it");
    lab.amp("resume a").ok();
    lab.write("work/.amp-mesh/worktrees/a.unfinished", "");
    assert_has(lab.amp("rm a").ok(), "is kept");
    assert!(work.exists());
}

#[test]
fn a_stop_that_is_killed_before_it_has_ended_the_program_is_finished_for_it() {
    let lab = Lab::new();
    let program = lab.fake("a", &[]).launch().process;
    let record = lab.home("mailboxes/a/agent.json");
    let stopped = fs::read_to_string(&record).unwrap().replace("\"running\"", "\"stopped\"");
    fs::rename(lab.write("stopped.json", stopped), record).unwrap();
    until("the program has ended", || !program.is_alive());
    lab.await_state("a", "stopped");
}

#[test]
fn y2_the_repeat_of_an_interrupted_up_finishes_it() {
    let lab = Lab::new();
    lab.write(
        "work/amp.toml",
        format!(
            "[agents.a]\ncommand = ['sh', '-c', {AGENT:?}]\nidle = '^ready>$'\nroles = ['r']\n"
        ),
    );
    for (step, end) in rounds() {
        interrupt(&lab, amp(&lab, "up --trust"), step, end);
        assert_eq!(amp(&lab, "up --trust").exits(0).stderr, "");
        assert_has(lab.amp("role ls").ok(), " a");
        assert_one_works(&lab, "a");
    }
}

#[test]
fn y2_the_repeat_of_an_interrupted_handoff_takes_up_the_same_worker_and_task() {
    let lab = Lab::new();
    let worker = lab.fake_profile("coder", "", &[WORKS_ON]);
    for (round, (step, end)) in rounds().enumerate() {
        let job = format!("job-{round}.");
        let handoff = || amp(&lab, "handoff --json coder").arg(&job);
        assert!(interrupt(&lab, handoff(), step, end));
        let mut repeat = handoff().stream();
        worker.await_prompt(&job);
        let holds_the_task = |fd: &String| fd.contains("/unfinished/");
        until("the repeat waits", || repeat.process().descriptors().iter().any(holds_the_task));
        let open = eventually("it is running", || {
            Some(lab.amp("task ls --open").json()).filter(|it| it[0]["state"] == "running")
        });
        assert_eq!((open.list().len(), lab.amp("ls").json().list().len()), (1, 1));
        worker.amp("done the-result").exits(0);
        assert_eq!(repeat.find(|_| true)["task"], open[0]["task"]);
        worker.steer(amp_mesh_tests::fake::Steer::Finish);
        lab.await_agents(&[]);
        assert_eq!(worker.words(&job).len(), 1);
    }
    until("no pane is left", || lab.panes().is_empty());
}

#[test]
fn two_handoffs_of_the_same_work_at_once_are_two_tasks() {
    let lab = Lab::new();
    lab.fake("coder", &[WORKS_ON]);
    let _both = [(); 2].map(|()| amp(&lab, "handoff coder x --json").stream());
    until("there are two", || lab.amp("task ls --open").json().list().len() == 2);
}

#[test]
fn the_repeat_of_an_interrupted_handoff_gets_a_result_that_has_come_meanwhile_once() {
    let lab = Lab::new();
    let coder = lab.fake("coder", &[WORKS_ON]);
    let handoff = || amp(&lab, "handoff coder the-job");
    let first = handoff().stream();
    coder.await_prompt("the-job");
    first.process().signal(Signal::INT);
    first.close();
    coder.amp("done the-result").exits(0);
    until("it is done", || lab.amp("task ls").json().column("state") == ["done"]);

    let repeat = handoff().exits(0);
    assert_eq!(repeat.stdout, "the-result\n");
    assert_has(repeat.stderr, "before it was interrupted");
    let _third = handoff().stream();
    until("it is given anew", || lab.amp("task ls").json().list().len() == 2);
}

#[test]
fn y2_an_up_that_is_repeated_at_once_finishes_every_agent() {
    let lab = Lab::new();
    let file = format!("[agents.a]\ncommand = ['sh', '-c', {AGENT:?}]\nidle = '^ready>$'\n");
    lab.write("work/amp.toml", file + "count = 4\n");
    for _ in 0..5 {
        interrupt(&lab, amp(&lab, "up --trust"), ("card.json", ""), (Signal::KILL, false));
        amp(&lab, "up --trust").exits(0);
        until("each has one pane", || lab.panes().len() == 4);
        (1..=4).for_each(|n| drop(lab.amp(format!("rm a-{n}")).ok()));
    }
}

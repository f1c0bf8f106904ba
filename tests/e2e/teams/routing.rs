//! Roles, tiers, fallbacks and circuit breakers.

use std::fs;

use amp_mesh_tests::fake::{Dialog, Fake, Steer, WORKS_ON};
use amp_mesh_tests::{Json, Lab, assert_has, until};

use super::{alerts, scripted};

fn breaker(lab: &Lab, circuit: &str) -> String {
    let all = lab.amp("breaker ls").json();
    all.list()
        .iter()
        .find(|it| it["name"] == circuit)
        .map_or("closed", |it| it.text("state"))
        .to_owned()
}

#[test]
fn a_task_for_a_role_goes_to_its_least_busy_healthy_member() {
    let lab = Lab::new();
    let [loaded, free, blocked, paused, _stopped] =
        ["loaded", "free", "blocked", "paused", "stopped"].map(|name| lab.fake(name, &[WORKS_ON]));
    lab.amp("role add loaded free").refused(&["mailbox of that name"]);
    lab.amp("role add coder loaded free blocked paused stopped").ok();
    (0..2).for_each(|_| drop(lab.assign("loaded", "direct")));
    loaded.await_prompt("direct");
    blocked.steer(Steer::Open(Dialog::Known));
    lab.await_state("blocked", "blocked");
    lab.amp("pause paused").ok();
    lab.amp("stop stopped").ok();

    let tasks = ["one", "two"].map(|text| lab.assign("coder", text));
    for task in &tasks {
        assert_eq!(lab.await_task(task, "running")["to"], "free");
    }
    free.await_prompt("one");
    free.amp("done of-one").exits(0);
    let result = lab.task_result(&tasks[0], 0);
    assert_eq!((result.text("to"), result.text("result")), ("free", "of-one"));

    // What it had not begun goes to another, and so does what it had.
    free.launch().process.kill();
    until("the task has moved", || lab.task(&tasks[1])["to"] == "loaded");
    assert_eq!([blocked.received(), paused.received()], ["", ""]);
}

#[test]
fn a_member_that_keeps_failing_is_not_fed_until_a_trial_succeeds() {
    let lab = Lab::new();
    lab.configure("[tasks]\nremind_after = \"100ms\"\n[team]\nfailures = 2\ncool_off = \"1h\"\n");
    let mute = lab.fake("mute", &[]);
    lab.amp("role add coder mute").ok();
    let task = lab.assign("coder", "the widget");
    until("it opens", || breaker(&lab, "agent:mute") == "open");
    assert_has(alerts(&lab)[0].text("preview"), "agent:mute has failed 2 tasks in a row");
    assert_eq!((&lab.task(&task)["state"], mute.words("widget").len()), (&"open".into(), 2));

    assert_has(
        lab.amp("task wait --timeout 0").arg(&task).exits(3).stderr,
        "still open; it waits for a member",
    );

    scripted(&lab, "sound", "amp done fine");
    lab.amp("role add coder sound").ok();
    assert_eq!(lab.task_result(&task, 0)["to"], "sound");
    assert_eq!(lab.amp("handoff coder another").json()["to"], "sound");
    lab.amp("breaker reset mute").ok();
    mute.steer(Steer::Report("mended".into()));
    assert_eq!(lab.amp("handoff coder the-last").json()["result"], "mended");
}

#[test]
fn a_provider_that_does_not_start_falls_back_and_is_tried_again_later() {
    let lab = Lab::with_named_fakes();
    lab.configure("[team]\nfailures = 2\ncool_off = \"4s\"\n");
    Fake::prepare(&lab, "coder", &[Steer::Script("amp done \"by $WHICH\"".into())]);
    for (name, start) in [("first", "echo >> starts; test -e mended &&"), ("second", "")] {
        lab.script(
            &format!("bin/{name}"),
            &format!("#!/bin/sh\n{start} WHICH={name} exec fake-agent\n"),
        );
        lab.write(
            lab.home(&format!("providers/{name}.toml")),
            format!("program = '{name}'\nidle = '^>$'"),
        );
    }
    lab.write(lab.home("profiles/coder.md"), "---\nprovider: first\nfallback: second\n---\n");
    let result = || lab.amp("handoff coder the-job").json().text("result").to_owned();
    assert_eq!([result(), result()], ["by second"; 2]);
    assert_eq!(fs::read_to_string(lab.path("work/starts")).unwrap().len(), 2);
    assert_has(alerts(&lab)[0].text("preview"), "provider:first has failed 2");
    lab.amp("handoff coder chosen --provider first --json").exits(1);

    lab.write("work/mended", "");
    until("a trial is due", || breaker(&lab, "provider:first") == "half-open");
    assert_eq!((result(), breaker(&lab, "provider:first")), ("by first".into(), "closed".into()));
}

#[test]
fn a_task_begins_at_its_tier_and_climbs_when_a_worker_gives_up() {
    let lab = Lab::with_named_fakes();
    lab.cast(
        "coder",
        r#"model=$(tr '\0' '\n' < /proc/$PPID/cmdline | sed -n 's/^--model=//p'); echo $model >> tried
           case "$PROMPT" in *"needs $model"*) amp done $model;; *) amp done --failed "too hard for $model";; esac"#,
    );
    let keys = "provider: claude\nmodel: usual\ncheaper: small\nstronger: {model: large}";
    lab.write(lab.home("profiles/coder.md"), format!("---\n{keys}\n---\n"));
    let tried = |text: &str, flags: &str, code| {
        let _ = fs::remove_file(lab.path("work/tried"));
        lab.amp(format!("handoff coder - {flags}")).stdin(text).exits(code);
        fs::read_to_string(lab.path("work/tried")).unwrap().replace('\n', " ")
    };
    assert_eq!(tried("needs large", "--tier cheaper", 0), "small usual large ");
    assert_eq!(tried("needs usual", "", 0), "usual ");
    assert_eq!(tried("needs magic", "--tier stronger", 1), "large ");
    lab.amp("handoff developer x --tier cheaper").refused(&["no key \"cheaper\""]);
}
